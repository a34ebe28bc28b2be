"""Judges one run against another without a history, from the samples of the two runs."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace

from benchkit.analysis import best_figures, rule
from benchkit.analysis.sequential import LARGEST_NOISE
from benchkit.analysis.thresholds import Thresholds
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR, UNJUDGED, Verdict
from benchkit.results.result import Metric

MIN_SAMPLES = 3
_Z = 1.96  # the z score for 95% confidence


def rank_score(before: Sequence[float], after: Sequence[float]) -> float:
    """Return the Mann-Whitney U statistic as a z score, positive if `after` tends to be larger."""
    ordered, m, n = sorted(before), len(before), len(after)
    wins = sum(bisect.bisect_left(ordered, x) + bisect.bisect_right(ordered, x) for x in after) / 2
    return (wins - m * n / 2) / math.sqrt(m * n * (m + n + 1) / 12)


def judge_samples(name: str, before: Metric, after: Metric, limits: Thresholds) -> Verdict:
    """Return the verdict on a metric of two runs."""
    # Only a bench's samples are each a process. A test of one process's samples would take the
    # noise between processes for a change.
    is_tested = "bench" in after.labels and _differ(before, after)
    least = 0 if is_tested else best_figures.BETWEEN_PROCESSES
    by_best = best_figures.against_run(name, before, after, limits, least)
    return by_best or _by_values(name, before, after, limits)


def _by_values(name: str, before: Metric, after: Metric, limits: Thresholds) -> Verdict:
    """Return the verdict if a change also has to pass a Mann-Whitney test at 95%."""
    if min(len(before.samples), len(after.samples)) < MIN_SAMPLES:
        return rule.judge(name, [before.value], after.value, after.better, limits, after.unit)
    # The rule is given a made-up constant history, which has no noise, so it applies only the
    # minimum threshold. The samples are tested afterwards.
    verdict = rule.judge(
        name, [before.value] * rule.KNOWN_RUNS, after.value, after.better, limits, after.unit
    )
    if verdict.status == SIMILAR:
        return replace(verdict, reason="the change is under the minimum threshold")
    if verdict.status not in (REGRESSED, IMPROVED):
        return verdict
    if _differ(before, after):
        return replace(verdict, reason="the samples of the two runs differ significantly")
    noise = min(max(map(_half_range, (before, after))), LARGEST_NOISE)
    threshold = max(verdict.threshold or 0, noise)
    return Verdict(UNJUDGED, verdict.baseline, threshold, "the samples of the two runs overlap")


def _differ(before: Metric, after: Metric) -> bool:
    """Return whether the samples differ significantly, in the same direction as the values."""
    if min(len(before.samples), len(after.samples)) < MIN_SAMPLES:
        return False
    score = rank_score(before.samples, after.samples)
    return score * math.copysign(1, after.value - before.value) >= _Z


def _half_range(metric: Metric) -> float:
    spread = max(metric.samples) - min(metric.samples)
    return spread / 2 / metric.value if metric.value > 0 else 0.0
