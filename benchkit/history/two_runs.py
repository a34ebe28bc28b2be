"""Compares one result with another, without a history."""

from benchkit.analysis import counts, rule, tails
from benchkit.analysis.budgets import check_budgets
from benchkit.analysis.comparison import SAMPLES, BoardComparison
from benchkit.analysis.samples import judge_samples
from benchkit.analysis.verdict import UNJUDGED, Verdict
from benchkit.history import breakdowns, coverage, rows
from benchkit.history.budget_changes import weakened_budgets
from benchkit.history.comparer import UNJUDGED_TASKS
from benchkit.history.fleet import board_names
from benchkit.history.policy import Policy
from benchkit.history.series import differences, place_of, why_incomparable
from benchkit.results.latencies import histogram_of
from benchkit.results.names import bench_of
from benchkit.results.readings import is_secondary, is_speed
from benchkit.results.result import Result


def diff(before: Result, after: Result, policy: Policy) -> BoardComparison:
    """Return the comparison of two results, judged by their samples."""
    places, limits = (place_of(before), place_of(after)), policy.limits
    name = " to ".join(dict.fromkeys(board_names([each])[each] for each in places))
    board = BoardComparison(name, emulated=before.emulated or after.emulated, target=after.target)
    board.failed, board.skipped = rows.failures([after]), rows.bench_problems(after.skipped)
    board.budgets = check_budgets([after])
    if after.task not in UNJUDGED_TASKS and after.target == before.target:
        board.budgets += weakened_budgets(before.budgets, after, policy.renames)
    if different := differences(*places):
        board.notes.append(f"These are of different series: {'; '.join(different)}.")
    if board.emulated:
        board.notes.append("An emulated time is not a board's speed, so times are left out.")
    for side, result in (("first", before), ("second", after)):
        if result.emulated and (why := result.settings.get("why_no_counts")):
            board.notes.append(f"The {side} run has no instruction counts: {why}")
    earlier = policy.renames.applied(before.metrics, keep=after.metrics)
    for key, metric in after.metrics.items():
        if limits.ignores(key) or any(
            rows.is_emulated_time(e, key, metric) for e in (before, after)
        ):
            continue
        if (old := earlier.get(key)) is None:
            board.new += [] if is_secondary(key) else [key]
            continue
        if lost := rows.unit_change(key, old, metric):
            board.lost += lost
            continue
        if before.emulated and rows.is_emulators_count(after, key, metric):
            threshold = counts.threshold_for(old.samples, metric.samples)
            verdict = counts.judge_count(old.value, metric.value, threshold)
        else:
            paced = tails.judge_against(key, old, metric, limits, days=rule.KNOWN_RUNS)
            verdict = paced or judge_samples(key, old, metric, limits)
        if rows.is_disturbed(before, old) or rows.is_disturbed(after, metric):
            verdict = rows.as_disturbed(verdict)
        if reason := why_incomparable(old, metric):
            verdict = Verdict(UNJUDGED, None, None, reason)
        board.rows.append(rows.row_of(key, metric, verdict, SAMPLES, old))
    breakdowns.add_histograms(
        board, lambda e: (histogram_of(earlier, e.metric), histogram_of(after.metrics, e.metric))
    )
    required = {
        key: str(each.labels.get("bench") or bench_of(key))
        for key, each in earlier.items()
        if is_speed(key, each.unit)
        if after.emulated or not rows.is_emulators_count(before, key, each)
    }
    board.failed += coverage.counting_failure(required, after)
    board.uncounted = coverage.uncounted_benches([after])
    required = coverage.still_required(required, after)
    board.lost += coverage.lost_speeds(required, after.metrics, [after], limits)
    policy.accepted.mark(board, before.commit, before.started[:10])
    return board
