"""Builds the rows of a comparison from metrics and their verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from benchkit.analysis.budgets import check_budgets
from benchkit.analysis.comparison import HISTORY, PAIRS, REPEATS, BenchProblem, BoardComparison, Row
from benchkit.analysis.thresholds import Thresholds
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR, UNJUDGED, ShownVerdict, Verdict
from benchkit.config.renames import Renames
from benchkit.history import breakdowns
from benchkit.history.budget_changes import weakened_budgets
from benchkit.history.coverage import has_counts, uncounted_benches
from benchkit.history.long_runs import remark_on, throttling_notes
from benchkit.history.series import engine_change
from benchkit.results import readings
from benchkit.results.latencies import paced_reading, period_label
from benchkit.results.readings import is_speed
from benchkit.results.result import Metric, Problem, Result
from benchkit.results.units import UNKNOWN_DIRECTION

EMULATED = Verdict(UNJUDGED, None, None, "an emulated time is not the board's speed")
IGNORED = "this change adds it to `ignore` in the thresholds"
_NEW_WORKLOAD = "its workload (model, inputs or arguments) changed"
_REVERSED = "its `better` direction is the opposite of the base's"
_NO_DIRECTION = (
    "its direction is unknown. Give `better` as higher or lower, in a [[bench.metric]] with its "
    "name or in its JSON line"
)


def is_emulated_time(result: Result, name: str, metric: Metric) -> bool:
    """Return whether a value is meaningless because it was emulated."""
    return readings.is_emulated_time(name, metric.unit, result.emulated)


def is_emulators_count(result: Result, name: str, metric: Metric) -> bool:
    """Return whether a value is an exact instruction count."""
    return readings.is_emulators_count(name, metric.unit, result.emulated)


def emulated_note(result: Result) -> str:
    """Return the note that says what an emulated run is judged by."""
    if has_counts(result):
        return "It ran emulated, so it is judged by instruction counts, which are not times."
    why = result.settings.get("why_no_counts")
    note = "It ran emulated: outputs were checked, and times are not judged."
    return f"{note} No instructions were counted: {why}" if why else note


def is_disturbed(result: Result, metric: Metric) -> bool:
    """Return whether a metric, or its whole run, is flagged as disturbed."""
    return any(each.get("disturbed") for each in (metric.labels, metric.unknown, result.unknown))


def as_disturbed(verdict: Verdict) -> Verdict:
    """Turn "regressed" or "improved" into "unjudged", for a measurement that was disturbed.

    The verdict keeps its baseline and threshold, so the gate can still fail it.
    """
    if verdict.status in (REGRESSED, IMPROVED):
        return replace(verdict, status=UNJUDGED, reason="its measurement was disturbed")
    return verdict


def has_direction(metric: Metric) -> bool:
    """Return whether it is known which direction of the metric is better."""
    return metric.labels.get("direction") != UNKNOWN_DIRECTION["direction"]


def unit_change(name: str, earlier: Metric, now: Metric) -> list[BenchProblem]:
    """Return a problem if a speed metric's unit changed, as its values then cannot be compared."""
    if is_speed(name, earlier.unit) and earlier.unit != now.unit:
        return [
            BenchProblem(
                name, f"its unit was {earlier.unit or 'none'}, and is {now.unit or 'none'}"
            )
        ]
    return []


def row_of(
    name: str,
    metric: Metric,
    verdict: Verdict,
    evidence: str = HISTORY,
    earlier: Metric | None = None,
) -> Row:
    """Return the row for a verdict. `earlier` is a value that the metric was compared with."""
    if evidence == HISTORY and "repeats" in metric.labels:
        evidence = REPEATS
    workloads = {metric.workload, earlier and earlier.workload} - {None}
    engine = engine_change(earlier and earlier.labels.get("engine"), metric.labels.get("engine"))
    notes = [_NEW_WORKLOAD * (len(workloads) > 1), engine] if verdict.baseline is not None else []
    after = metric.value
    if isinstance(verdict, ShownVerdict):
        after, notes = verdict.value, [*notes, verdict.note]
    notes += [remark_on(metric)] if verdict.status in (REGRESSED, IMPROVED) else []
    row = Row(
        metric=name,
        unit=metric.unit,
        better=metric.better,
        is_speed=is_speed(name, metric.unit),
        before=verdict.baseline,
        after=after,
        threshold=verdict.threshold,
        status=verdict.status,
        reason=verdict.reason,
        evidence=evidence,
        note="; ".join(filter(None, notes)),
        is_checked=metric.is_checked,
        classes=breakdowns.classes_between(earlier, metric) if earlier else (),
        period=period_label(metric) if paced_reading(name) else None,
    )
    return _worse_if_direction_unsure(
        row, metric, earlier is not None and _is_reversed(earlier, metric)
    )


def _is_reversed(earlier: Metric, now: Metric) -> bool:
    return has_direction(earlier) and earlier.better != now.better


def _worse_if_direction_unsure(row: Row, metric: Metric, was_reversed: bool) -> Row:
    """Return the row with any change counted as worse, if its direction is unknown or reversed."""
    if (has_direction(metric) and not was_reversed) or row.status == SIMILAR or row.before is None:
        return row
    return msgspec.structs.replace(
        row,
        better="lower" if row.after >= row.before else "higher",
        status=REGRESSED if row.status == IMPROVED else row.status,
        note="; ".join(filter(None, [row.note, _REVERSED if was_reversed else _NO_DIRECTION])),
    )


def paired_row(name: str, metric: Metric) -> Row | None:
    """Return the row for a metric's `ab` label, or None if it has no valid one."""
    label: Any = metric.labels.get("ab")
    try:
        fields = {key: label[key] for key in ("status", "reason", "threshold", "pairs", "interval")}
        fields |= {"before": label["base"], "after": label["head"]}
        notes = [_NEW_WORKLOAD if label.get("new_workload") else "", label.get("note")]
        notes.append(engine_change(label.get("base_engine"), metric.labels.get("engine")))
        notes += [remark_on(metric)] if label["status"] in (REGRESSED, IMPROVED) else []
        fields["note"] = "; ".join(filter(None, notes))
        # EMULATED is only a placeholder: `fields` replaces every part of that verdict.
        plain = row_of(name, metric, EMULATED, PAIRS)
        row = msgspec.convert(msgspec.structs.asdict(plain) | fields, Row)
    except (TypeError, KeyError, msgspec.ValidationError):
        return None
    row = msgspec.structs.replace(
        row, classes=breakdowns.classes_of(label), where=breakdowns.where_of(label)
    )
    is_known = row.status in (REGRESSED, IMPROVED, SIMILAR, UNJUDGED)
    return (
        _worse_if_direction_unsure(row, metric, bool(label.get("new_direction")))
        if is_known
        else None
    )


def paired_with(metric: Metric) -> str | None:
    """Return the base commit in a metric's `ab` label, or None if it names none."""
    commit = metric.labels["ab"].get("base_commit")
    return commit if isinstance(commit, str) else None


def paired_board(result: Result, renames: Renames | None = None) -> BoardComparison:
    """Return the comparison that a result of `ab` holds."""
    head = (result.commit[:10] if result.commit else "the tree") + " with changes" * result.dirty
    base = str(result.settings.get("base"))
    name = f"{result.target}: {head} against {base if '.' in base else base[:10]}"
    board = BoardComparison(name, failed=failures([result]), target=result.target)
    board.skipped, board.lost = skipped_and_lost([result])
    board.budgets = check_budgets([result])
    board.budgets += weakened_budgets(result.base_budgets, result, renames or Renames())
    board.notes = throttling_notes([result])
    if result.emulated:
        board.emulated, board.notes = True, [emulated_note(result)]
        board.uncounted = uncounted_benches([result])
    board.rows = [
        row
        for each in result.metrics.items()
        if not is_emulated_time(result, *each) and (row := paired_row(*each))
    ]
    breakdowns.add_histograms(
        board, lambda e: breakdowns.paired_histograms(result.metrics, e.metric)
    )
    return board


def bench_problems(problems: Iterable[Problem]) -> list[BenchProblem]:
    """Return a result's problems for a comparison, without duplicates."""
    found = (
        BenchProblem(each.name, each.reason, each.wrong_output or each.failed_gate)
        for each in problems
    )
    return list(dict.fromkeys(found))


def failures(results: Sequence[Result]) -> list[BenchProblem]:
    """Return the failed benches, and the runs that were cut short with no failed bench."""
    cut = [
        BenchProblem(each.task, "the run was cut short")
        for each in results
        if not (each.complete or each.failed)
    ]
    return bench_problems(problem for each in results for problem in each.failed) + cut


def without_ignored(board: BoardComparison, limits: Thresholds) -> None:
    """Remove the rows and lost benches that the thresholds ignore.

    If the change that is judged adds a speed metric to `ignore`, that metric counts as lost.
    """
    board.lost = [
        e for e in board.lost if limits.newly_ignores(e.name) or not limits.ignores(e.name)
    ]
    board.lost += [
        BenchProblem(e.metric, IGNORED)
        for e in board.rows
        if e.is_speed and limits.newly_ignores(e.metric)
    ]
    board.rows = [row for row in board.rows if not limits.ignores(row.metric)]
    board.uncounted = [each for each in board.uncounted if not limits.ignores(each.name)]


def skipped_and_lost(results: Sequence[Result]) -> tuple[list[BenchProblem], list[BenchProblem]]:
    """Return the skipped benches in two lists: those that the base lacks, and those it has."""
    problems = [each for result in results for each in result.skipped]
    skipped = bench_problems(each for each in problems if not each.lost)
    return skipped, bench_problems(each for each in problems if each.lost)
