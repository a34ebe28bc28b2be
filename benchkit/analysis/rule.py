"""The rule that judges one value against its series' history. docs/reference/rule.md explains it.

A cost is the logarithm of a value, signed so that more is worse. A change in cost of 0.05 is thus
about 5% worse, for a time and for a rate alike. A run is one daily value of the history, and a move
is the size of the change in cost from one run to the next. A `Floor` is a minimum threshold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median

from benchkit.analysis.thresholds import Floor, Thresholds
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR, UNJUDGED, Verdict
from benchkit.results.readings import is_secondary, unit_of

RUNS = 60  # the rule looks at no more runs than this
NO_HISTORY = "it has no history"
KNOWN_RUNS = 9  # from this many runs on, a series' noise counts as known
_FIRST_THRESHOLD = 0.25  # the threshold after one run, while the noise is unknown
_OLDEST_DAYS = 365  # a history with no value in this many last days is too old to use

# benchmarks/history_rule.py fits these three, and the thresholds' `k`.
BASELINE_RUNS = 7
RUNS_PER_MOVE = 15  # the noise is the mean of the largest moves, one for every so many runs
LARGE_MOVE = 0.08  # a larger move is a step or an outlier, and says nothing about the noise

_YOUNG_RUNS, _YOUNG_FACTOR = 20, 1.25  # so few runs have not shown the largest moves yet
# Large moves that are common are noise after all: those up to twice the 75th percentile.
_COMMON_QUANTILE, _COMMON_FACTOR = 0.75, 2
# A value confirms a speed-up of under 20% if it beats the old baseline by 0.5%, and each of the 20
# runs before. Noise does the latter only once in 21 times.
_SMALL_SPEED_UP, _CONFIRMING_GAIN, _CONFIRMING_RUNS = 0.2, 0.005, 20
_ROUNDING = 1e-9  # a smaller difference is a rounding error
_MAX_EXPONENT = 700  # `math.expm1` overflows a little above this


def judge(
    metric: str,
    history: Sequence[float | None],
    value: float,
    better: str,
    settings: Thresholds,
    unit: str = "",
) -> Verdict:
    """Return the verdict on a value. `history` is oldest first, with None for missing days."""
    past = _latest(history)
    usual = median(past[-5:]) if past else None
    if reason := _why_unjudged(metric, history, past, value, settings):
        return Verdict(UNJUDGED, usual, None, reason)
    sign, floor = 1 if better == "lower" else -1, settings.floor(metric)
    if not usual or not value:
        return _with_zero(usual or 0.0, value, sign, floor, unit or unit_of(metric))
    costs = [sign * math.log(each) for each in past if each]
    noise = noise_of(costs, settings.strictest_k)
    if len(costs) < _YOUNG_RUNS:
        noise *= _YOUNG_FACTOR
    judged = _JudgedValue(sign * math.log(value), sign, floor, noise, len(costs))
    # The median of three ignores one outlier, and follows a step on its second day.
    centre = median(costs[-3:]) if len(costs) >= 3 else costs[0]
    threshold = judged.threshold_cost(centre)
    near = [each for each in costs[-BASELINE_RUNS:] if abs(each - centre) <= threshold]
    baseline = fmean(near)
    if abs(costs[-1] - baseline) > threshold:
        return _after_jump(judged, baseline, costs)
    name = f"the baseline of {len(near)} recent runs" if len(near) > 1 else "the last run"
    return judged.against(baseline, name)


def reason_without_baseline(verdict: Verdict) -> str:
    """Return the reason for a verdict of `judge`, for a report that shows another baseline."""
    return f"compared with {verdict.reason.partition(', ')[2]}"


def noise_of(costs: Sequence[float], k: float) -> float:
    """Return the largest change in cost that this series' own noise explains.

    This is `k` times the mean of its largest moves, leaving out those that are too large for noise.
    """
    moves = sorted(abs(after - before) for before, after in pairwise(costs))
    if not moves:
        return 0.0
    limit = max(LARGE_MOVE, _COMMON_FACTOR * moves[int(_COMMON_QUANTILE * (len(moves) - 1))])
    # With at least two moves in the mean, a small step cannot raise the threshold above itself.
    count = max(math.ceil(len(costs) / RUNS_PER_MOVE), 2)
    return k * sum([each for each in moves if each <= limit][-count:]) / count


def short_history_threshold(runs: int) -> float:
    """Return the threshold, as a change in cost, while a series' noise is still unknown.

    It is 25% divided by the number of runs.
    """
    return math.log1p(_FIRST_THRESHOLD / runs)


def _latest(history: Sequence[float | None]) -> list[float]:
    """Return the last RUNS usable values, oldest first."""
    found: list[float] = []
    for each in reversed(history):
        if each is not None and 0 <= each < math.inf:
            found.append(float(each))
            if len(found) == RUNS:
                break
    return found[::-1]


def _why_unjudged(
    metric: str,
    history: Sequence[float | None],
    past: Sequence[float],
    value: float,
    settings: Thresholds,
) -> str | None:
    """Return why the value cannot be judged, or None if it can."""
    if settings.ignores(metric):
        return "the thresholds ignore it"
    if not 0 <= value < math.inf:
        return "the value is negative" if value < 0 else "the value is not a finite number"
    if not past:
        return NO_HISTORY
    if len(history) > _OLDEST_DAYS and not _latest(history[-_OLDEST_DAYS:]):
        return "its last run is over a year old"
    is_load = "time_to" in metric and is_secondary(metric)
    if is_load and max(value, median(past[-5:])) < settings.min_load_seconds:
        return f"a load time under {settings.min_load_seconds:g} s is too short to judge"
    if len(past) < KNOWN_RUNS and settings.needs_history_for(metric):
        return f"its noise is not known until it has {KNOWN_RUNS} runs"
    return None


def _with_zero(baseline: float, value: float, sign: int, floor: Floor, unit: str) -> Verdict:
    """Return the verdict where the baseline or the value is 0.

    There is no ratio, so only a minimum threshold in the metric's own unit applies.
    """
    worse_by = sign * (value - baseline)
    if worse_by <= 0 and unit in ("s", "tok/s"):
        return Verdict(UNJUDGED, baseline, None, "a time or a rate of 0 is not a measurement")
    if not worse_by or abs(worse_by) < floor.amount:
        return Verdict(SIMILAR, baseline, None, f"it is close to its baseline of {baseline:.4g}")
    status = REGRESSED if worse_by > 0 else IMPROVED
    return Verdict(status, baseline, None, f"it went from {baseline:.4g} to {value:.4g}")


@dataclass(frozen=True)
class _JudgedValue:
    """The value that is being judged, as a cost, with the noise of its series."""

    cost: float
    sign: int
    floor: Floor
    noise: float
    runs: int

    def value_of(self, cost: float) -> float:
        # Rounding to twelve digits removes the error that the logarithm introduced.
        return float(f"{math.exp(self.sign * cost):.12g}")

    def minimum(self, baseline: float) -> float:
        """Return the minimum threshold at this baseline, as a fraction."""
        return self.floor.at(self.value_of(baseline))

    def threshold_cost(self, baseline: float) -> float:
        """Return the smallest increase in cost that counts at this baseline."""
        ratio = max(1 + self.sign * self.minimum(baseline), _ROUNDING)
        return max(self.sign * math.log(ratio), self.noise, 2 * _ROUNDING)

    def against(self, baseline_cost: float, name: str) -> Verdict:
        """Return the verdict against one baseline. `name` describes that baseline to the user."""
        baseline, threshold_cost = self.value_of(baseline_cost), self.threshold_cost(baseline_cost)
        # With a short history, a change between `threshold_cost` and `sure_cost` is unjudged.
        short_history = short_history_threshold(self.runs) if self.runs < KNOWN_RUNS else 0
        sure_cost = max(threshold_cost, short_history)
        worse_by, minimum = self.cost - baseline_cost, self.minimum(baseline_cost)
        threshold = round(abs(math.expm1(min(self.sign * sure_cost, _MAX_EXPONENT))), 12)
        reason = f"compared with {baseline:.4g}, {name}"
        change = abs(self.value_of(self.cost) / baseline - 1)
        if abs(worse_by) < threshold_cost - _ROUNDING or change < minimum - _ROUNDING:
            status = SIMILAR
        elif abs(worse_by) >= sure_cost - _ROUNDING:
            status = REGRESSED if worse_by > 0 else IMPROVED
            if status == IMPROVED:
                # The percentage depends on the direction: 1.25 is +25%, but 1 / 1.25 is -20%.
                fraction = abs(math.expm1(min(-self.sign * sure_cost, _MAX_EXPONENT)))
                threshold = round(max(minimum, fraction), 12)
        else:
            status = UNJUDGED
            reason += f"; the history is short, so a change under {threshold:.0%} may be noise"
        return Verdict(status, baseline, threshold, reason)


def _after_jump(judged: _JudgedValue, baseline: float, costs: Sequence[float]) -> Verdict:
    """Return the verdict on a value that follows a jump in the last run.

    The last run may be an outlier or the start of a step, so a value that matches either it or the
    baseline is similar.
    """
    last, name = costs[-1], "the baseline before the last run's jump"
    old = judged.against(baseline, name)
    new = judged.against(last, "the value that the last run jumped to")
    if old.status == new.status:
        return old if abs(judged.cost - baseline) < abs(judged.cost - last) else new
    if new.status == SIMILAR:
        return new
    if old.status == SIMILAR:
        record = min(baseline - _CONFIRMING_GAIN, *costs[-_CONFIRMING_RUNS - 1 : -1])
        is_confirmed = (
            len(costs) > _CONFIRMING_RUNS
            and 0 < baseline - last < _SMALL_SPEED_UP
            and judged.cost < record
        )
        return new if is_confirmed and new.status == REGRESSED else old
    # The value lies between the two. Noise rarely makes code faster, so a fast jump is believed.
    if new.status == REGRESSED and judged.cost < baseline:
        return new
    name += f" to {new.baseline:.4g}, which may be an outlier"
    return replace(judged.against(baseline, name), status=UNJUDGED)
