"""Matches the head's benches with the base's, and keeps what their pairs have shown."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median_high, median_low
from typing import Any

from benchkit.analysis.gate import has_grown
from benchkit.analysis.verdict import REGRESSED, SIMILAR, UNJUDGED
from benchkit.benches.metrics import bench_metrics, every_metric, size_metrics, speeds
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.config.renames import Renames
from benchkit.measure.sample import Sample, SkippedSample
from benchkit.results.latencies import paced_reading
from benchkit.results.names import BenchName, bench_of
from benchkit.results.readings import is_count, is_speed
from benchkit.results.result import Metric, Problem, Result
from benchkit.results.units import counts_allocations
from benchkit.run.lockstep import Batches, Slices
from benchkit.run.paced_pairs import PacedPairs
from benchkit.run.pair import Pair, cpu_ratio, is_erratic, usage_of, wall_time_ratio
from benchkit.run.paired_metric import Bounds, PairedCount, PairedMetric

# A function that returns a metric's bounds, given its name and its value at the base.
BoundsFor = Callable[[str, float], Bounds]
_BUSY = 0.97  # a command is CPU-bound if its CPU time over its wall time is at least this
_ALONE_EVERY = 8  # every eighth pair also runs alone, to check that it is still CPU-bound


@dataclass(eq=False)
class PairedBench:
    """One bench as it was built at the base and at the head, with its samples from both."""

    base: BuiltBench
    head: BuiltBench
    base_revision: str | None
    renames: Renames
    only_metric: str | None = None  # compare this metric alone, instead of every speed metric
    base_samples: list[Sample] = field(default_factory=list)
    head_samples: list[Sample] = field(default_factory=list)
    metrics: dict[str, PairedMetric] = field(default_factory=dict)
    # The metrics that have no ratio of head to base, each with the reason.
    unpaired: dict[str, str] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)  # the unpaired metrics that may have got worse
    base_failure: Problem | None = None
    head_failure: Problem | None = None
    seconds: float = 0.0  # the total time that its pairs have taken
    pair_count: int = 0
    has_failed_together: bool = False  # whether a pair in lockstep gave no samples
    lockstep: Batches | Slices | None = None  # None while the sides run only one after the other
    # For each changed metric, the findings of profiling, which are added to its `ab` label.
    causes: dict[str, dict[str, Any]] = field(default_factory=dict)
    _cpu_ratios: list[float] = field(default_factory=list)  # a command's log ratios in lockstep
    _unit: str = ""  # the unit of `only_metric`

    @property
    def name(self) -> BenchName:
        return self.head.name

    @cached_property
    def paced(self) -> PacedPairs:
        return PacedPairs(self.base, self.head, self.only_metric)

    @property
    def has_failed(self) -> bool:
        return bool(self.base_failure or self.head_failure)

    @property
    def has_undecided_ratio(self) -> bool:
        """Whether a metric lacks a verdict, apart from those of paced evaluations."""
        return any(each.status is None for each in self.metrics.values())

    @property
    def is_undecided(self) -> bool:
        lacks_verdict = self.has_undecided_ratio or self.paced.is_undecided
        return not self.has_failed and (lacks_verdict or not self.head_samples)

    @property
    def compares_speeds(self) -> bool:
        """Whether speeds are compared. `bisect` may compare a size or memory instead."""
        return self.only_metric is None or is_speed(self.only_metric, self._unit)

    @property
    def needs_to_run_alone(self) -> bool:
        """Whether the next pair must also run one side after the other, besides in lockstep."""
        if any(each.is_disputed and not each.status for each in self.metrics.values()):
            return True
        if self.head.uses_runner:
            return self.paced.is_undecided  # Another process would disturb the wake-ups.
        # A printed time of a few milliseconds depends on where the time slices happen to fall.
        evaltime = self.head.name.metric("evaltime")
        if any(e.is_imprecise for n, e in self.metrics.items() if n != evaltime and not e.status):
            return True
        # A harness may name its results by its number of cores, and so differently in lockstep.
        if any(not (each.status or each.in_lockstep) for each in self.metrics.values()):
            return True
        return not self._is_cpu_bound or self.pair_count % _ALONE_EVERY == _ALONE_EVERY // 2

    @property
    def do_sides_interfere(self) -> bool:
        """Whether two commands in lockstep seem to get in each other's way without failing.

        For example, the one that starts second may find a file locked, and skip some of its work.
        """
        undecided = [each.in_lockstep for each in self.metrics.values() if not each.status]
        return is_erratic(self._cpu_ratios) and any(map(is_erratic, undecided))

    def leave_lockstep(self) -> None:
        """Run the sides only one after the other from now on, and forget the lockstep ratios."""
        self.lockstep = None
        for each in self.metrics.values():
            if not each.status:
                each.in_lockstep.clear()
                each.block_means.clear()

    @property
    def _is_cpu_bound(self) -> bool:
        """Whether a command hardly waits, and both sides keep their cores equally busy.

        Its wall time is then in proportion to its CPU time, and lockstep alone can compare it.
        """
        shares = [
            (usage_of(base).cpu_share, usage_of(head).cpu_share)
            for base, head in zip(self.base_samples, self.head_samples, strict=True)
        ]
        if len(shares) < 2 or median_low(map(min, shares)) < _BUSY:
            return False
        margin = min(each.bounds.margin for each in self.metrics.values())
        differences = (abs(head - base) / max(base, head, _BUSY) for base, head in shares)
        return median_high(differences) < margin / 3

    def add(self, pair: Pair, bounds: BoundsFor, alpha: float) -> None:
        """Add a pair to each of the bench's metrics, and try to decide them.

        `alpha` is the chance of a wrong verdict that this bench is allowed, and is divided equally
        among its metrics.
        """
        self.pair_count += 1
        self.seconds += pair.seconds
        # A command's times in lockstep include the other side's turns, so only their ratio is used.
        if samples := pair.alone or (pair.in_lockstep if self.head.uses_runner else None):
            self._add_samples(*samples, bounds, alpha, alone=pair.alone is not None)
        if pair.in_lockstep and not self.head.uses_runner:
            self._cpu_ratios.append(cpu_ratio(pair.in_lockstep) or 0)
        for name, ratio in self._lockstep_ratios(pair).items():
            self.metrics[name].add_lockstep_ratio(ratio, *pair.block)
        for each in self.metrics.values():
            each.decide()

    def _lockstep_ratios(self, pair: Pair) -> dict[str, float]:
        """Return the log ratio of each metric that the pair's samples in lockstep can compare."""
        if pair.in_lockstep is None or not self.metrics:
            return {}
        if pair.batch_ratio is not None:
            return dict.fromkeys(self.metrics, pair.batch_ratio)
        before, after = self._both_compared(*pair.in_lockstep)
        ratios = {
            name: math.log(after[name].value / before[name].value)
            for name in self.metrics
            if not _why_no_ratio(before.get(name), after.get(name))
        }
        if self.head.uses_runner:
            return ratios
        # A sleep continues while a command is paused, so a printed time shows too little of it.
        # Printed values are therefore used only if the command is CPU-bound.
        ratios = ratios if self._is_cpu_bound else {}
        evaltime = self.head.name.metric("evaltime")
        if evaltime in after and after[evaltime].value == pair.in_lockstep.head.seconds:
            ratios.pop(evaltime, None)  # This is the stopwatch's wall time, and not a printed one.
            ratio = wall_time_ratio(pair.in_lockstep, pair.alone)
            if evaltime in self.metrics and ratio is not None:
                ratios[evaltime] = ratio
        return ratios

    def _add_samples(
        self, base: Sample, head: Sample, bounds: BoundsFor, alpha: float, *, alone: bool
    ) -> None:
        self.base_samples.append(base)
        self.head_samples.append(head)
        if base.paced and head.paced:
            self.paced.add(base.paced, head.paced, lambda *each: bounds(*each).margin, alpha)
        before, after = self._both_compared(base, head)
        for name in after | before:
            old, new = before.get(name), after.get(name)
            if old and new and new.better == "higher" and new.value <= 0 < old.value:
                # A rate that falls to zero has no ratio, but is plainly worse.
                reason = f"its {name} fell from {old.value:.4g} to {new.value:.4g}."
                self.head_failure = Problem(str(self.name), reason, failed_gate=True)
            elif why := _why_no_ratio(old, new):
                if name not in self.metrics:
                    self.unpaired.setdefault(name, why)
                    # The base's emulated time is not lost if the head has a count in its place.
                    is_replaced = bool(head.counts) and not base.counts
                    if old and _may_be_worse(old, new) and not is_replaced:
                        self.lost.add(name)
            elif old and new and name not in self.unpaired:
                if name not in self.metrics:
                    share = alpha / len(after)
                    self.metrics[name] = self._new_metric(old, new, bounds(name, old.value), share)
                self.metrics[name].add(old, new, alone=alone)

    def _new_metric(self, old: Metric, new: Metric, bounds: Bounds, alpha: float) -> PairedMetric:
        self._unit = new.unit
        if is_count(new.unit) and "classes" in new.labels:
            # The bounds of `ab` are meant for times. `bisect` sets its own for a count.
            return PairedCount(new.better, bounds if self.only_metric else Bounds(0, 0), alpha)
        # The label "direction" says that it is unknown whether lower or higher is better.
        is_reversed = "direction" not in old.labels and old.better != new.better
        return PairedMetric(new.better, bounds, alpha, is_reversed)

    def _both_compared(
        self, base: Sample, head: Sample
    ) -> tuple[dict[str, Metric], dict[str, Metric]]:
        """Return the compared metrics of the base and of the head, both by the head's names."""
        after = self._compared(self.head, head)
        return self.renames.applied(self._compared(self.base, base), keep=after), after

    def labels(self, why_undecided: str) -> dict[str, dict[str, Any]]:
        """Return the `ab` label of each metric. There are no labels if either side has failed."""
        if self.has_failed:
            return {}
        found = {
            name: each.label(why_undecided) | self.causes.get(name, {})
            for name, each in self.metrics.items()
        }
        common: dict[str, Any] = {"base_commit": self.base_revision}
        if self.has_failed_together:
            common["note"] = "its two builds could not run at once, and ran one after the other"
        if self.base.workload != self.head.workload:
            common["new_workload"] = True
        if self.base_samples and (engine := self.base_samples[0].engine):
            common["base_engine"] = engine
        found = self._growth_labels() | found | self.paced.labels(why_undecided)
        return {name: label | common for name, label in found.items()}

    def problems(self) -> list[Problem]:
        """Return the metrics that could not be compared. Those that may be worse are lost."""
        found = [Problem(n, why, lost=n in self.lost) for n, why in sorted(self.unpaired.items())]
        return found + (self.paced.problems() if self.head_samples else [])

    def changes(self) -> dict[str, tuple[float, float]]:
        """Return the base's and the head's value of each metric that has changed, or seems to."""
        return {
            name: (label["base"], label["head"])
            for name, label in self.labels("").items()
            if name in self.metrics
            and label["status"] != SIMILAR
            and (
                label["status"] != UNJUDGED
                or abs(label["head"] / label["base"] - 1) >= label["threshold"]
            )
        }

    def _compared(self, bench: BuiltBench, sample: Sample) -> dict[str, Metric]:
        """Return the metrics of a sample that are compared between the base and the head."""
        if self.only_metric is None:
            return speeds(bench, [sample])
        if paced_reading(self.only_metric) and bench.uses_runner:
            return {}
        return {n: each for n, each in every_metric(bench, sample).items() if n == self.only_metric}

    def _growth_labels(self) -> dict[str, dict[str, Any]]:
        """Return a label for each memory, size or load time, to say if it has grown too much."""
        if self.only_metric or not self.head_samples:
            return {}
        after = bench_metrics(self.head, self.head_samples) | size_metrics(self.head)
        before = bench_metrics(self.base, self.base_samples) | size_metrics(self.base)
        return {
            name: {
                "status": REGRESSED if _has_grown(name, old, new) else SIMILAR,
                "reason": "by the medians of the pairs",
                "base": old.value,
                "head": new.value,
                "interval": None,
                "threshold": None,
                "pairs": len(self.head_samples),
            }
            for name, old in self.renames.applied(before, keep=after).items()
            if (new := after.get(name)) and not is_speed(name, new.unit)
        }


def _has_grown(name: str, base: Metric, head: Metric) -> bool:
    """Return whether memory, a size or a load time has grown by enough to fail.

    In lockstep the two sides load at once, and either may delay the other. So a load time must have
    grown in its shortest sample too.
    """
    values = [(base.value, head.value)]
    if head.unit == "s":
        values.append((min(base.samples or [base.value]), min(head.samples or [head.value])))
    return all(has_grown(name, head.unit, *each) for each in values)


def match(
    base: Bundle, benches: Sequence[BuiltBench], renames: Renames
) -> dict[BuiltBench, PairedBench | str]:
    """Map each of the head's benches to a `PairedBench`, or to the reason why it has none.

    A bench is paired with the base's bench that has the same name, or had it before a rename.
    """
    timed = [each for each in base.benches if not each.is_gate]
    base_by_name = {name: each for each in timed for name in _names_of(each, renames)}
    problems = {each.name: each.reason for each in (*base.skipped, *base.failed)}
    found: dict[BuiltBench, PairedBench | str] = {}
    for bench in benches:
        if base_bench := base_by_name.get(str(bench.name)):
            found[bench] = PairedBench(base_bench, bench, base.revision, renames)
        else:
            why = problems.get(str(bench.name))
            found[bench] = f"the base cannot run it: {why}" if why else "the base has no such bench"
    return found


def lost_coverage(
    base: Sequence[BuiltBench], paired: Sequence[PairedBench], result: Result, renames: Renames
) -> list[Problem]:
    """Return the benches and metrics that the base measures and the head did not.

    `result` is the head's result. Its failed benches are left out, as they are reported already.
    """
    reasons = {each.name: each.reason for each in result.skipped}
    # A bench that the head skips is not lost if the base cannot run it either.
    measured = {
        each.base.name
        for each in paired
        if each.base_failure or not isinstance(each.head_failure, SkippedSample)
    }
    failed, lost = {each.name for each in result.failed}, []
    for bench in base:
        names = _names_of(bench, renames)
        if not (bench.is_gate or bench.name in measured or failed.intersection(names)):
            why = next(filter(None, map(reasons.get, names)), None)
            reason = f"it was skipped: {why}" if why else "only the base has it"
            lost.append(Problem(str(bench.name), reason, lost=True))
    return lost + [e for each in paired if not each.has_failed for e in each.problems() if e.lost]


def _names_of(bench: BuiltBench, renames: Renames) -> list[str]:
    """Return a bench's name, and every name that it has been given since."""
    return [bench_of(each) for each in renames.trail(bench.name.metric("evaltime"))]


def _may_be_worse(base: Metric, head: Metric | None) -> bool:
    """Return False only if a metric that has no ratio is plainly as good as it was at the base."""
    if head is None or head.unit != base.unit:
        return True
    if counts_allocations(head.unit):  # A time, an energy or a count of cycles of 0 is a fault.
        return head.value > base.value
    return head.value != base.value and not (head.better == "higher" and head.value > base.value)


def _why_no_ratio(base: Metric | None, head: Metric | None) -> str | None:
    """Return why two values have no ratio, or None. A command may print any name and value."""
    if not (base and head):
        return f"only the {'base' if base else 'head'} gives it"
    if base.unit != head.unit:
        return (
            f"the base gives it in {base.unit or 'no unit'}, and the head in {head.unit or 'none'}"
        )
    if min(base.value, head.value) <= 0 and base.value != head.value:
        return f"it went from {base.value:.4g} to {head.value:.4g}, which has no ratio"
    return None if base.value > 0 else f"it is {base.value:.4g} on both sides"
