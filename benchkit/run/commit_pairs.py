"""One step of `bisect`: builds two commits, and alternates them on the board for one metric."""

import math
import re
from dataclasses import dataclass, field, replace
from statistics import median

from benchkit.analysis import sequential
from benchkit.analysis.comparison import Part, Where
from benchkit.analysis.paired_tails import PairedTail
from benchkit.benches.energy import energy_readings
from benchkit.benches.long_run_metrics import judged_names
from benchkit.benches.long_runs import meter_failure
from benchkit.benches.metrics import every_metric
from benchkit.benches.paced import period_of
from benchkit.benches.sampling import take_sample
from benchkit.benches.sustained import meaning_of, metric_name, traced_readings
from benchkit.boards.access import Access
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.common import cache
from benchkit.common.errors import BenchkitError, suggest
from benchkit.config.renames import Renames
from benchkit.history import breakdowns
from benchkit.measure.deployment import deploy
from benchkit.measure.sample import EMULATED, Sample
from benchkit.results.latencies import PERCENTILES
from benchkit.results.long_runs import JOULES, MOMENTS
from benchkit.results.readings import names_count
from benchkit.results.result import Problem
from benchkit.run import pairs
from benchkit.run.builder import Builder
from benchkit.run.experiment import Experiment, Subject
from benchkit.run.long_pairs import LongPairs, PairedLongRuns, time_behind
from benchkit.run.options.shared import DEADLINE
from benchkit.run.paced_pairs import default_deadline
from benchkit.run.paired_bench import match
from benchkit.run.paired_metric import Bounds
from benchkit.run.recorder import bundle_identity
from benchkit.run.session import Session

# The purposes of a comparison: to confirm that the bad commit is slower than the good one (ENDS),
# to try a commit between them (STEP), or to check the commit that was found (PROOF). The purpose is
# part of the journal's key, so two commits that are compared twice get fresh samples.
ENDS, STEP, PROOF = "ends", "step", "proof"


@dataclass(frozen=True)
class CommitPair:
    """Two commits to compare."""

    purpose: str  # ENDS, STEP or PROOF
    base: str
    head: str
    bounds: Bounds
    explains: bool = False  # whether to find out where a change is

    @property
    def name(self) -> str:
        return f"{self.purpose} {self.base} {self.head}"


@dataclass(frozen=True)
class BisectStep:
    """The outcome of comparing two commits."""

    base: str
    head: str
    status: str | None = None  # the verdict; None if it was undecided or skipped
    skipped: str | None = None  # why one of the commits could not be measured
    unit: str = ""
    before: float = 0.0  # the base's value
    ratio: float = 0.0  # the logarithm of head over base
    harm: float = 0.0  # `ratio` or its negative, so that positive means that the head is worse
    interval: tuple[float, float] | None = None  # the confidence interval of `ratio`
    pairs: int = 0
    where: Where | None = None
    classes: tuple[Part, ...] = ()  # the classes of instructions in a count
    threshold: float | None = None  # of a metric of long runs, whose pairs have no deadline

    @property
    def after(self) -> float:
        return self.before * math.exp(self.ratio)


class _BrokenCommitError(Exception):
    """A commit cannot be measured, and the cause is in that commit, such as a failed build."""

    def __init__(self, commit: str, reason: str) -> None:
        self.commit, self.reason = commit, reason


@dataclass
class MetricOnBoard(Subject[CommitPair, BisectStep]):
    """One metric on one board. A sample of it is a whole comparison of two commits."""

    name: str  # the metric's name
    access: Access
    builder: Builder
    experiment: Experiment
    deadline: int | None  # None for the default
    _start_celsius: dict[str, float] = field(default_factory=dict)  # shared by all the steps
    sample_type = BisectStep

    def sample(self, bench: CommitPair, number: int) -> BisectStep:
        try:
            # Each step has its own session, so that others can use the board during the builds.
            with Session(self.access, "bisect") as session:
                return self._compare(session, bench)
        except _BrokenCommitError as error:
            message = f"{error.commit[:10]} cannot be measured: {error.reason}"
            if bench.purpose == ENDS:
                raise BenchkitError(f"{message} Check --metric, or give another end.") from None
            if bench.purpose == STEP and error.commit == bench.base:
                raise BenchkitError(message) from None
            return BisectStep(bench.base, bench.head, skipped=error.reason)

    def is_reusable(self, sample: BisectStep) -> bool:
        return bool(sample.status or sample.skipped)

    def _compare(self, session: Session, commits: CommitPair) -> BisectStep:
        ends = commits.base, commits.head
        old, new = (self._build(session, each) for each in ends)
        # If another run held the lock, its memory is free again, and skipped benches may fit.
        if session.lock() and (old.skipped or new.skipped):
            old, new = (self._build(session, each) for each in ends)
        head = session.deploy(new)
        if head.monitor:
            head.monitor.start_celsius = self._start_celsius
        base = deploy(self.access, head.board, head.probe, old)
        if self.access.emulated and head.why_no_counts:
            raise BenchkitError(f"bisect needs instruction counts, but {head.why_no_counts}")
        time_limits = EMULATED if self.access.emulated else pairs.TIME_LIMITS
        time_limits = time_limits.within(session.target.bench_timeout)
        # The name is a hash that includes both builds, so a resumed step reuses only their pairs.
        name = cache.key_of(commits.name, bundle_identity(old), bundle_identity(new))
        revisions = pairs.TwoRevisions(self.access, base, head, time_limits, name)
        bench, sample, unit = self._find_bench(revisions, commits.head)
        if isinstance(paired := match(old, [bench], Renames())[bench], str):
            raise _BrokenCommitError(commits.head, f"{paired.rstrip('.')}.")
        # As in `ab`, a hot loop's energy takes its time from ordinary pairs.
        paired.only_metric = time_behind(bench, sample, self.name) or self.name
        deadline = self.deadline or default_deadline(DEADLINE, [bench] * paired.paced.is_undecided)
        for _ in pairs.run_pairs(
            self.experiment, revisions, [paired], lambda *_: commits.bounds, deadline
        ):
            pass
        if paired.only_metric != self.name and not paired.has_failed:
            paired.only_metric = self.name
            long_pairs = LongPairs(name, base, head, time_limits.timeout_seconds)
            long_pairs.add_to(paired, self.experiment, lambda *_: commits.bounds)
        if unit == JOULES and (failure := meter_failure(head)):
            raise BenchkitError(failure.reason)
        if failure := paired.head_failure or paired.base_failure:
            raise _BrokenCommitError(ends[bool(paired.head_failure)], failure.reason)
        if (tail := paired.paced.tails.get(self.name)) and tail.has_values:
            return _paced_step(commits, tail)
        if (metric := paired.metrics.get(self.name)) is None:
            reasons = (each.reason for each in paired.problems() if each.name == self.name)
            is_energy, why = unit == JOULES, "no power sensor gave a reading. Run `benchkit doctor`"
            why = next(reasons, why if is_energy else "neither gives it")
            raise _BrokenCommitError(commits.head, f"against {commits.base[:10]}, {why}.")
        ratio, label = median(metric.ratios), {}
        is_long = isinstance(metric, PairedLongRuns)
        has_interval = not (self.access.emulated or is_long)
        interval = sequential.interval(metric.ratios, metric.alpha) if has_interval else None
        if commits.explains and not is_long:
            pairs.find_causes(revisions, paired)
            label = paired.labels("").get(self.name, {})
        return BisectStep(
            *ends,
            status=metric.status,
            unit=unit,
            before=median(metric.base),
            ratio=ratio,
            harm=ratio if metric.better == "lower" else -ratio,
            interval=interval,
            pairs=len(metric.ratios),
            where=breakdowns.where_of(label),
            classes=breakdowns.classes_of(label),
            threshold=metric.threshold if isinstance(metric, PairedLongRuns) else None,
        )

    def _build(self, session: Session, commit: str) -> Bundle:
        session.probe()  # This is outside the `try`, as a lost board is not a broken commit.
        layouts = not self.access.emulated
        try:
            return replace(self.builder, commit=commit, layouts=layouts).build_for(session)
        except BenchkitError as error:
            raise _BrokenCommitError(commit, str(error)) from None

    def _find_bench(
        self, revisions: pairs.TwoRevisions, commit: str
    ) -> tuple[BuiltBench, Sample, str]:
        """Return the bench that gives the metric, a sample of it, and the metric's unit.

        This also narrows the builder's filter, so that later steps build only that bench.
        """
        head = revisions.head
        problems, other_metrics = [*head.bundle.failed, *head.bundle.skipped], list[str]()
        for bench in head.bundle.benches:
            if isinstance(sample := take_sample(head, bench, revisions.time_limits), Problem):
                problems.append(sample)
            elif self.name in (found := _units(bench, sample)):
                self.builder = replace(self.builder, pattern=f"^{re.escape(str(bench.name))}$")
                return bench, sample, found[self.name]
            elif names_count(self.name) and self.access.emulated and sample.why_no_count:
                problems.append(Problem(str(bench.name), sample.why_no_count))
            else:
                other_metrics += found
        no_metric = f"it gives no such metric. {suggest(self.name, other_metrics[:200])}"
        if names_count(self.name) and not self.access.emulated:
            no_metric = "instructions are counted only under an emulator, so give --emulate."
        raise _BrokenCommitError(
            commit, problems[0].reason if problems and not other_metrics else no_metric
        )


def _units(bench: BuiltBench, sample: Sample) -> dict[str, str]:
    """Return the unit of each metric that the bench gives. The sample need not be paced."""
    paced = dict.fromkeys(map(bench.name.metric, PERCENTILES), "s") if period_of(bench) else {}
    units = dict.fromkeys(map(bench.name.metric, energy_readings(bench, sample)), JOULES)
    for reading in traced_readings(bench, sample):
        names = (metric_name(bench, reading, when) for when in MOMENTS)
        units |= dict.fromkeys(names, meaning_of(bench, sample, reading)[0])
    long = {name: units[name] for name in judged_names(bench, sample)}
    return {name: each.unit for name, each in every_metric(bench, sample).items()} | paced | long


def _paced_step(commits: CommitPair, tail: PairedTail) -> BisectStep:
    """Return the outcome of comparing a percentile of two commits' paced evaluations."""
    verdict = tail.verdict("")
    ratio = math.log(verdict.value / (before := verdict.baseline or verdict.value))
    step = BisectStep(commits.base, commits.head, tail.status, unit="s", before=before)
    return replace(step, ratio=ratio, harm=ratio, pairs=tail.pairs)
