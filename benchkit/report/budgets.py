"""The verdicts on budgets, as phrases and on the terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TextIO

from benchkit.analysis.comparison import (
    BROKEN,
    LOOSENED,
    MET,
    NOT_MEASURED,
    REMOVED,
    UNCHECKED,
    BudgetCheck,
)
from benchkit.analysis.verdict import UNJUDGED
from benchkit.common.console import counted
from benchkit.report.tables import print_table, say

FAILING = (BROKEN, NOT_MEASURED, UNCHECKED, LOOSENED, REMOVED)  # in the order of a headline


def budget_phrases(checks: Iterable[BudgetCheck], *statuses: str) -> list[str]:
    """Return a phrase such as `2 budgets broken` for each status. Accepted ones are left out."""
    counts = Counter(each.status for each in checks if not each.accepted)
    return [f"{counted(counts[each], 'budget')} {each}" for each in statuses if counts[each]]


def describe_budget(check: BudgetCheck) -> str:
    """Return the value, the limit and any reason, such as `it is 17 ms, and must be < 15 ms`."""
    verb = "had to be" if check.is_weakened else "must be"
    text = f"it {f'is {check.value}, and ' * bool(check.value)}{verb} {check.limit}"
    return "; ".join(filter(None, [text, check.reason]))


def print_budget_table(checks: Sequence[BudgetCheck], file: TextIO) -> None:
    """Print every budget with its value, if there are any."""
    rows = [
        {"metric": each.metric, "verdict": each.status, "value": each.value, "budget": each.limit}
        for each in checks
    ]
    if rows:
        say(file)
        print_table(rows, left=2, file=file)


def print_unmet_budget(check: BudgetCheck, name: str, file: TextIO) -> None:
    """Print a line about a budget, unless it is met or accepted. `name` may include the board."""
    if check.status != MET and not check.accepted:
        word = f"budget {check.status}"
        word, style = (word.upper(), "bold red") if check.fails_gate else (word, "yellow")
        say(file, f"{word} {name}: {describe_budget(check)}", style)


def print_budgets(checks: Sequence[BudgetCheck], file: TextIO) -> None:
    """Print the budgets of a result that is not compared with anything."""
    print_budget_table(checks, file)
    if checks:
        say(file)
        for each in checks:
            print_unmet_budget(each, each.metric, file)
        say(file, "; ".join(budget_phrases(checks, *FAILING, UNJUDGED, MET)), "bold")
