"""`report`: shows the results in some folders, for the terminal and as Markdown."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from benchkit.analysis.budgets import check_budgets
from benchkit.common import console
from benchkit.common.errors import InputError, Status, worst
from benchkit.common.paths import user_path
from benchkit.common.text import read_text
from benchkit.config.model_set import Job
from benchkit.history.formats.result_files import is_collected
from benchkit.history.paired_runs import judge_saved_pairs
from benchkit.report.budgets import print_budgets
from benchkit.report.engines import EngineReport, print_engines, render_engines
from benchkit.report.hardware import print_hardware
from benchkit.report.markup import verbatim
from benchkit.report.scaling import print_scaling
from benchkit.report.smoke import print_smoke
from benchkit.report.verdicts import print_verdicts
from benchkit.report.versus import print_versus
from benchkit.results.result import Result
from benchkit.subjects.engines import completeness, record
from benchkit.subjects.engines.completeness import EngineResult, Gap


def _print_ab(result: Result, file: TextIO) -> None:
    print_verdicts(judge_saved_pairs(result), file)


def _print_bench(result: Result, file: TextIO) -> None:
    print_scaling(result, file)
    print_budgets(check_budgets([result]), file)


def print_engines_result(result: Result, file: TextIO) -> None:
    """Print one result of `engines` by itself."""
    comparison = record.EngineComparison.of(result, "the result")
    print_engines(EngineReport([EngineResult("", result, comparison)]), file)


_PRINTERS = {
    "ab": _print_ab,
    "hwbench": print_hardware,
    "smoke": print_smoke,
    "versus": print_versus,
}


@dataclass(frozen=True)
class FolderReport:
    """The output of `benchkit report`, and its exit status."""

    engines: EngineReport | None  # the results of `engines`, which share one table
    other_tables: str  # the tables of every other task, as plain text
    status: Status

    def markdown(self, limit: int) -> str:
        """Return the report in at most `limit` bytes. If both parts are there, each gets half."""
        if self.engines is None:
            return verbatim(self.other_tables, limit - 1)
        if not self.other_tables:
            return render_engines(self.engines, limit)
        text = render_engines(self.engines, limit - limit // 2)
        return f"{text}\n{verbatim(self.other_tables, limit - len(text.encode()) - 1)}"


def print_results(
    files: Sequence[tuple[Path, str]], jobs: Sequence[Job] | None, require_quality: bool, to: TextIO
) -> FolderReport:
    """Print each result, and return the report. `jobs` are the runs that must be there."""
    others, results, unreadable = io.StringIO(), list[EngineResult](), list[Gap]()
    for path, name in files:
        try:
            results += _print_unless_engines(path, name, [to, others])
        except InputError as error:
            console.error(str(error))
            unreadable.append(Gap(completeness.INVALID, name, str(error).replace(str(path), "it")))
    # If `jobs` is given, a file that cannot be read is a missing result, and not bad input.
    statuses, engines = [Status.BAD_INPUT if unreadable and jobs is None else Status.OK], None
    if results or jobs is not None or require_quality:
        gaps = None if jobs is None else [*completeness.gaps(jobs, results), *unreadable]
        doubts = [*completeness.doubts(results), *(f"{e.name} cannot be read" for e in unreadable)]
        engines = EngineReport(results, gaps, doubts if require_quality else None)
        print_engines(engines, to)
        statuses += [Status.GATE_FAILED for _, has_passed in engines.verdicts if not has_passed]
    return FolderReport(engines, others.getvalue(), worst(statuses))


def result_files(places: Sequence[str], plans: Collection[str]) -> list[tuple[Path, str]]:
    """Return each JSON file in these places, with its name for a report. `plans` are left out.

    A plan is a file that lists the expected runs. An empty folder is an error only if no plan is
    given, because the report on a plan shows what is missing.
    """
    if not (places and all(places)):
        raise InputError("give --results DIR, a folder that `--output DIR` wrote.")
    found: dict[Path, tuple[Path, str]] = {}
    for place in map(user_path, places):
        # Subfolders count too, as CI systems unpack each job's files into a folder of their own.
        paths = [place] if place.is_file() else _json_files_in(place)
        if not (paths or plans):
            raise InputError(f"--results: {place} has no .json files. Write some with `--output`.")
        base = place.parent if place.is_file() or places[1:] else place
        for path in paths:
            found.setdefault(path.resolve(), (path, path.relative_to(base).as_posix()))
    plan_files = {user_path(each).resolve() for each in plans}
    return [file for real, file in found.items() if real not in plan_files]


def _json_files_in(folder: Path) -> list[Path]:
    """Return the JSON files in a folder and below it, except those that a bench has left."""
    return sorted(e for e in folder.rglob("*.json") if e.is_file() and not is_collected(e, folder))


def _print_unless_engines(path: Path, name: str, files: Sequence[TextIO]) -> list[EngineResult]:
    """Return a result of `engines` for the shared table. Print any other result at once."""
    result = Result.from_json(read_text(path).encode(), str(path))
    if result.task == record.TASK:
        return [EngineResult(name, result, record.EngineComparison.of(result, str(path)))]
    try:
        for file in files:
            _PRINTERS.get(result.task, _print_bench)(result, file)
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{path} has labels that benchkit did not write ({error!r}).") from None
    return []
