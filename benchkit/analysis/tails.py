"""Judges p50, p99 and missed of a paced bench against their history.

The rule in `rule.py` is applied to each run's own value (see `latencies.py`). Its minimum threshold
is raised by what chance and the board's interruptions can add to that value.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from benchkit.analysis import rule
from benchkit.analysis.lasting_slowdowns import lasting_change
from benchkit.analysis.latencies import NOISE, SMALLEST_CHANGE, Noise, smallest_fraction
from benchkit.analysis.thresholds import Floor, Thresholds
from benchkit.analysis.verdict import REGRESSED, UNJUDGED, ShownVerdict, Verdict
from benchkit.results.figures import quantity
from benchkit.results.latencies import MISSED, WORST, paced_reading
from benchkit.results.readings import unit_of
from benchkit.results.result import Metric

ONE_EVALUATION = "a single evaluation decides it"  # why `worst` is never judged
# The rule needs positive values, so this is added to the share of missed evaluations.
_MISSED_OFFSET = 0.02
Values = tuple[float, float]  # before and after


class PacedValue(NamedTuple):
    """One run's p50, p99 or missed, with its noise."""

    value: float
    noise: Noise

    @classmethod
    def of(cls, name: str, metric: Metric) -> "PacedValue | None":
        """Return the value of a paced bench's judged metric, or None for any other metric."""
        noise = Noise.from_label(metric.labels.get(NOISE))
        return (
            cls(metric.value, noise) if noise and paced_reading(name) in SMALLEST_CHANGE else None
        )

    @property
    def own(self) -> float:
        return _tidy(self.value - self.noise.board)


def verdict_on(
    metric: str, status: str, reason: str, measured: Values, own: Values, smallest: float
) -> ShownVerdict:
    """Return a verdict with the figures to show. `smallest` is the threshold, as an amount.

    The measured figures are shown, unless late wake-ups make them contradict the own figures.
    """
    share = smallest_fraction(str(paced_reading(metric)), min(measured))
    (before, after), limit, note = measured, max(smallest, share * min(measured)), ""
    if _direction(measured, limit) != _direction(own, smallest):
        old, new = (quantity(each, unit_of(metric)) for each in measured)
        note = f"its figures leave out the board's noise. With it, they are {old} and {new}"
        (before, after), limit = own, smallest
    return ShownVerdict(status, before, limit / before if before else None, reason, after, note)


def _direction(values: Values, smallest: float) -> int:
    """Return 1 for a rise of at least `smallest`, -1 for such a fall, and otherwise 0."""
    return (values[1] - values[0] >= smallest) - (values[0] - values[1] >= smallest)


def judge(
    metric: str, history: Sequence[PacedValue], now: PacedValue, limits: Thresholds
) -> Verdict:
    """Return the verdict on a value. `history` has one value for each day, oldest first."""
    if not history:
        return Verdict(UNJUDGED, None, None, rule.NO_HISTORY)
    values, offset = _for_rule(metric, [*history, now])
    recent = history[-rule.BASELINE_RUNS :]
    floor = _floor(metric, recent, [now], limits)
    base = limits.base and replace(limits.base, default=floor, floors=())
    raised = replace(limits, default=floor, floors=(), base=base)
    found = rule.judge(metric, values[:-1], values[-1], "lower", raised, unit_of(metric))
    if found.baseline is None or found.threshold is None:
        return found
    before = _tidy(found.baseline - offset)
    measured = _tidy(before + median(each.noise.board for each in recent)), now.value
    reason = rule.reason_without_baseline(found)
    smallest = found.threshold * found.baseline
    return verdict_on(metric, found.status, reason, measured, (before, now.own), smallest)


def judge_against(
    metric: str, earlier: Metric, now: Metric, limits: Thresholds, days: int
) -> Verdict | None:
    """Return the verdict against one run that stands for `days` equal days, or None if unpaced."""
    if paced_reading(metric) == WORST:
        return unjudged_worst([earlier.value])
    old, new = PacedValue.of(metric, earlier), PacedValue.of(metric, now)
    return judge(metric, [old] * days, new, limits) if old and new else None


def unjudged_worst(history: Sequence[float | None]) -> Verdict:
    """Return the verdict on `worst`, which is never judged, with its usual value."""
    past = [each for each in history if each is not None][-rule.BASELINE_RUNS :]
    if not past:
        return Verdict(UNJUDGED, None, None, rule.NO_HISTORY)
    return Verdict(UNJUDGED, median(past), None, ONE_EVALUATION)


def lasting_rise(
    metric: str, days: Sequence[PacedValue], limits: Thresholds
) -> tuple[ShownVerdict, int] | None:
    """Return the verdict and the index of the last good day, if the last days are still worse."""
    if not days:
        return None
    values, offset = _for_rule(metric, days)
    found = lasting_change(values, 1, _floor(metric, days, days[-2:], limits), limits.k)
    if found is None:
        return None
    own = _tidy(found.before - offset), _tidy(found.after - offset)
    good = days[: found.last_good + 1][-rule.BASELINE_RUNS :]
    board = median(each.noise.board for each in good)
    measured = _tidy(own[0] + board), min(each.value for each in days[-2:])
    smallest = found.threshold * found.before
    return verdict_on(metric, REGRESSED, "", measured, own, smallest), found.last_good


def _tidy(value: float) -> float:
    """Return a computed reading without its rounding error, which would hide an exact 0."""
    return max(round(value, 8), 0.0)


def _for_rule(metric: str, days: Sequence[PacedValue]) -> tuple[list[float], float]:
    """Return the own values with an offset that makes them positive, and that offset."""
    offset = _MISSED_OFFSET if paced_reading(metric) == MISSED else 1e-12
    return [each.own + offset for each in days], offset


def _floor(
    metric: str, earlier: Sequence[PacedValue], latest: Sequence[PacedValue], limits: Thresholds
) -> Floor:
    """Return the minimum threshold between the earlier days and the latest ones."""
    reading = str(paced_reading(metric))
    amount = SMALLEST_CHANGE[reading][1] + median(each.noise.above for each in earlier)
    # The usual interruptions are part of the earlier values too.
    interruptions = median(each.noise.below for each in earlier)
    amount += max(0, *(each.noise.below - interruptions for each in latest))
    usual = median(_for_rule(metric, earlier)[0])
    return Floor(max(smallest_fraction(reading, usual), limits.floor(metric).at(usual)), amount)
