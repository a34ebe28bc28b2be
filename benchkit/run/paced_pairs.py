"""The pairs of a paced bench: how long each side runs, and the labels of its verdicts."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchkit.analysis.latencies import SMALLEST_CHANGE, Latencies, value_of
from benchkit.analysis.paired_tails import PairedTail
from benchkit.analysis.tails import ONE_EVALUATION
from benchkit.analysis.verdict import UNJUDGED, ShownVerdict
from benchkit.benches.paced import LONGEST_PERIOD_WITH_P99, paced_for, period_of, seconds_for
from benchkit.benches.readings import steps_of
from benchkit.build.bundle import BuiltBench
from benchkit.measure.sample import TimeLimits
from benchkit.results.latencies import P99, WORST, Histogram, least_evaluations, paced_reading
from benchkit.results.result import Problem
from benchkit.run.options.shared import MAX_DEFAULT_DEADLINE

# A pair is one bet, so many short runs tell more than a few long ones. A run of 50 evaluations
# still includes every stall that comes with each 50th.
EVALUATIONS, LEAST_SECONDS = 50, 0.25
# Code may stall in the same calls of every process. A random warm-up makes each run start at
# another call, up to about this one. Its longest time is kept within these seconds.
_LATEST_START, _WARM_UP_SECONDS = 1000, (0.1, 1.0)
# The default deadline grows by the time of this many pairs, or of fewer for a long stream.
_PAIRS_IN_DEADLINE, _PASSES_IN_DEADLINE = 40, 12
# The default deadline's upper limit grows by the time of this many evaluations on each side, so
# that a bench with a long period still gets a verdict on p99.
_LEAST_EVALUATIONS_IN_DEADLINE = 1000


def default_deadline(seconds: float, benches: Iterable[BuiltBench]) -> int:
    """Return a default deadline, with more time for each paced bench among the head's."""
    paced = [(period_of(each), steps_of(each)) for each in benches if period_of(each)]
    return deadline_for(seconds, paced)


def deadline_for(seconds: float, paced: Sequence[tuple[float, int]]) -> int:
    """Return a default deadline for paced benches, each given by its period and its steps."""
    wanted = seconds + sum(_extra_seconds(*each) for each in paced)
    periods = sum(period for period, _ in paced if period <= LONGEST_PERIOD_WITH_P99)
    return round(min(wanted, MAX_DEFAULT_DEADLINE + 2 * _LEAST_EVALUATIONS_IN_DEADLINE * periods))


def _extra_seconds(period: float, steps: int) -> float:
    """Return the time that a bench with this period adds to a default deadline."""
    evaluations = max(_PAIRS_IN_DEADLINE * EVALUATIONS, _PASSES_IN_DEADLINE * steps)
    return 2 * evaluations * period + _PAIRS_IN_DEADLINE * longest_warm_up(period)


def longest_warm_up(run_time: float) -> float:
    """Return the most seconds of a run's random warm-up, given those of one evaluation."""
    least, most = _WARM_UP_SECONDS
    return min(max(_LATEST_START * run_time, least), most)


@dataclass
class PacedPairs:
    """The paced evaluations of one bench at the base and at the head. Either may have no period."""

    base: BuiltBench
    head: BuiltBench
    only_metric: str | None = None  # as in `PairedBench`
    tails: dict[str, PairedTail] = field(default_factory=dict)  # by metric
    _runs: list[tuple[Latencies, Latencies]] = field(default_factory=list)

    @property
    def _names(self) -> list[str]:
        """The names of the metrics that are judged, if both sides are paced."""
        names = map(self.head.name.metric, SMALLEST_CHANGE)
        return [each for each in names if self.only_metric in (None, each)]

    @property
    def is_undecided(self) -> bool:
        if not (period_of(self.base) and period_of(self.head) and self._names):
            return False
        return not self.tails or any(each.status is None for each in self.tails.values())

    def time_limits_of_pair(self, plain: TimeLimits) -> tuple[TimeLimits, TimeLimits]:
        """Return the time limits of the base and the head for their next paced pair."""
        longest = longest_warm_up(self._runs[-1][1].usual if self._runs else 0)
        warm_up = plain.warm_up_seconds + random.uniform(0, longest)
        time_limits = replace(plain, warm_up_seconds=warm_up)
        base, head = (
            paced_for(each, time_limits, seconds_for(period_of(each), EVALUATIONS, LEAST_SECONDS))
            for each in (self.base, self.head)
        )
        return base, head

    def add(
        self, base: Latencies, head: Latencies, margin: Callable[[str, float], float], alpha: float
    ) -> None:
        """Add a pair. `margin` gives the smallest change of a metric, from its name and value."""
        self._runs.append((base, head))
        for name in self._names:
            if name not in self.tails:
                reading, share = str(paced_reading(name)), alpha / len(self._names)
                value = max(value_of(base.own, reading, base.period), SMALLEST_CHANGE[reading][1])
                self.tails[name] = PairedTail(name, share, margin(name, value))
            self.tails[name].add(base, head)

    def problems(self) -> list[Problem]:
        """Return the metrics that a side lacks. They are lost if the head has no period."""
        if (had_period := bool(period_of(self.base))) != bool(period_of(self.head)):
            reason = f"only the {'base' if had_period else 'head'} has a `period`"
            return [Problem(name, reason, lost=had_period) for name in self._names]
        reason = f"it needs {least_evaluations(P99)} evaluations of each side. Raise --deadline"
        return [Problem(name, reason) for name, each in self.tails.items() if not each.has_values]

    def labels(self, why_undecided: str) -> dict[str, dict[str, Any]]:
        """Return the `ab` label of each metric. That of `worst` has both histograms."""
        if not self._runs:
            return {}
        shared: dict[str, Any] = {"interval": None, "pairs": len(self._runs)}
        if self._runs[0][0].period != self._runs[0][1].period:
            shared["new_workload"] = True
        verdicts = {n: e.verdict(why_undecided) for n, e in self.tails.items() if e.has_values}
        labels = {name: shared | _label(each) for name, each in verdicts.items()}
        base, head = (Latencies.joined(each).latencies for each in zip(*self._runs, strict=True))
        labels[self.head.name.metric(WORST)] = shared | {
            "status": UNJUDGED,
            "reason": ONE_EVALUATION,
            "base": max(base),
            "head": max(head),
            "threshold": None,
            "base_histogram": Histogram.of(base).as_label(),
            "head_histogram": Histogram.of(head).as_label(),
        }
        return labels


def _label(verdict: ShownVerdict) -> dict[str, Any]:
    return {
        "status": verdict.status,
        "reason": verdict.reason,
        "base": verdict.baseline,
        "head": verdict.value,
        "threshold": verdict.threshold,
        **({"note": verdict.note} if verdict.note else {}),
    }
