"""Holds one result against another, with no history."""

from dataclasses import replace

from benchkit.analysis.comparison import SAMPLES, Board
from benchkit.analysis.samples import judge_samples
from benchkit.analysis.thresholds import Thresholds
from benchkit.analysis.verdict import IMPROVED, REGRESSED, UNJUDGED, Verdict
from benchkit.history import rows
from benchkit.history.fleet import board_names
from benchkit.history.series import differences, place_of, thread_change
from benchkit.readings import is_secondary
from benchkit.result import Result


def diff(before: Result, after: Result, limits: Thresholds) -> Board:
    places = place_of(before), place_of(after)
    name = " to ".join(dict.fromkeys(board_names([each])[each] for each in places))
    board = Board(name, emulated=before.emulated or after.emulated)
    board.failed, board.skipped = rows.failures([after]), rows.mishaps(after.skipped)
    if unlike := differences(*places):
        board.notes.append(f"These are of different series: {'; '.join(unlike)}.")
    if board.emulated:
        board.notes.append("An emulated time is not a board's speed, so times are left out.")
    for key, metric in after.metrics.items():
        if limits.ignores(key) or any(rows.is_emulated_time(e, metric) for e in (before, after)):
            continue
        if (old := before.metrics.get(key)) is None:
            board.new += [] if is_secondary(key) else [key]
            continue
        verdict = judge_samples(key, old, metric, limits)
        is_disturbed = rows.is_disturbed(before, old) or rows.is_disturbed(after, metric)
        if is_disturbed and verdict.status in (REGRESSED, IMPROVED):
            verdict = replace(verdict, status=UNJUDGED, reason="its measurement was disturbed")
        for part in ("unit", "workload"):
            if len({getattr(old, part), getattr(metric, part)} - {None, ""}) > 1:
                verdict = Verdict(UNJUDGED, None, None, f"its {part} differs between the two")
        if change := thread_change(old.labels.get("threads"), metric.labels.get("threads")):
            verdict = Verdict(UNJUDGED, None, None, change)
        board.rows.append(rows.row_of(key, metric, verdict, SAMPLES))
    board.vanished = rows.vanished(before.metrics, after.metrics, board, limits)
    return board
