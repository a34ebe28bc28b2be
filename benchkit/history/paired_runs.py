"""Judges a result of `ab`, which needs no history."""

from benchkit.analysis.comparison import Comparison
from benchkit.config.project import Project
from benchkit.history import rows
from benchkit.history.policy import read_policy
from benchkit.results.result import Result


def judge_pairs(result: Result, project: Project, head: str | None, base: str | None) -> Comparison:
    """Return the verdicts that the pairs gave, with ignored metrics and acceptances applied.

    `head` and `base` are the two revisions. A head of None is the working tree.
    """
    # A change must not switch off its own check, so the base's `ignore` setting is read too.
    policy = read_policy(project, None, head, base and base.removesuffix("+dirty"))
    board = rows.paired_board(result, policy.renames)
    rows.without_ignored(board, policy.limits)
    policy.accepted.mark(board, base, result.started[:10])
    return Comparison([board])


def judge_saved_pairs(result: Result) -> Comparison:
    """Return the verdicts on a result of `ab` that was read from a file, under this project."""
    paired = (each for each in result.metrics.items() if rows.paired_row(*each))
    base = next((rows.paired_with(metric) for _, metric in paired), result.settings.get("base"))
    head = None if result.dirty else result.commit
    return judge_pairs(result, Project.here(), head, base if isinstance(base, str) else None)
