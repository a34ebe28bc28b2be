"""The gate: the decision whether a comparison passes or fails.

Every task that judges takes its exit status from this module, and the dashboard its colours.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from benchkit.analysis.comparison import PAIRS, BoardComparison, BudgetCheck, Comparison, Row
from benchkit.analysis.verdict import REGRESSED, SIMILAR, UNJUDGED
from benchkit.common.errors import Status
from benchkit.results.latencies import SHARE
from benchkit.results.units import counts_allocations

# The kinds of gate failure. For an instruction count, "slower" stands for more instructions.
SLOWER, PROBABLY_SLOWER, TOO_GOOD, GROWN = "slower", "probably slower", "too good", "grown"
LOST, MISSING = "lost", "missing"  # a bench or a metric is lost, and a whole board is missing
WEAKENED = "weakened"  # a budget of the base is loosened or removed

BELIEVABLE_SPEED_UP = 4  # a larger factor fails, if nothing checks the bench's output
NOISY = 0.10  # a bench is reported if it could be this much slower and still pass
# Memory, sizes and load times move often and for good reasons, so only a large growth fails. Bytes
# must grow by half and by 2 MB. A time must double, and its new value must reach 30 ms.
_GROWTH_OF_BYTES, _MIN_ADDED_BYTES = 1.5, 2 * 10**6
_GROWTH_OF_TIMES, _MIN_SECONDS = 2.0, 0.03


@dataclass(frozen=True)
class GateFailure:
    """One reason why the gate fails. The user can accept it with `benchkit accept`."""

    kind: str
    target: str
    name: str | None  # the metric or the bench, or None for the whole board


def concern(row: Row) -> str | None:
    """Return the kind of gate failure for a row, or None if it passes. Acceptances are ignored."""
    if row.before is None or row.status == SIMILAR or row.decided_by:
        return None
    if not row.is_speed:
        return GROWN if has_grown(row.metric, row.unit, row.before, row.after) else None
    if row.status == REGRESSED:
        return SLOWER
    if counts_allocations(row.unit) and row.after < row.before:
        return None
    if not row.is_checked and -row.harm >= math.log(BELIEVABLE_SPEED_UP):
        return TOO_GOOD
    if row.status == UNJUDGED and row.after <= 0 < row.before and row.unit != SHARE:
        return TOO_GOOD if row.better == "lower" else PROBABLY_SLOWER
    if row.status == UNJUDGED and row.harm > 0 and row.threshold is not None:
        return PROBABLY_SLOWER if abs(row.change or math.inf) >= row.threshold else None
    return None


def has_grown(metric: str, unit: str, before: float, after: float) -> bool:
    """Return whether memory, a size or a `time_to_…` has grown by enough to fail."""
    if unit == "B":
        return after >= _GROWTH_OF_BYTES * before and after - before >= _MIN_ADDED_BYTES
    # The time to the first token is spent computing, not loading files. So it is steady even when
    # it is short, and needs no minimum.
    min_seconds = 0 if "time_to_first_token" in metric else _MIN_SECONDS
    return (
        "time_to_" in metric and after >= max(_GROWTH_OF_TIMES * before, min_seconds) and after > 0
    )


def concerns(comparison: Comparison, *kinds: str) -> list[tuple[BoardComparison, Row]]:
    """Return the rows that are unaccepted gate failures of these kinds, worst first."""
    found = (
        (board, row)
        for board in comparison.boards
        for row in board.rows
        if not row.accepted and concern(row) in kinds
    )
    return sorted(found, key=lambda each: -each[1].harm)


def failures(comparison: Comparison) -> list[GateFailure]:
    """Return the gate failures that have not been accepted."""
    rows = concerns(comparison, SLOWER, PROBABLY_SLOWER, TOO_GOOD, GROWN)
    return [
        *(GateFailure(str(concern(row)), board.target, row.metric) for board, row in rows),
        *(
            GateFailure(LOST, board.target, each.name)
            for board in comparison.boards
            for each in board.lost
            if not each.accepted
        ),
        *(
            GateFailure(WEAKENED, board.target, each.metric)
            for board in comparison.boards
            for each in board.budgets
            if each.is_weakened and each.fails_gate
        ),
        *(
            GateFailure(MISSING, each.name, None)
            for each in comparison.silent
            if each.fails_gate and not each.accepted
        ),
    ]


def unseen_slowdown(row: Row) -> float | None:
    """Return the largest slowdown, as a fraction, that would have passed on this row's evidence."""
    if row.status == UNJUDGED and row.evidence == PAIRS and row.interval:
        return row.interval[1] if row.better == "lower" else -row.interval[0]
    return row.threshold


def noisy_rows(comparison: Comparison) -> list[tuple[BoardComparison, Row, float]]:
    """Return the rows that passed but could hide a large slowdown, with its size, largest first."""
    found = (
        (board, row, share)
        for board, row in comparison.rows(SIMILAR, UNJUDGED)
        if not (concern(row) or row.decided_by) and (share := unseen_slowdown(row) or 0) > NOISY
        if not _is_small_part_of_period(row, share)
    )
    return sorted(found, key=lambda each: -each[2])


def _is_small_part_of_period(row: Row, share: float) -> bool:
    """Return whether a paced bench's unseen slowdown is little beside its period.

    A tail is never known to within 10% of itself, and a short one need not be.
    """
    if row.period is None:
        return False
    whole = 1 if row.unit == SHARE else row.period
    return share * (row.before or 0) <= NOISY * whole or share < 2 * NOISY


def has_evidence(comparison: Comparison) -> bool:
    """Return whether any speed metric was judged, has a confidence interval, or was accepted."""
    boards = comparison.boards
    return bool(
        comparison.compared
        or any(row.interval for _, row in comparison.rows(UNJUDGED))
        or any(row.accepted for board in boards for row in board.rows)
        or any(each.accepted for board in boards for each in board.lost)
    )


def budget_status(checks: Iterable[BudgetCheck]) -> Status:
    """Return the status that these budgets give. The thresholds' `ignore` does not apply."""
    return Status.GATE_FAILED if any(each.fails_gate for each in checks) else Status.OK


def exit_status(comparison: Comparison, *, gate: bool = True) -> Status:
    """Return a judging task's status.

    If `gate` is False, the task fails only when its input is bad or there is no result.
    """
    if comparison.errors:
        return Status.BAD_INPUT
    if not gate:
        return Status.OK if comparison.boards else Status.FAILED
    failed = [each for board in comparison.boards for each in board.failed]
    if budget_status(comparison.budgets) != Status.OK:
        return Status.GATE_FAILED
    if failures(comparison) or any(each.fails_gate for each in failed):
        return Status.GATE_FAILED
    if failed:
        return Status.FAILED
    return Status.OK if has_evidence(comparison) else Status.GATE_FAILED
