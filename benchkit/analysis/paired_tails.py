"""Judges p50, p99 and missed of a paced bench from pairs of short runs.

The test counts the evaluations over a limit in each pair, and bets that the head has more of them
than the base. As in `sequential.py`, a coin decides which side runs first and the gain is an odd
function, so the bet is fair for equal builds whatever the noise is like. A burst of noise wins or
loses only one bet, and a pair with no slow evaluation changes nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from benchkit.analysis.latencies import (
    SMALLEST_CHANGE,
    Latencies,
    noise_of,
    smallest_fraction,
    steady_value,
    value_of,
)
from benchkit.analysis.tails import Values, verdict_on
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR, UNJUDGED, ShownVerdict
from benchkit.results.latencies import MISSED, P50, P99, least_evaluations, paced_reading

# The length of a stall is unknown, so the wealth is shared among bettors with different limits. The
# limits lie these numbers of smallest changes above the pair's median.
_LIMITS = {P50: (1,), P99: (1, 2, 4, 8, 16, 32, 64)}
_BOLDNESS = (0.25, 0.7, 2.0)  # a bettor's gain is tanh(boldness * the difference of the counts)
# `similar` has to rule out this share of added slow evaluations, by _Z standard deviations.
_RULED_OUT, _Z = 0.02, 2.5
# Small changes of a long tail take very many pairs to rule out. So `similar` need not rule out a
# rise of p99 by its own distance from the median, up to this many seconds.
_LONGEST_IGNORED = 0.001
_LEAST_PAIRS = 6  # for `similar`
_SUSPECTED = 3  # a change with this much wealth is not called similar
# At the deadline, a change with this fraction of the wealth for a verdict is probably real.
_PROBABLE = 0.1
# A pair at most doubles the wealth, so a few pairs cannot give that much. A rise that exceeds the
# noise of all evaluations therefore needs only this factor for each pair, up to this wealth.
_GROWTH, _AMPLE = 1.4, 30


class _Bettors:
    """Those who bet that one side of each pair has more slow evaluations than the other."""

    def __init__(self) -> None:
        self._logs: list[float] = []  # the logarithm of each one's wealth

    def bet(self, differences: Sequence[int]) -> None:
        gains = [math.tanh(bold * each) for each in differences for bold in _BOLDNESS]
        logs = zip(self._logs or [0.0] * len(gains), gains, strict=True)
        self._logs = [log + math.log(max(1 + gain, 1e-300)) for log, gain in logs]

    @property
    def wealth(self) -> float:
        return sum(math.exp(min(each, 100)) for each in self._logs) / len(self._logs)


class _Evidence:
    """The evidence, from the pairs so far, that the base or the head has the longer tail.

    It uses `Latencies.own` if `is_own` is set, and otherwise `Latencies.latencies`.
    """

    def __init__(self, reading: str, margin: float, *, is_own: bool) -> None:
        self._reading, self._margin, self._is_own = reading, margin, is_own
        self._latencies: tuple[list[float], list[float]] = ([], [])
        self._bettors = _Bettors(), _Bettors()  # on the base being slower, and on the head
        self._periods = self.values = (0.0, 0.0)

    def add(self, base: Latencies, head: Latencies) -> None:
        new = [each.own if self._is_own else each.latencies for each in (base, head)]
        self._periods = base.period, head.period
        for side in (0, 1):
            self._latencies[side].extend(new[side])
            self._bettors[side].bet(self._differences(new, side))
        # The own value is the one that `similar` rests on, so a burst of noise must not raise it.
        value = steady_value if self._is_own else value_of
        before, after = map(value, self._latencies, [self._reading] * 2, self._periods)
        self.values = before, after

    def smallest(self, value: float) -> float:
        """Return the smallest rise from this value that counts."""
        return max(self._fraction(value) * value, SMALLEST_CHANGE[self._reading][1])

    def _fraction(self, value: float) -> float:
        return max(smallest_fraction(self._reading, value), self._margin)

    def wealth(self, side: int) -> float:
        """Return the evidence that a side is slower, or 0 if it is not slower by enough."""
        worse, better = self.values[side], self.values[1 - side]
        return self._bettors[side].wealth if worse - better >= self.smallest(better) else 0.0

    def tolerated(self, side: int) -> float:
        """Return by how much this side's value may exceed the other's, and still be similar."""
        other = self.values[1 - side]
        tail = other - median(self._latencies[1 - side]) if self._reading == P99 else 0
        return max(self.smallest(other), min(tail, _LONGEST_IGNORED))

    def rules_out(self, side: int) -> bool:
        """Return whether this side is shown not to be much slower than the other."""
        other, latencies = self.values[1 - side], self._latencies[side]
        limit, share = other + self.tolerated(side), _RULED_OUT
        if self._reading == P50:
            return self.values[side] < limit
        if self._reading == MISSED:
            limit, share = self._periods[side], share + other * (1 + self._fraction(other))
        expected = share * len(latencies)
        return _count(latencies, limit) <= expected - _Z * math.sqrt(expected)

    def _differences(self, latencies: Sequence[Sequence[float]], side: int) -> list[int]:
        """Return for each limit how many more evaluations are over it on this side."""
        this, other = latencies[side], latencies[1 - side]
        # Each side may have another number of evaluations, if its period or its stream differs.
        scale = len(this) / len(other)
        if self._reading == MISSED:
            limits = [(self._periods[side], self._periods[1 - side])]
        else:
            step = self.smallest(usual := min(map(median, latencies)))
            # The other side's limit is lower, as two builds of one code differ a little in speed.
            limits = [(usual + n * step, usual + (n - 0.5) * step) for n in _LIMITS[self._reading]]
        return [round(_count(this, a) - scale * _count(other, b)) for a, b in limits]


def _count(latencies: Sequence[float], limit: float) -> int:
    return sum(each > limit for each in latencies)


class PairedTail:
    """The pairs of one of p50, p99 and missed, and the verdict that they lead to.

    `alpha` is the chance of a wrong verdict that the metric is allowed. A change of less than
    `margin`, as a fraction, never counts.
    """

    def __init__(self, metric: str, alpha: float, margin: float = 0.0) -> None:
        self._metric, self._reading = metric, str(paced_reading(metric))
        # Own latencies have less noise. The measured ones also show delays that the code causes
        # outside of its process, such as by making work for the OS.
        self._own, self._measured = (
            _Evidence(self._reading, margin, is_own=e) for e in (True, False)
        )
        self._enough_wealth = 2 / alpha  # each of the two gets half of alpha
        self._runs: list[tuple[Latencies, Latencies]] = []

    def add(self, base: Latencies, head: Latencies) -> None:
        self._runs.append((base, head))
        self._own.add(base, head)
        self._measured.add(base, head)

    @property
    def pairs(self) -> int:
        return len(self._runs)

    @property
    def has_values(self) -> bool:
        """Whether both sides have enough evaluations for the reading."""
        return sum(min(map(len, each)) for each in self._runs) >= least_evaluations(self._reading)

    @property
    def status(self) -> str | None:
        """The verdict on the pairs so far, or None if more are needed."""
        if not self.has_values:
            return None
        faster, slower = (self._strongest(side).wealth(side) for side in (0, 1))
        if max(faster, slower) >= self._enough_wealth:
            return REGRESSED if slower >= faster else IMPROVED
        is_clear = self.pairs >= _LEAST_PAIRS and max(faster, slower) < _SUSPECTED
        return SIMILAR if is_clear and all(map(self._own.rules_out, (0, 1))) else None

    def verdict(self, why_undecided: str) -> ShownVerdict:
        """Return the verdict. An undecided one has a threshold only if it is probably slower."""
        status, side = self.status, int(self.status != IMPROVED)
        is_probable = self._strongest(side).wealth(side) >= _PROBABLE * self._enough_wealth
        deciding = self._strongest(side) if is_probable else self._own
        is_probable = is_probable or (not status and self._has_risen_beyond_noise())
        values: Values = deciding.values
        reason = {
            REGRESSED: "the head has more slow evaluations than chance explains",
            IMPROVED: "the base has more slow evaluations than chance explains",
            SIMILAR: "both sides have about as many slow evaluations",
        }.get(status or "", why_undecided)
        smallest = deciding.tolerated(1) if status == SIMILAR else deciding.smallest(min(values))
        found = verdict_on(
            self._metric, status or UNJUDGED, reason, self._measured.values, values, smallest
        )
        if status:
            return found
        return replace(found, threshold=(found.threshold or 0.0) if is_probable else None)

    def _has_risen_beyond_noise(self) -> bool:
        """Return whether most pairs and the history's test both find the head's own value worse.

        This is never so for p50. Its noise lies between processes, which a few pairs cannot show.
        """
        wanted = min(_GROWTH ** min(self.pairs, 100), _AMPLE)
        if self._reading == P50 or self._own.wealth(1) < wanted:
            return False
        sides = zip(*self._runs, strict=True)
        base, head = (noise_of(Latencies.joined(each), self._reading) for each in sides)
        before, after = self._own.values
        noise = base.above + max(head.below - base.below, 0)
        return after - before >= self._own.smallest(before) + noise

    def _strongest(self, side: int) -> _Evidence:
        return max(self._own, self._measured, key=lambda each: each.wealth(side))
