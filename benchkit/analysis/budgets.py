"""Checks a result's metrics against the budgets that it holds. This needs no history."""

from collections.abc import Iterable, Sequence

from benchkit.analysis.comparison import (
    BROKEN,
    MET,
    NOT_MEASURED,
    UNCHECKED,
    BoardComparison,
    BudgetCheck,
)
from benchkit.analysis.verdict import UNJUDGED
from benchkit.common.errors import suggest
from benchkit.results.figures import budget_limit, budget_value
from benchkit.results.latencies import WORST, least_evaluations, paced_reading, with_reading
from benchkit.results.names import bench_of
from benchkit.results.readings import is_count, is_resident_memory, names_count
from benchkit.results.result import MetricBudget, Result
from benchkit.results.units import unit_of_limit

_OTHER_TARGETS = "If this target cannot give it, list the others in the budget's `targets`"
_MOST_SUGGESTIONS = 30  # a bench with more readings than this gets no suggestion


def check_budgets(results: Iterable[Result]) -> list[BudgetCheck]:
    """Return the verdict on each budget of these results, without duplicates."""
    found = (check_budget(result, each) for result in results for each in result.budgets)
    return list(dict.fromkeys(found))


def check_budget(result: Result, budget: MetricBudget) -> BudgetCheck:
    """Return the verdict on a result's value against one budget."""
    status, value, reason = _verdict(result, budget)
    shown = "" if value is None else budget_value(budget, value)
    return BudgetCheck(budget.metric, budget_limit(budget), shown, status, reason)


def drop_judged_elsewhere(boards: Sequence[BoardComparison]) -> None:
    """Remove each unjudged budget that has a verdict in another run of the same target.

    An emulator judges the limits on counts, and a real board those on times.
    """
    judged = {
        (board.target, each.metric, each.limit)
        for board in boards
        for each in board.budgets
        if each.status != UNJUDGED
    }
    for board in boards:
        board.budgets = [
            each
            for each in board.budgets
            if each.status != UNJUDGED or (board.target, each.metric, each.limit) not in judged
        ]


def _verdict(result: Result, budget: MetricBudget) -> tuple[str, float | None, str]:
    """Return a budget's status, the value that was compared with it, and the reason."""
    # A run with a failed bench fails already, with the exit status that fits the cause.
    if any(each.name in (budget.bench, budget.metric) for each in result.failed):
        return UNJUDGED, None, "its bench failed"
    if result.emulated and not _is_valid_when_emulated(budget):
        return UNJUDGED, None, "an emulator's value is not the board's"
    if (metric := result.metrics.get(budget.metric)) is None:
        if not result.complete:
            return UNJUDGED, None, "the run was cut short"
        if is_count(budget.unit) and names_count(budget.metric) and not result.emulated:
            if result.settings.get("countable", True):
                return UNJUDGED, None, "only an emulator counts instructions"
            reason = f"no emulator can count this target's instructions. {_OTHER_TARGETS}"
            return NOT_MEASURED, None, reason
        return NOT_MEASURED, None, _why_missing(result, budget)
    unit, scale = unit_of_limit(metric.unit)
    if unit != budget.unit:
        units = f"{metric.unit or 'no unit'}, and the limit has {budget.written_unit or 'none'}"
        return NOT_MEASURED, None, f"the reading has {units}. Correct the limit's unit"
    if not budget.allows(value := float(f"{metric.value * scale:.15g}")):
        disturbed = metric.labels.get("disturbed")
        return BROKEN, value, f"it was disturbed by {disturbed}" if disturbed else ""
    if not (metric.is_checked or budget.metric.startswith("binary_size.")):
        reason = "nothing checked the bench's output. For a command, set `expect` to check it"
        return UNCHECKED, value, reason
    return MET, value, ""


def _is_valid_when_emulated(budget: MetricBudget) -> bool:
    """Return whether the budget is on a count or a size. Resident memory includes the emulator."""
    if is_count(budget.unit):
        return names_count(budget.metric)
    return budget.unit == "B" and not is_resident_memory(budget.metric)


def _why_missing(result: Result, budget: MetricBudget) -> str:
    """Return why a finished run lacks a budget's metric, and what to do about it."""
    names = (name for name in result.metrics if name != budget.bench == bench_of(name))
    readings = [name.split(".")[2] for name in names]
    skipped = [each.reason for each in result.skipped if each.name == budget.bench]
    if skipped and not readings:
        return f"its bench was skipped: {skipped[0].rstrip('.')}. {_OTHER_TARGETS}"
    reading = paced_reading(budget.metric)
    if reading and with_reading(budget.metric, WORST) in result.metrics:
        return (
            f"it needs {least_evaluations(reading)} evaluations, and the run has fewer. "
            "Raise --samples of `bench`, or put the limit on `worst`"
        )
    if is_count(budget.unit) and (why := result.settings.get("why_no_counts")):
        return f"no instructions were counted: {why}"
    if bench_of(budget.metric) != budget.bench or not 0 < len(readings) <= _MOST_SUGGESTIONS:
        return f"the run has no such metric. Check its name. {_OTHER_TARGETS}"
    hint = suggest("".join(budget.metric.split(".")[2:3]), readings)
    return f"the bench has no such reading. {hint} {_OTHER_TARGETS}"
