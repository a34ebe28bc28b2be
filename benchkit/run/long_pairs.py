"""The pairs of long runs, which compare two revisions' energy and sustained speed.

A long run takes seconds or hours, so there are too few pairs for a confidence interval. One steady
pair within the threshold is enough for "similar", and a change must show in each of three pairs, or
in nearly all of more.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any

from benchkit.analysis.sequential import LARGEST_NOISE, median_noise
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR
from benchkit.benches.energy import energy_readings, is_hot_loop
from benchkit.benches.long_run_metrics import judged_names, sustained_names
from benchkit.benches.long_runs import is_sustained, meter_failure, meter_for, take_long_run
from benchkit.benches.metrics import long_metrics
from benchkit.benches.sustained import duration_of, metric_name
from benchkit.build.bundle import BuiltBench
from benchkit.common import console
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample, SkippedSample
from benchkit.results.figures import elapsed
from benchkit.results.long_runs import DURATION, ENERGY, JOULES
from benchkit.results.result import Metric, Problem
from benchkit.run.experiment import Experiment, Subject
from benchkit.run.paired_bench import BoundsFor, PairedBench
from benchkit.run.paired_metric import Bounds, PairedMetric

# A sustained run gets `_LEAST_PAIRS` at most, unless `bisect` needs its verdict to go on.
_LEAST_PAIRS, _MOST_PAIRS = 3, 9
_SMALLEST_CHANGE = 0.05


@dataclass
class PairedLongRuns(PairedMetric):
    """A metric of long runs at the base and at the head.

    Its smallest threshold is `bounds.resolution`.
    """

    _swings: list[float] = field(default_factory=list)  # how uncertain each run is, as a fraction

    def add(self, base: Metric, head: Metric, *, alone: bool) -> None:
        # The swing of the head's speed does not count, or a change that makes the board throttle in
        # waves would excuse itself.
        for each in (base, head) if head.unit == JOULES else (base,):
            self._swings += [each.labels.get("spread", 0)] if self.status is None else []
        super().add(base, head, alone=alone)

    @property
    def _doubt(self) -> float:
        """How far the runs' swings may have moved the median change, as a fraction."""
        return math.sqrt(fmean(each**2 for each in self._swings) / len(self.alone))

    @property
    def threshold(self) -> float:
        return max(self.bounds.resolution, min(2 * self._doubt, LARGEST_NOISE))

    def decide(self, *, is_last: bool = False) -> None:
        """Set `status`, if the pairs so far are enough. `is_last` says that no more will come."""
        costs = sorted(each if self.better == "lower" else -each for each in self.alone)
        least, limit = math.log1p(self.bounds.resolution), math.log1p(self.threshold)
        if self.status:
            return
        if (size := abs(median(costs))) <= limit:
            # While more pairs can be had, a noisy one must not hide twice the smallest threshold.
            self.status = SIMILAR if is_last or size + self._doubt <= 2 * least else None
        elif len(costs) >= _LEAST_PAIRS and (is_last or size > 3 * self._doubt):
            outliers = len(costs) // _LEAST_PAIRS - 1
            is_worse, is_better = costs[outliers] > least, costs[-1 - outliers] < -least
            self.status = REGRESSED if is_worse else IMPROVED if is_better else None

    def label(self, why_undecided: str) -> dict[str, Any]:
        threshold = self.threshold
        if self.status == SIMILAR:
            reason = f"the long runs differ by at most {threshold:.1%}"
        elif self.status:
            reason = f"the pairs of long runs agree on a change of over {threshold:.1%}"
        else:
            reason = "its long runs do not agree. Let the board cool, or use a quieter one"
            if len(self.alone) < _LEAST_PAIRS:
                reason = "it has too few long runs"
            # As with times, a change that is larger than the noise still fails the gate.
            noise = math.expm1(2 * (max(self.alone) - min(self.alone)))
            noise = median_noise(self.alone) if len(self.alone) > _LEAST_PAIRS else noise
            threshold = max(threshold, min(noise, LARGEST_NOISE))
        return super().label(why_undecided) | {"reason": reason, "threshold": threshold}


@dataclass
class _Side(Subject[BuiltBench, Sample]):
    """The long runs of the base or of the head."""

    name: str
    word: str
    deployment: Deployment
    timeout_seconds: int
    sample_type = Sample

    def sample(self, bench: BuiltBench, number: int) -> Sample | Problem:
        if duration := duration_of(bench):
            if self.deployment.monitor:  # The other side has just heated the board.
                self.deployment.monitor.when_cool()
            console.progress(f"running {bench.name} at the {self.word} for {elapsed(duration)}")
        else:
            console.progress(f"measuring the energy of {bench.name} at the {self.word}")
        outcome = take_long_run(self.deployment, bench, self.timeout_seconds, is_paired=True)
        if isinstance(outcome, Problem):
            return replace(outcome, reason=f"in the {self.word}'s long run: {outcome.reason}")
        return outcome


class LongPairs:
    """Takes the pairs of long runs of two deployments."""

    def __init__(self, name: str, base: Deployment, head: Deployment, timeout_seconds: int) -> None:
        """`name` is that of the two revisions within their experiment."""
        base = replace(base, monitor=head.monitor, meters=head.meters)
        self._sides = [
            _Side(f"{name}, long at the {word}", word, each, timeout_seconds)
            for word, each in (("base", base), ("head", head))
        ]

    def add_to(self, bench: PairedBench, experiment: Experiment, bounds: BoundsFor) -> bool:
        """Give a bench the verdicts of its long runs, and return whether it has had any."""
        if not bench.head_samples:
            return False
        if bench.only_metric == bench.name.metric(ENERGY):  # This asks for a command's energy.
            bench.head = replace(bench.head, facts={ENERGY: True, **bench.head.facts})
        head, sample = self._sides[1].deployment, bench.head_samples[0]
        names = sustained_names(bench.head, sample) if is_sustained(head, bench.head) else []
        if is_sustained(head, bench.base) and not bench.only_metric:
            why = "the head has no `duration`, or another `period` or other rates"
            at_base = sustained_names(bench.base, bench.base_samples[0])
            gone = {_at_head(bench, each) for each in at_base} - set(names)
            bench.unpaired |= dict.fromkeys(gone, why)
            bench.lost |= gone
        every = [e for e in judged_names(bench.head, sample) if bench.only_metric in (None, e)]
        if not set(every) <= set(names) and meter_for(head, bench.head, sample):
            names = every
        elif not (bench.head.uses_runner or bench.only_metric):
            _note_lost_energy(bench, head)
        if failure := meter_failure(head):
            experiment.fail(failure)
        if not (names := [each for each in names if each in every]):
            return False
        # Both sides run equally long and beside the same sensor, whatever the base's manifest says.
        duration = duration_of(bench.head)
        asked = {DURATION: duration, ENERGY: bench.head.facts.get(ENERGY)}
        bench.base = replace(bench.base, facts={**bench.base.facts, **asked})
        most = _LEAST_PAIRS if duration and not bench.only_metric else _MOST_PAIRS
        for number in range(most):
            if not (samples := self._take(bench, names, experiment, base_first=number % 2 == 0)):
                break
            _add(bench, names, *samples, bounds, is_last=number + 1 == most)
            # A sensor that has failed during one run may work in the next.
            is_missing = number + 1 < _LEAST_PAIRS and not bench.metrics.keys() >= set(names)
            if not is_missing and all(bench.metrics[e].status for e in names if e in bench.metrics):
                break
        return True

    def _take(
        self, bench: PairedBench, names: list[str], experiment: Experiment, *, base_first: bool
    ) -> tuple[Sample, Sample] | None:
        """Take a long run of each side, or record why one has none.

        The second run starts on a warmer board. In the first pair that is the head's, so that heat
        cannot hide a slowdown. In the second pair it is the base's, so that heat cannot feign one.
        """
        samples = {}
        for index in (0, 1) if base_first else (1, 0):
            outcome = experiment.take(self._sides[index], (bench.base, bench.head)[index])
            if isinstance(outcome, Sample):
                samples[index] = outcome
            elif index and not isinstance(outcome, SkippedSample):
                bench.head_failure = outcome
                return None
            elif bench.only_metric and not index:
                bench.base_failure = outcome
                return None
            else:
                # If the base's run has failed, the head's is still taken, to check its output.
                unjudged = [each for each in names if each not in bench.metrics]
                bench.unpaired |= dict.fromkeys(unjudged, outcome.reason)
                # If the base's run has worked, the head must not pass unmeasured.
                bench.lost.update(unjudged if index and (0 in samples or not base_first) else ())
        return (samples[0], samples[1]) if len(samples) == 2 else None


def _note_lost_energy(bench: PairedBench, deployment: Deployment) -> None:
    """Record a command's energy as lost, if only the base would get one."""
    at_base = meter_for(deployment, bench.base, bench.base_samples[0])
    if at_base and not meter_for(deployment, bench.head, bench.head_samples[0]):
        name = bench.name.metric(ENERGY)
        bench.unpaired[name] = "only the base gives it"
        bench.lost.add(name)


def _add(
    bench: PairedBench,
    names: list[str],
    base: Sample,
    head: Sample,
    bounds: BoundsFor,
    *,
    is_last: bool,
) -> None:
    bench.base_samples.append(base)
    bench.head_samples.append(head)
    after = long_metrics(bench.head, [head])
    before = {
        _at_head(bench, name): each for name, each in long_metrics(bench.base, [base]).items()
    }
    for name in names:
        old, new = before.get(name), after.get(name)
        if not (old and new):
            if name not in bench.metrics:
                who = "only the base" if old else "only the head" if new else "no long run"
                bench.unpaired[name] = f"{who} gives it"
                bench.lost |= {name} if old else set()
            continue
        if name not in bench.metrics:
            threshold = max(_SMALLEST_CHANGE, bounds(name, old.value).resolution)
            bench.metrics[name] = PairedLongRuns(new.better, Bounds(threshold, threshold), 0.01)
            bench.unpaired.pop(name, None)
            bench.lost.discard(name)
        metric = bench.metrics[name]
        assert isinstance(metric, PairedLongRuns)
        metric.add(old, _with_paired_time(bench, name, old, new), alone=True)
        # A disturbance of one run may have hidden a change, so the other pairs are waited for.
        if len(metric.alone) >= _LEAST_PAIRS or not (base.disturbance or head.disturbance):
            metric.decide(is_last=is_last)


def _at_head(bench: PairedBench, name: str) -> str:
    """Return the name that a metric of the base has at the head, where its bench may be renamed."""
    reading = name.split(".")[2]
    return bench.name.metric(reading) if name == bench.base.name.metric(reading) else name


def time_behind(bench: BuiltBench, sample: Sample, name: str) -> str | None:
    """Return the speed metric that gives the time in a hot loop's energy, or None for any other."""
    speeds = energy_readings(bench, sample).items() if is_hot_loop(bench) else ()
    found = (metric_name(bench, speed) for each, speed in speeds if bench.name.metric(each) == name)
    return next(found, None)


def _with_paired_time(bench: PairedBench, name: str, old: Metric, new: Metric) -> Metric:
    """Return the head's energy, with the change of its time taken from the ordinary pairs.

    Energy is power times time. A long run gives the power well, and those pairs the time.
    """
    paired = bench.metrics.get(time_behind(bench.head, bench.head_samples[0], name) or "")
    if not (paired and is_hot_loop(bench.base)):
        return new
    # An undecided time fails the gate by itself if it looks slower. `bisect` has no such gate.
    ratio = median(paired.ratios) if paired.status or bench.only_metric else 0
    time = math.exp(ratio if paired.better == "lower" else -ratio)
    return replace(new, value=old.value * time * new.labels["watts"] / old.labels["watts"])
