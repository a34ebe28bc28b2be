"""Measures a bench again if it differs from its history, before the change is reported."""

import time
from collections.abc import Collection, Mapping

from benchkit.analysis.verdict import SIMILAR, UNJUDGED
from benchkit.benches.long_run_metrics import judged_names
from benchkit.benches.memory_fit import without_too_large
from benchkit.benches.metrics import bench_metrics, paced_speeds, speed_names, speeds
from benchkit.benches.paced import has_long_samples
from benchkit.boards.access import Access
from benchkit.build.bundle import BuiltBench
from benchkit.common import console
from benchkit.measure.deployment import deploy
from benchkit.measure.sample import EMULATED, NATIVE
from benchkit.results.result import Metric
from benchkit.run import pairs
from benchkit.run.bundle_files import chosen_like
from benchkit.run.history_check import HistoryCheck
from benchkit.run.options.shared import DEADLINE
from benchkit.run.paced_pairs import default_deadline
from benchkit.run.paired_bench import PairedBench, lost_coverage, match
from benchkit.run.paired_metric import Bounds
from benchkit.run.suite import SuiteExperiment

_PAUSE_SECONDS = 2.0  # the least time between the last retry and the later samples


class Confirmation:
    """Takes the extra samples of `bench --compare`.

    A speed-up is measured again just as a slowdown is. Otherwise only values slow by chance
    would be corrected, and the history would drift towards values that are fast by chance.
    """

    def __init__(self, suite: SuiteExperiment, check: HistoryCheck) -> None:
        self._suite, self._check = suite, check
        self._first_counts: dict[BuiltBench, int] = {}  # each bench's samples before its retry
        self._retried_at = 0.0

    def retry(self, bench: BuiltBench) -> None:
        """Take one more sample of a finished bench at once, if it looks changed.

        With a base's bundle, a bench with long paced samples keeps that time for its pairs.
        """
        if self._suite.recorder.header.emulated:
            self._count_again(bench)
        elif not (has_long_samples(bench) and self._check.base) and self._looks_changed(bench):
            console.progress(f"{bench.name} looks changed; measuring it again")
            self._first_counts[bench] = len(self._suite.samples(bench))
            self._suite.repeat(bench)
            self._retried_at = time.monotonic()

    def _count_again(self, bench: BuiltBench) -> None:
        """Count a bench a second time if its only count has changed, to see whether it varies."""
        is_single = any(len(each.samples) < 2 for each in self._speeds(bench).values())
        if is_single and self._check.base is None and self._looks_changed(bench):
            console.progress(f"{bench.name} looks changed; counting it again")
            self._suite.repeat(bench)

    def repeat_long_runs(self) -> None:
        """Take more long runs of each bench whose energy or sustained speed looks changed.

        The new runs outnumber the first ones by one. With a base's bundle, its pairs decide.
        """
        suite, recorder = self._suite, self._suite.recorder
        benches = filter(suite.long_runs, suite.measured())
        found = {each: judged_names(each, suite.samples(each)[0]) for each in benches}
        if self._check.base or not found:
            return
        self._check.read(recorder.header, [name for names in found.values() for name in names])
        for bench, names in found.items():
            metrics = recorder.metrics_of(bench)
            if self._has_changed({name: metrics[name] for name in names if name in metrics}):
                console.progress(f"the long run of {bench.name} looks changed; repeating it")
                for _ in range(len(suite.long_runs(bench)) + 1):
                    suite.run_long(bench)

    def measure_later(self) -> None:
        """Sample the benches that were retried again, after a pause.

        The earlier samples may all share one disturbance, so the later ones outnumber them by one.
        With 3 samples at first and 1 from `retry`, this takes 5 more.
        """
        if not self._first_counts:
            return
        time.sleep(max(0.0, self._retried_at + _PAUSE_SECONDS - time.monotonic()))
        later = max(self._first_counts.values()) + 2
        for number in range(1, later + 1):
            for bench in self._first_counts:
                console.progress(f"measuring {bench.name} once more ({number} of {later})")
                self._suite.repeat(bench)
        for bench, first in self._first_counts.items():
            repeats = {"first": first, "again": 1, "later": later}
            self._suite.label(bench, "repeats", dict.fromkeys(self._speeds(bench), repeats))

    def pair_with_base(self, access: Access) -> None:
        """Alternate every bench with the base's bundle, if there is one.

        The history may be older than the base, or wrong, so the pairs decide the verdict.
        """
        suite, check, recorder = self._suite, self._check, self._suite.recorder
        head, run, policy = recorder.deployment, recorder.header, check.comparer.policy
        if check.base is None:
            return
        chosen = chosen_like(check.base, access.target, run.settings.get("filter"), run.origin)
        recorder.note_base(chosen, policy.renames)
        if access.emulated and head.why_no_counts:
            return
        chosen = without_too_large(chosen, head.probe.free_memory)
        base, paired = deploy(access, head.board, head.probe, chosen), []
        timed = [bench for bench in suite.measured() if not bench.is_gate]
        for bench, found in match(base.bundle, timed, policy.renames).items():
            if isinstance(found, PairedBench):
                paired.append(found)
            else:
                console.warn(f"{bench.name} is not compared with the base: {found}")

        def bounds(name: str, value: float) -> Bounds:
            # The two bounds overlap around the minimum threshold, so that a change of exactly
            # that size can be decided too.
            min_threshold = max(policy.limits.floor(name).at(value), 0.01)
            return Bounds(0.75 * min_threshold, 1.25 * min_threshold)

        count = console.counted(len(paired), "bench", "benches")
        deadline = check.deadline or default_deadline(DEADLINE, timed)
        console.progress(f"alternating {count} with the base for up to {deadline:g} s")
        time_limits = pairs.TIME_LIMITS.within(
            NATIVE.within(access.target.bench_timeout).timeout_seconds
        )
        time_limits = (
            EMULATED.within(access.target.bench_timeout) if access.emulated else time_limits
        )
        revisions = pairs.TwoRevisions(access, base, head, time_limits)
        for each in pairs.run_pairs(recorder.experiment, revisions, paired, bounds, deadline):
            if each.base_failure:
                console.warn(f"{each.base.name} fails at the base: {each.base_failure.reason}")
            if each.head_failure:
                suite.fail(each.head, each.head_failure)
        for each in paired:
            pairs.find_causes(revisions, each)
            if labels := each.labels(pairs.undecided_reason(deadline)):
                self._add_what_only_pairs_have(each, labels)
                suite.label(each.head, "ab", labels)
        for problem in lost_coverage(base.bundle.benches, paired, recorder.result, policy.renames):
            recorder.experiment.skip(problem)

    def _add_what_only_pairs_have(self, bench: PairedBench, judged: Collection[str]) -> None:
        """Record the judged metrics that the suite's samples lack, so that their verdicts count.

        For example, those samples may have too few evaluations for a p99.
        """
        recorder = self._suite.recorder
        found = dict(recorder.metrics_of(bench.head))
        for name, metric in bench_metrics(bench.head, bench.head_samples).items():
            if name in judged:
                found.setdefault(name, metric)
        recorder.set_metrics(bench.head, found)

    def _speeds(self, bench: BuiltBench) -> Mapping[str, Metric]:
        samples = self._suite.samples(bench)
        return speeds(bench, samples) | paced_speeds(bench, samples) if samples else {}

    def _looks_changed(self, bench: BuiltBench) -> bool:
        recorder, found = self._suite.recorder, self._speeds(bench)
        if not self._check.has_read(found):
            # The history is read for the whole suite at once. It is read again only if a command
            # bench has printed a new metric, whose name was not known before.
            benches = recorder.deployment.bundle.benches
            is_counted = recorder.deployment.why_no_counts is None
            names = {
                name
                for each in benches
                for name in (*speed_names(each, counted=is_counted), *self._speeds(each))
            }
            self._check.read(recorder.header, names)
        return self._has_changed(found)

    def _has_changed(self, metrics: Mapping[str, Metric]) -> bool:
        run = self._suite.recorder.header
        statuses = {self._check.status(run, *each) for each in metrics.items()}
        return bool(statuses - {SIMILAR, UNJUDGED})
