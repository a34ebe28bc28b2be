"""Judges another tool's value by the best figure of its run, such as the fastest repetition.

Other work on the machine only adds time, so that figure is steadier than a mean or a median. A
run's *delay* is how much worse its value is than its best figure, as a log ratio. A delay shows
that there was other work, and so raises the threshold. docs/reference/rule.md explains the rule.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from benchkit.analysis import rule
from benchkit.analysis.thresholds import Thresholds
from benchkit.analysis.verdict import IMPROVED, SIMILAR, ShownVerdict, Verdict
from benchkit.results.figures import quantity
from benchkit.results.result import Metric

BEST = "best"  # the label that holds the best figure
# Two processes of one build can differ by this fraction, however steady each of them is.
BETWEEN_PROCESSES = 0.1
# A quiet machine gives delays of up to `_QUIET_DELAY`. The work that delayed a run by more has
# probably slowed its best figure too. That is taken to be `_FACTOR` times the excess, and at most
# 40%, so that doubled work still fails.
_QUIET_DELAY, _FACTOR, _LARGEST = 0.03, 6, math.log(1.4)
_USUAL_FACTOR = 2  # a long history's own noise covers delays of up to this many times the usual one
_SANE = 1e-100, 1e100  # the range of figures whose ratios cannot overflow


def best_of(metric: Metric) -> float | None:
    """Return the best figure of a value's run, or None if the tool gave none."""
    best = metric.labels.get(BEST)
    if isinstance(best, int | float) and all(_SANE[0] < e < _SANE[1] for e in (best, metric.value)):
        return best
    return None


def against_run(
    name: str, before: Metric, after: Metric, limits: Thresholds, least: float
) -> Verdict | None:
    """Return the verdict against one run, or None if either has no best figure.

    `least` is the smallest change that counts, as a fraction.
    """
    if not ((old := best_of(before)) and (new := best_of(after))):
        return None
    # A made-up constant history has no noise, so the rule applies only the minimum threshold.
    verdict = rule.judge(name, [old] * rule.KNOWN_RUNS, new, after.better, limits, after.unit)
    worse, better = (max(_explained(_delay(e)), math.log1p(least)) for e in (after, before))
    if verdict.baseline is not None and verdict.threshold is not None:
        verdict = replace(verdict, reason="compared with the first run")
    return _shown(_raised(verdict, after, worse, better), before.value, after)


def against_history(
    name: str, days: Iterable[Metric], after: Metric, limits: Thresholds
) -> Verdict | None:
    """Return the verdict against one value for each day, oldest first.

    Return None if the value or one of the recent days has no best figure.
    """
    if not (new := best_of(after)) or not (past := list(days)):
        return None
    if not all(map(best_of, recent := past[-rule.BASELINE_RUNS :])):
        return None
    bests = [each for each in map(best_of, past) if each]
    verdict = rule.judge(name, bests, new, after.better, limits, after.unit)
    usual = median(map(_delay, recent))
    known = _USUAL_FACTOR * usual if len(bests) >= rule.KNOWN_RUNS else 0
    if verdict.threshold is not None:
        verdict = replace(verdict, reason=rule.reason_without_baseline(verdict))
    verdict = _raised(verdict, after, _explained(_delay(after) - known), _explained(usual - known))
    return _shown(verdict, _usual_value(verdict, recent), after)


def _delay(metric: Metric) -> float:
    return abs(math.log(metric.value / (best_of(metric) or metric.value)))


def _explained(delay: float) -> float:
    """Return by how much other work may have slowed the best figure of a run with this delay."""
    return min(_FACTOR * max(delay - _QUIET_DELAY, 0), _LARGEST)


def _usual_value(verdict: Verdict, days: Sequence[Metric]) -> float:
    """Return the value that goes with the baseline of the best figures."""
    return (verdict.baseline or 0) * median(each.value / (best_of(each) or 1) for each in days)


def _cost(before: float, after: float, better: str) -> float:
    """Return how much worse `after` is, as a log ratio."""
    return math.log(after / before if better == "lower" else before / after)


def _raised(verdict: Verdict, after: Metric, worse: float, better: float) -> Verdict:
    """Return the verdict if a slowdown has to reach the cost `worse`, and a speed-up `better`."""
    if not verdict.baseline or verdict.threshold is None:
        return verdict
    cost = _cost(verdict.baseline, best_of(after) or after.value, after.better)
    if -better < cost < worse and verdict.status != SIMILAR:
        verdict = replace(verdict, status=SIMILAR, reason="the change is within the runs' noise")
    # Unless it is a speed-up, the threshold tells the user how large a slowdown would pass.
    needed = -better if verdict.status == IMPROVED else max(worse, better if cost < -worse else 0)
    share = abs(math.expm1(needed if after.better == "lower" else -needed))
    return replace(verdict, threshold=round(max(verdict.threshold or 0, share), 12))


def _shown(verdict: Verdict, before: float, after: Metric) -> Verdict:
    """Return the verdict with the tool's values, unless the best figures show another change."""
    if not verdict.baseline or verdict.threshold is None:
        return replace(verdict, baseline=verdict.baseline and before)
    best, threshold = best_of(after) or after.value, verdict.threshold
    measured, judged = after.value / before, best / verdict.baseline
    has_changed = abs(judged - 1) >= threshold
    # The size of a change matters too, as `benchkit accept` takes it from the row.
    is_near = abs(measured / judged - 1) < min(BETWEEN_PROCESSES, abs(judged - 1))
    if (abs(measured - 1) >= threshold) == has_changed and (is_near or not has_changed):
        return replace(verdict, baseline=before)
    old, new = (quantity(each, after.unit) for each in (before, after.value))
    note = f"its figures are the best of each run. With the runs' noise, they are {old} and {new}"
    return ShownVerdict(verdict.status, verdict.baseline, threshold, verdict.reason, best, note)
