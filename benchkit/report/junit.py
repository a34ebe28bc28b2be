"""Results and their verdicts as JUnit XML, which CI systems show as a list of tests.

There is a suite for each board, and a test case for each metric, budget and problem.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from benchkit.analysis import gate
from benchkit.analysis.budgets import check_budgets
from benchkit.analysis.comparison import BenchProblem, BoardComparison, Comparison, Row
from benchkit.analysis.verdict import UNJUDGED
from benchkit.common.errors import Status
from benchkit.history import rows
from benchkit.report import summary
from benchkit.report.budgets import describe_budget
from benchkit.results import figures
from benchkit.results.result import Result

# The names of the elements that say why a case did not pass. A case that passed has none.
_PASSED, _FAILURE, _ERROR, _SKIPPED = "", "failure", "error", "skipped"
_COUNTS = {"failures": _FAILURE, "errors": _ERROR, "skipped": _SKIPPED}
_OWN = "benchkit"  # the name of the suite whose cases belong to no board
_LONGEST_TEXT = 2000
# Control characters, and the other characters that XML 1.0 does not allow.
_NOT_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Case(NamedTuple):
    """One test case."""

    name: str
    state: str
    text: str
    seconds: float | None = None


class CaseGroup(NamedTuple):
    """The cases of one JUnit suite. CI systems follow a case over time by `owner` and its name."""

    title: str
    owner: str
    cases: Sequence[Case]


def error_group(owner: str | None, name: str, text: str) -> CaseGroup:
    """Return a suite with one error, of a target or else of benchkit itself."""
    return CaseGroup(owner or _OWN, owner or _OWN, [Case(name, _ERROR, text)])


def result_group(result: Result) -> CaseGroup:
    """Return the suite of a result that is not compared with anything."""
    board = BoardComparison(result.target, budgets=check_budgets([result]))
    board.failed, board.skipped = rows.failures([result]), rows.bench_problems(result.skipped)
    if not (result.metrics or board.failed or result.task == "engines"):
        board.failed.append(BenchProblem(result.task, "it measured nothing"))
    cases = []
    for name, metric in result.metrics.items():
        if rows.is_emulated_time(result, name, metric):
            cases.append(Case(name, _PASSED, f"it ran, but {rows.EMULATED.reason}"))
        else:
            shown = figures.quantity(metric.value, metric.unit)
            cases.append(Case(name, _PASSED, shown, metric.value if metric.unit == "s" else None))
    owner = _owner(result.target, result.emulated)
    return CaseGroup(f"{result.task} on {owner}", owner, [*cases, *_problem_cases(board)])


def comparison_groups(comparison: Comparison) -> list[CaseGroup]:
    """Return a suite for each board, and one with the gate's decision."""
    groups = [
        CaseGroup(
            board.name,
            _owner(board.target or board.name, board.emulated),
            [
                *map(_row_case, board.rows),
                *(Case(name, _SKIPPED, "it is new, and has no baseline") for name in board.new),
                *_problem_cases(board),
            ],
        )
        for board in comparison.boards
    ]
    state = _PASSED if gate.exit_status(comparison) == Status.OK else _FAILURE
    targets = {each.target for each in comparison.boards}
    name = f"gate on {min(targets)}" if len(targets) == 1 else "gate"
    own = [
        Case(name, state, summary.headline(comparison)[1]),
        *(_missing_case(each, "the board is missing") for each in comparison.silent),
        *(Case(f"file {n}", _ERROR, each) for n, each in enumerate(comparison.errors, start=1)),
    ]
    return [*groups, CaseGroup(_OWN, _OWN, own)]


def _owner(target: str, emulated: bool) -> str:
    return target + " (emulated)" * emulated


def _row_case(row: Row) -> Case:
    before, after = (figures.quantity(each, row.unit) for each in (row.before, row.after))
    change = figures.relative_change(row.before, row.after)
    parts = [
        f"{row.status}: {before and f'{before} to '}{after}{change and f' ({change})'}",
        row.reason if row.status == UNJUDGED else summary.basis(row),
        summary.why_it_fails(row),
        row.decided_by and f"the time on {row.decided_by} decides",
        row.accepted and f"accepted: {row.accepted}",
    ]
    state = _SKIPPED if row.status == UNJUDGED else _PASSED
    if gate.concern(row):
        state = _PASSED if row.accepted else _FAILURE
    text = "; ".join(filter(None, parts))
    return Case(row.metric, state, text, row.after if row.unit == "s" else None)


def _problem_cases(board: BoardComparison) -> Iterator[Case]:
    for check in board.budgets:
        state = _FAILURE if check.fails_gate else _SKIPPED if check.status == UNJUDGED else _PASSED
        text = f"budget {check.status}: {describe_budget(check)}"
        text += check.accepted and f"; accepted: {check.accepted}"
        yield Case(f"{check.metric} {check.limit}", state, text)
    yield from (_missing_case(each, "it is no longer measured") for each in board.lost)
    yield from (Case(e.name, _FAILURE if e.fails_gate else _ERROR, e.reason) for e in board.failed)
    reported = {each.name for each in (*board.lost, *board.failed)}
    others = (each for each in (*board.skipped, *board.uncounted) if each.name not in reported)
    yield from (Case(each.name, _SKIPPED, each.reason) for each in others)


def _missing_case(problem: BenchProblem, what: str) -> Case:
    text = f"{what}: {problem.reason}"
    if problem.accepted:
        return Case(problem.name, _SKIPPED, f"{text}; accepted: {problem.accepted}")
    return Case(problem.name, _FAILURE, text)


def render_junit(groups: Sequence[CaseGroup]) -> bytes:
    """Return the content of the XML file."""
    totals = _counts([case for group in groups for case in group.cases])
    del totals["skipped"]  # Jenkins's schema has this attribute only for a suite.
    root = ElementTree.Element("testsuites", {"name": _OWN, **totals})
    for group in groups:
        facts = {"name": _text(group.title), **_counts(group.cases)}
        suite = ElementTree.SubElement(root, "testsuite", facts)
        suite.extend(_element(case, group.owner) for case in group.cases)
    ElementTree.indent(root)
    content: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return content + b"\n"


def _counts(cases: Iterable[Case]) -> dict[str, str]:
    states = [each.state for each in cases]
    return {"tests": str(len(states))} | {k: str(states.count(e)) for k, e in _COUNTS.items()}


def _element(case: Case, owner: str) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=_text(owner), name=_text(case.name))
    if case.seconds is not None and 0 <= case.seconds < 1e9:
        element.set("time", f"{case.seconds:.9f}")
    # Some CI systems show only the attribute `message`, and others only the element's text.
    message = {"message": _text(case.text)} if case.state else {}
    ElementTree.SubElement(element, case.state or "system-out", message).text = _text(case.text)
    return element


def _text(text: str) -> str:
    """Return text that XML can hold, and that cannot name a file for the CI system to publish."""
    return _NOT_XML.sub(" ", text[:_LONGEST_TEXT]).replace("[[ATTACHMENT", "[ [ATTACHMENT")
