"""The file of `--junit`, and what each task puts into it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchkit.analysis.comparison import Comparison
from benchkit.common import cache
from benchkit.common.errors import InputError
from benchkit.common.text import read_text
from benchkit.history.paired_runs import judge_saved_pairs
from benchkit.report.junit import (
    CaseGroup,
    comparison_groups,
    error_group,
    render_junit,
    result_group,
)
from benchkit.results.result import Result
from benchkit.run.outcome import Outcome
from benchkit.run.result_store import writable_folder
from benchkit.run.targets import TargetFailure

if TYPE_CHECKING:  # It imports NumPy, which a warm `bench` does without.
    from benchkit.report.nightly import NightlyReport

# The file is published, and an error's own text may hold a board's address or a program's output.
_SEE_LOG = "The log of the run has the cause."


class JunitFile:
    """A JUnit file, or nothing if `path` is None.

    It reports an error until the task has finished, so a task that stops leaves no earlier pass.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        if path == Path("-"):
            raise InputError("--junit needs a file. Give one, such as junit.xml.")
        if path:
            writable_folder(path.parent, [path.name], "--junit")
        self._write([error_group(None, "task", f"It did not finish. {_SEE_LOG}")])

    def _write(self, groups: Sequence[CaseGroup]) -> None:
        if self._path:
            cache.write_atomically(self._path, render_junit(groups))

    def passing_on(
        self, outcomes: Iterable[Outcome | TargetFailure]
    ) -> Iterator[Outcome | TargetFailure]:
        """Yield each target's outcome, and write them all after the last one."""
        groups = []
        for each in outcomes:
            if isinstance(each, TargetFailure):
                groups.append(error_group(each.target, "run", f"There is no result. {_SEE_LOG}"))
            elif self._path:
                groups += _groups_of(each.result, each.comparison)
                if each.receipt.is_error:
                    text = f"The result was not recorded or not pushed. {_SEE_LOG}"
                    groups.append(error_group(each.result.target, "record", text))
            yield each
        self._write(groups)

    def write_comparison(self, comparison: Comparison) -> None:
        self._write(comparison_groups(comparison) if self._path else [])

    def write_nightly(self, report: "NightlyReport | None") -> None:
        """Write a nightly run's verdicts and errors. None means that every board is turned off."""
        if not (report and self._path):
            self._write([])
            return
        groups = comparison_groups(report.comparison)
        for board in report.boards:
            groups += (
                result_group(result)
                for task, result in board.results.items()
                if task != "bench" or board.verdicts is None
            )
            if board.error or board.unjudged:
                groups.append(error_group(board.target, "run", f"It had an error. {_SEE_LOG}"))
        if report.errors:
            text = f"The history could not be read or written. {_SEE_LOG}"
            groups.append(error_group(None, "history", text))
        self._write(groups)

    def write_result_files(self, files: Sequence[tuple[Path, str]], has_passed: bool) -> None:
        """Write the results in these files, each of which has its name for a report."""
        groups = [] if has_passed else [error_group(None, "report", f"It failed. {_SEE_LOG}")]
        for path, name in files if self._path else ():
            try:
                result = Result.from_json(read_text(path).encode(), name)
                comparison = judge_saved_pairs(result) if result.task == "ab" else None
            except InputError:
                groups.append(error_group(None, name, f"It cannot be read. {_SEE_LOG}"))
                continue
            groups += _groups_of(result, comparison)
        self._write(groups)


def _groups_of(result: Result, comparison: Comparison | None) -> list[CaseGroup]:
    return comparison_groups(comparison) if comparison else [result_group(result)]
