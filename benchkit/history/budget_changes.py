"""Finds the budgets of a base that a later run has loosened or removed."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from benchkit.analysis.budgets import check_budget
from benchkit.analysis.comparison import BROKEN, LOOSENED, REMOVED, BudgetCheck
from benchkit.config.renames import Renames
from benchkit.results.figures import budget_limit
from benchkit.results.result import MetricBudget, Result


def by_current_name(
    budgets: Iterable[MetricBudget], renames: Renames, keep: Collection[str] = ()
) -> dict[str, list[MetricBudget]]:
    """Return the budgets by the current names of their metrics. Names in `keep` are current."""
    found: dict[str, list[MetricBudget]] = {}
    for each in budgets:
        found.setdefault(each.metric, []).append(each)
    return renames.applied(found, keep)


def renamed_budgets(
    earlier: Iterable[MetricBudget], result: Result, renames: Renames
) -> list[MetricBudget]:
    """Return the earlier budgets, each with the name that its metric has in this result."""
    keep = {*(each.metric for each in result.budgets), *result.metrics}
    by_name = by_current_name(earlier, renames, keep)
    return [replace(each, metric=name) for name, budgets in by_name.items() for each in budgets]


def weakened_budgets(
    earlier: Iterable[MetricBudget], result: Result, renames: Renames
) -> list[BudgetCheck]:
    """Return a verdict for each earlier budget that allows less than the result's budgets do."""
    current, found = by_current_name(result.budgets, Renames()), []
    for old in renamed_budgets(earlier, result, renames):
        now = [each for each in current.get(old.metric, ()) if each.operator[0] == old.operator[0]]
        if any(_implies(each, old) for each in now):
            continue
        check = check_budget(result, old)
        reasons = [f"the limit is now {budget_limit(each)}" for each in now[:1]]
        reasons += ["the value breaks the earlier limit"] * (check.status == BROKEN)
        status = LOOSENED if now else REMOVED
        found.append(BudgetCheck(old.metric, check.limit, check.value, status, "; ".join(reasons)))
    return list(dict.fromkeys(found))


def _implies(new: MetricBudget, old: MetricBudget) -> bool:
    """Return whether every value that `new` allows meets `old`, a limit on the same side."""
    is_same = (new.operator, new.limit) == (old.operator, old.limit)
    return new.unit == old.unit and (is_same or old.allows(new.limit))
