"""The latencies of a paced run, and how much of each reading is the board's noise.

A busy board wakes a sleeping program late, or takes its core in the middle of an evaluation, and
that alone can decide a tail. So each evaluation also has an *own latency*, which leaves those
delays out. It includes the wait for earlier evaluations that ran past their periods.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import median
from typing import Annotated, NamedTuple, Self

import msgspec

from benchkit.results.latencies import MISSED, P50, P99, PERCENTILES, WORST, percentile

NOISE = "noise"  # the label that holds a reading's `Noise`
# The smallest change that counts in each judged reading. A change has to reach both the fraction
# and the amount, which is in the reading's unit.
SMALLEST_CHANGE = {P50: (0.1, 20e-6), P99: (0.1, 100e-6), MISSED: (0.25, 0.005)}
# A stall is no shorter in a long evaluation. So a smaller fraction of a long p99 counts, down to
# this one, if the change reaches these seconds.
_LEAST_FRACTION, _LARGE_SECONDS = 0.04, 0.002
_PARTS = 3  # a burst of noise in one part of a run cannot move the median of the parts
_Z = 2  # an upper bound lies this many standard deviations above a count
_FEWEST_DELAYS = 3  # fewer late wake-ups say nothing about a rate
# The wake-ups overstate the interruptions, so each known one explains this many estimated ones.
_KNOWN_WEIGHT = 2
_TELLING_SHARE = 0.005  # interruptions of this share of the evaluations may move p99
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_TICK = 0.01  # the CPU time of a thread that is running on another core may be this much behind


class Evaluation(NamedTuple):
    """The times of one paced evaluation in seconds. CPU times start with the sleep before it."""

    latency: float  # from when it was due until it finished
    run_time: float  # from when it started until it finished
    cpu_time: float = math.inf  # of the first thread; infinite if it is not known
    other_cpu_time: float = 0.0  # of the process's other threads
    has_blocked: bool = False  # whether the first thread slept, or waited for something

    @property
    def own_run_time(self) -> float:
        """The run time, without the time in which the board certainly kept the process waiting."""
        if self.has_blocked:
            return self.run_time
        return min(self.run_time, self.cpu_time + self.other_cpu_time)

    def own_delay(self, period: float, cores: float) -> float:
        """Return for how long the process's other threads may have kept the first from waking up.

        That is the part of their CPU time that fits neither on other cores nor in the run time.
        """
        elsewhere = (cores - 1) * (period + self.latency + _TICK)
        meanwhile = max(self.own_run_time - self.cpu_time, 0)
        return max(self.other_cpu_time - elsewhere - meanwhile, 0)


@dataclass(frozen=True)
class Latencies:
    """The times of paced evaluations in seconds, in the order in which they ran."""

    period: float
    latencies: tuple[float, ...]  # from when each was due until it finished
    own: tuple[float, ...]  # the same, without the delays that the board is known to have caused
    wake_ups: tuple[float, ...]  # how late the board has started each evaluation after a sleep
    interruptions: tuple[float, ...]  # the known delays in the middle of an evaluation

    @classmethod
    def of(cls, period: float, evaluations: Sequence[Evaluation], cores: float = 1) -> Self:
        """Return the record of one process, whose threads could use this many cores."""
        own, wake_ups, wait, before = [], [], 0.0, 0.0
        for each in evaluations:
            own_delay = 0.0
            if before <= period:
                late = max(each.latency - each.run_time, 0)
                own_delay = min(each.own_delay(period, cores), late)
                wake_ups.append(late - own_delay)
            own.append(wait + own_delay + each.own_run_time)
            wait, before = max(own[-1] - period, 0), each.latency
        latencies = (each.latency for each in evaluations)
        interruptions = filter(None, (each.run_time - each.own_run_time for each in evaluations))
        return cls(period, *map(tuple, (latencies, own, wake_ups, interruptions)))

    @classmethod
    def joined(cls, parts: Sequence["Latencies"]) -> Self:
        """Return the evaluations of several processes as one record."""
        rows = ((each.latencies, each.own, each.wake_ups, each.interruptions) for each in parts)
        columns = zip(*rows, strict=True)
        return cls(parts[0].period, *(tuple(chain(*each)) for each in columns))

    def __len__(self) -> int:
        return len(self.latencies)

    @cached_property
    def usual(self) -> float:
        """The median own latency."""
        return percentile(self.own, 0.5)

    @cached_property
    def sorted_interruptions(self) -> list[float]:
        return sorted(self.interruptions)


class Noise(msgspec.Struct, frozen=True):
    """How far a reading of one run can be trusted. All fields are in the reading's unit."""

    board: Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # the reading minus its own value
    below: _Amount  # how much lower the own value may be without the board's interruptions
    above: _Amount  # how much higher it may be in another run, by chance

    @classmethod
    def from_label(cls, label: object) -> Self | None:
        """Return the noise in a label, or None if the label is absent or malformed."""
        try:
            return None if label is None else msgspec.convert(label, cls)
        except msgspec.ValidationError:
            return None

    def as_label(self) -> dict[str, float]:
        return {key: round(each, 9) for key, each in msgspec.structs.asdict(self).items()}


def smallest_fraction(reading: str, value: float) -> float:
    """Return the smallest change of a judged reading that counts, as a fraction of this value."""
    fraction = SMALLEST_CHANGE[reading][0]
    if reading == P99 and fraction * value > _LARGE_SECONDS:
        return max(_LARGE_SECONDS / value, _LEAST_FRACTION)
    return fraction


def value_of(latencies: Sequence[float], reading: str, period: float) -> float:
    """Return a reading of these latencies."""
    if reading == MISSED:
        return sum(each > period for each in latencies) / len(latencies)
    return max(latencies) if reading == WORST else percentile(latencies, PERCENTILES[reading])


def steady_value(latencies: Sequence[float], reading: str, period: float) -> float:
    """Return the median of a reading over the first, the second and the last third of a run."""
    return median(_in_parts(latencies, reading, period))


def _in_parts(latencies: Sequence[float], reading: str, period: float) -> list[float]:
    ends = [len(latencies) * part // _PARTS for part in range(_PARTS + 1)]
    parts = (latencies[ends[part] : ends[part + 1]] for part in range(_PARTS))
    return [value_of(each, reading, period) for each in parts if each]


def noise_of(run: Latencies, reading: str) -> Noise:
    """Return the noise of p50, p99 or missed. The own value is the steady one of own latencies."""
    parts, count = _in_parts(run.own, reading, run.period), len(run)
    own = median(parts)
    if reading == P50:
        below, high = own - min(parts), max(parts)
    elif reading == P99:
        # The number of evaluations above the true percentile is nearly a Poisson count.
        expected = count * (1 - PERCENTILES[P99])
        high = percentile(run.own, 1 - max(expected - _Z * math.sqrt(expected), 0) / count)
        below = _longest_common_interruption(run)
    else:
        high = (math.sqrt(own * count) + _Z) ** 2 / count
        below = _interrupted_share(run, _delays(run), run.period - run.usual)
    board = value_of(run.latencies, reading, run.period) - own
    return Noise(board, min(below, own), max(high - own, 0))


def _delays(run: Latencies) -> list[float]:
    """Return by how much each wake-up was later than the median one, in ascending order."""
    usual = median(run.wake_ups or [0])
    return sorted(each - usual for each in run.wake_ups)


def _interrupted_share(run: Latencies, delays: Sequence[float], seconds: float) -> float:
    """Return the share of own latencies that may still include an interruption of this length.

    The wake-ups show how often the board interrupts. An interruption of that length delays a
    wake-up by over half the length if it starts at most half the length earlier. It lengthens an
    evaluation if it starts at any time while that runs. The known ones have been left out already.
    """
    late, known = (
        len(each) - bisect_right(each, seconds / 2) for each in (delays, run.sorted_interruptions)
    )
    if seconds <= 0 or late < _FEWEST_DELAYS:
        return 0.0
    share = late / len(delays) * run.usual / (seconds / 2)
    return max(share - _KNOWN_WEIGHT * known / len(run), 0)


def _longest_common_interruption(run: Latencies) -> float:
    """Return the seconds of the longest interruptions that are common enough to move p99."""
    delays = _delays(run)
    # Each length is just under twice a delay, so that this delay counts too.
    lengths = (1.999 * each for each in reversed(delays))
    return next((e for e in lengths if _interrupted_share(run, delays, e) >= _TELLING_SHARE), 0.0)
