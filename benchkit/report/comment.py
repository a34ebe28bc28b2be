"""Renders a comparison as Markdown, for the pull request's comment and the CI job's summary."""

from collections.abc import Iterable, Sequence

from benchkit.analysis import gate
from benchkit.analysis.comparison import (
    BROKEN,
    LOOSENED,
    MET,
    NOT_MEASURED,
    REMOVED,
    UNCHECKED,
    BenchProblem,
    BoardComparison,
    Comparison,
    Row,
)
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR, UNJUDGED
from benchkit.common.console import counted
from benchkit.report import summary
from benchkit.report.breakdowns import breakdown_of, render_breakdown
from benchkit.report.markup import Section, code, page, prose, table_head, table_row, verbatim
from benchkit.report.summary import BAD, DOUBTFUL, GOOD, worst_first
from benchkit.results import figures

# GitHub limits a comment to 65,536 characters. This leaves space for the marker that `benchkit
# comment` adds.
COMMENT_BYTES = 64_000
SUMMARY_BYTES = 1_000_000
_COMMAND_BYTES = 8000  # the limit for the suggested `benchkit accept` commands
_SIGNS = {BAD: "🔴", DOUBTFUL: "🟡", GOOD: "🟢"}
_FIGURES = ("Metric", ">Before", ">After", ">Change", ">Threshold")


def render_comment(comparison: Comparison) -> str:
    """Return the pull request's comment."""
    return page(_top(comparison), _sections(comparison), COMMENT_BYTES)


def render_summary(comparison: Comparison, limit: int = SUMMARY_BYTES) -> str:
    """Return the CI job's summary: the comment, and a table of every metric of every board."""
    tables = [
        Section(
            f"Every metric of {code(board.name, in_table=False)}",
            [table_row(*_figures(row), prose(row.status)) for row in _speed_first(board.rows)],
            rank=9,
            head=table_head(*_FIGURES, "Verdict"),
        )
        for board in comparison.boards[:200]
    ]
    return page(_top(comparison), [*_sections(comparison), *tables], limit)


def _speed_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (not row.is_speed, row.metric))


def _top(comparison: Comparison) -> str:
    """Return the headline, and the sentence that says what was compared."""
    tone, line = summary.headline(comparison)
    top = f"### {_SIGNS[tone]} {line}"
    if comparison.base:
        head = code(comparison.head[:10]) if comparison.head else "These results"
        top += f"\n\n{head} compared with the merge base {code(comparison.base[:10])}."
    return top


def _sections(comparison: Comparison) -> list[Section]:
    """Return the sections in the page's order. Those with a higher `rank` are cut first."""
    boards = comparison.boards
    slower, more = summary.times_and_counts(gate.concerns(comparison, gate.SLOWER))
    faster, fewer = summary.times_and_counts(summary.improvements(comparison))
    more_energy = summary.of_energy(gate.concerns(comparison, gate.SLOWER))
    less_energy = summary.of_energy(summary.improvements(comparison))
    overruled = summary.overruled(comparison)
    uncounted = [(board.name, each) for board in boards for each in board.uncounted]
    has_counts = any(row.is_count for board in boards for row in board.rows)
    doubtful = gate.concerns(comparison, gate.PROBABLY_SLOWER, gate.TOO_GOOD, gate.GROWN)
    secondary = worst_first(comparison, REGRESSED, IMPROVED, speed=False)
    secondary = [each for each in secondary if not gate.concern(each[1])]
    worse = sum(row.status == REGRESSED for _, row in secondary)
    unjudged = summary.undecided(comparison)
    lost = [(board.name, each) for board in boards for each in board.lost if not each.accepted]
    missing = [(None, each) for each in comparison.silent if not each.accepted]
    failed = [(board.name, each) for board in boards for each in board.failed]
    skipped = [(board.name, each) for board in boards for each in board.skipped]
    new = [(board, name) for board in boards for name in board.new]
    others = _breakdowns([*faster, *fewer, *overruled, *_accepted_rows(comparison)])
    noisy_times, noisy_counts = (_noisy(comparison, counts=each) for each in (False, True))
    with_basis = table_head("Board", *_FIGURES, "Basis")
    return [
        _budgets(comparison, "Budgets that fail", BROKEN, NOT_MEASURED, UNCHECKED, rank=0),
        _budgets(comparison, "Budgets of the base that are loosened", LOOSENED, rank=0),
        _budgets(comparison, "Budgets of the base that are removed", REMOVED, rank=0),
        Section("No longer measured", _problem_lines(lost), rank=1),
        Section("Missing boards", _problem_lines(missing), rank=1),
        Section("", _warnings(comparison), rank=1),
        Section("Speed regressions", _with_basis(slower), rank=0, head=with_basis),
        Section("More instructions", _with_basis(more), rank=0, head=with_basis),
        Section("More energy", _with_basis(more_energy), rank=0, head=with_basis),
        Section(
            "Other changes that fail",
            [
                table_row(_short_name(b), *_figures(r), prose(summary.why_it_fails(r)))
                for b, r in doubtful
            ],
            rank=1,
            head=table_head("Board", *_FIGURES, "Why"),
        ),
        Section("Where it got worse", _breakdowns([*slower, *more, *doubtful]), rank=3),
        Section("If this is intended", _accept_lines(comparison), rank=1),
        Section("Accepted", _accepted(comparison), rank=2),
        Section("Too noisy or too new to catch a small slowdown", noisy_times, rank=3),
        Section("Counts that vary too much to catch a small rise", noisy_counts, rank=3),
        Section("Not counted, and so not judged", _problem_lines(uncounted), rank=3),
        _budgets(comparison, "Budgets that could not be judged", UNJUDGED, rank=3),
        Section("Improvements", _with_basis(faster), rank=4, head=with_basis),
        Section("Fewer instructions", _with_basis(fewer), rank=4, head=with_basis),
        Section("Less energy", _with_basis(less_energy), rank=4, head=with_basis),
        Section(
            "Changed counts, where a real board's time decides",
            [
                table_row(_short_name(b), *_figures(row), code(row.decided_by))
                for b, row in overruled
            ],
            rank=4,
            head=table_head("Board", *_FIGURES, "Decided by"),
        ),
        Section(f"Where the other changes are: {len(others):,}", others, rank=6, folded=True),
        Section("Failed", _problem_lines(failed), rank=2),
        Section(
            f"Unjudged: {len(unjudged):,}",
            [table_row(_short_name(b), *_figures(row), prose(row.reason)) for b, row in unjudged],
            rank=5,
            head=table_head("Board", *_FIGURES, "Why"),
            folded=True,
        ),
        Section(
            f"Memory, size and load time: {worse:,} worse, {len(secondary) - worse:,} better",
            [table_row(_short_name(board), *_figures(row)) for board, row in secondary],
            rank=7,
            head=table_head("Board", *_FIGURES),
            folded=True,
        ),
        _budgets(comparison, "Budgets that are met", MET, rank=6),
        Section(f"New, with no history: {len(new):,}", _names(new), rank=6, folded=True),
        Section(f"Skipped: {len(skipped):,}", _problem_lines(skipped), rank=6, folded=True),
        Section(
            "Boards",
            [_board(board) for board in boards],
            rank=3,
            head=table_head(
                "Board",
                *((">Regressed", ">Improved") if has_counts else (">Slower", ">Faster")),
                *(">Similar", "Baseline"),
                *(">Age", ">Unmeasured commits", ">History"),
            ),
        ),
    ]


def _budgets(comparison: Comparison, title: str, *statuses: str, rank: int) -> Section:
    """Return the table of the budgets with these verdicts. Those that are met are folded."""
    found = [(b, e) for b in comparison.boards for e in b.budgets if e.status in statuses]
    found = [(board, each) for board, each in found if not each.accepted]
    has_reasons, is_met = any(each.reason for _, each in found), MET in statuses
    lines = [
        table_row(
            _short_name(board),
            code(each.metric),
            *map(prose, [each.value, each.limit, *[each.reason] * has_reasons]),
        )
        for board, each in found
    ]
    head = table_head("Board", "Metric", ">Value", ">Budget", *["Why"] * has_reasons)
    return Section(title + f": {len(found):,}" * is_met, lines, rank, head, folded=is_met)


def _warnings(comparison: Comparison) -> list[str]:
    lines = [f"Could not be read: {prose(each)}" for each in comparison.errors]
    lines += [f"Note: {prose(each)}" for each in comparison.notes]
    names_by_note: dict[str, list[str]] = {}
    for board in comparison.boards:
        name = code(board.name, in_table=False)
        if board.baseline and board.baseline.is_stale:
            stale = summary.staleness(board.baseline)
            lines.append(f"{name}: {stale}. An earlier commit may have caused a change.")
        for note in board.notes:
            names_by_note.setdefault(note, []).append(name)
    lines += (f"{', '.join(names)}: {prose(note)}" for note, names in names_by_note.items())
    return [f"> - {line}" for line in lines]


def _short_name(board: BoardComparison) -> str:
    return code(board.label or board.name)


def _figures(row: Row) -> list[str]:
    """Return the cells for the columns in `_FIGURES`."""
    before, after = (prose(figures.quantity(each, row.unit)) for each in (row.before, row.after))
    change = figures.relative_change(row.before, row.after)
    if row.status == REGRESSED and row.is_speed and change and not row.decided_by:
        change = f"**{change}**"
    return [code(row.metric), before, after, change, figures.share(row.threshold)]


def _with_basis(rows: Sequence[tuple[BoardComparison, Row]]) -> list[str]:
    return [
        table_row(_short_name(board), *_figures(row), prose(_basis(row))) for board, row in rows
    ]


def _breakdowns(rows: Sequence[tuple[BoardComparison, Row]]) -> list[str]:
    """Return a block of Markdown for each row whose cause is known."""
    return [
        render_breakdown(
            f"{code(row.metric, in_table=False)} on {code(board.name, in_table=False)}", breakdown
        )
        for board, row in rows
        if (breakdown := breakdown_of(row))
    ]


def _accepted_rows(comparison: Comparison) -> list[tuple[BoardComparison, Row]]:
    return [(board, row) for board in comparison.boards for row in board.rows if row.accepted]


def _basis(row: Row) -> str:
    return "; ".join(filter(None, [summary.basis(row), row.note]))


def _accept_lines(comparison: Comparison) -> list[str]:
    if not (commands := summary.accept_commands(comparison)):
        return []
    block = verbatim("\n".join(commands), _COMMAND_BYTES)
    advice = "Run this command with your reason, and commit the file that it writes:"
    return [f"{advice}\n\n{block}".rstrip()]


def _accepted(comparison: Comparison) -> list[str]:
    return [
        f"- {code(name, in_table=False)}"
        + f" on {code(board, in_table=False)}" * (board != name)
        + f": {prose(finding)}. Reason: {prose(reason)}"
        for board, name, finding, reason in summary.accepted(comparison)
    ]


def _noisy(comparison: Comparison, *, counts: bool) -> list[str]:
    return [
        f"- {code(row.metric, in_table=False)} on {code(board.name, in_table=False)}: "
        + summary.unseen(row, share)
        for board, row, share in gate.noisy_rows(comparison)
        if row.is_count == counts
    ]


def _problem_lines(found: Iterable[tuple[str | None, BenchProblem]]) -> list[str]:
    return [
        f"- {code(each.name, in_table=False)}"
        + (f" on {code(board, in_table=False)}" if board else "")
        + f": {prose(each.reason)}"
        for board, each in found
    ]


def _names(found: Iterable[tuple[BoardComparison, str]]) -> list[str]:
    """Return a line for each new metric, with all the boards on which it is new."""
    boards: dict[str, list[str]] = {}
    for board, name in found:
        boards.setdefault(name, []).append(code(board.name, in_table=False))
    return [f"- {code(name, in_table=False)} on {', '.join(on)}" for name, on in boards.items()]


def _board(board: BoardComparison) -> str:
    """Return a board's row in the table of boards."""
    statuses = [row.status for row in board.rows if row.is_speed]
    cells = [f"{statuses.count(each):,}" for each in (REGRESSED, IMPROVED, SIMILAR)]
    name = code(board.name) + f" ({_short_name(board)})" * bool(board.label)
    name += " (emulated)" * (board.emulated and not board.name.endswith("emulated)"))
    if (baseline := board.baseline) is None:
        return table_row(name, *cells, "none", "", "", "")
    day = prose(baseline.day)
    return table_row(
        name,
        *cells,
        f"{code(baseline.commit[:10])}, {day}" if baseline.commit else day,
        counted(baseline.age_days, "day"),
        "unknown" if baseline.unmeasured is None else f"{baseline.unmeasured:,}",
        counted(baseline.days, "day"),
    )
