"""The sentences about a comparison that the comment and the terminal share."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence

from benchkit.analysis import gate
from benchkit.analysis.comparison import (
    LASTING_CHANGE,
    MET,
    PAIRS,
    REPEATS,
    Baseline,
    BoardComparison,
    Comparison,
    Row,
)
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR, UNJUDGED
from benchkit.common.console import counted
from benchkit.config.acceptances import EVERYTHING, REASON_TO_FILL_IN
from benchkit.report.budgets import FAILING, budget_phrases, describe_budget
from benchkit.results import figures

BAD, DOUBTFUL, GOOD = "bad", "doubtful", "good"
# A suggested `--up-to` allows the new value plus 20%. For a change of +50%, that is 1.5 * 1.2 =
# 1.8, so `--up-to=80`.
_UP_TO_MARGIN = 1.2
_LARGEST_HARM = 12  # a log ratio; for a larger change, no `--up-to` is suggested
_MOST_NAMES = 12  # the most names in a suggested `benchkit accept` command
_VERDICTS = (REGRESSED, IMPROVED, SIMILAR, UNJUDGED)
BoardRow = tuple[BoardComparison, Row]


def worst_first(
    comparison: Comparison, *statuses: str, speed: bool = True
) -> list[tuple[BoardComparison, Row]]:
    """Return the rows with these verdicts, the worst change first."""
    return sorted(comparison.rows(*statuses, speed=speed), key=lambda each: -each[1].harm)


def headline(comparison: Comparison) -> tuple[str, str]:
    """Return the tone (BAD, DOUBTFUL or GOOD) and the one-line summary of a comparison.

    The tone agrees with the gate. The line contains no text of the user's, so it needs no escaping.
    """
    boards, slower = comparison.boards, gate.concerns(comparison, gate.SLOWER)
    problems, gaps, doubts = _problems(comparison), _gaps(comparison), _doubts(comparison)
    others = (
        (len(improvements(comparison)), "improved"),
        (len(accepted(comparison)), "accepted"),
        (len(overruled(comparison)), "with a changed count, but judged by time"),
    )
    met = budget_phrases(comparison.budgets, MET)
    rest = [*(f"{n:,} {what}" for n, what in others if n), *met, *doubts, *gaps]
    (times, counts), energies = times_and_counts(slower), of_energy(slower)
    problems[:0] = [
        *_regressions(times, counted(len(times), "speed regression"), "board"),
        *_regressions(counts, f"{counted(len(counts), 'rise')} in instructions", "target"),
        *_regressions(energies, f"{counted(len(energies), 'rise')} in energy", "board"),
    ]
    if problems:
        return BAD, "; ".join([*problems, *rest])
    tail = "".join(f"; {each}" for each in rest)
    if not boards:
        return DOUBTFUL, f"Nothing was compared: no results arrived{tail}"
    if not gate.has_evidence(comparison):
        verb = "could be judged" if any(comparison.rows(UNJUDGED)) else "was compared"
        return DOUBTFUL, f"Nothing {verb}, so this is not a pass{tail}"
    judged = [board for board in boards if board.compared]
    where = counted(len(judged), "board")
    if any(board.emulated for board in judged):  # An emulator is not a board.
        where = counted(len({board.target for board in judged}), "target")
    scope = f" in {counted(comparison.compared, 'series', 'series')} on {where}"
    verdict = f"{'other ' * bool(accepted(comparison))}{_what_was_sought(comparison)}"
    verdict += scope * bool(comparison.compared)
    if gaps:
        return DOUBTFUL, f"Incomplete, with no {verdict}{tail}"
    return DOUBTFUL if doubts else GOOD, f"No {verdict}{tail}"


def times_and_counts(rows: Sequence[BoardRow]) -> tuple[list[BoardRow], list[BoardRow]]:
    """Return the times and the instruction counts. Neither counts nor energy are called speeds."""
    times = [each for each in rows if not (each[1].is_count or each[1].is_energy)]
    return times, [each for each in rows if each[1].is_count]


def of_energy(rows: Sequence[BoardRow]) -> list[BoardRow]:
    """Return the rows that `times_and_counts` leaves out."""
    return [each for each in rows if each[1].is_energy]


def _regressions(rows: Sequence[BoardRow], what: str, place: str) -> list[str]:
    """Return a list with one phrase about these regressions, or an empty list if there are none."""
    if not rows:
        return []
    where = counted(len({board.name for board, _ in rows}), place)
    # A paced bench's `missed` often rises from 0, which says less than another row's percentage.
    row = next((row for _, row in rows if row.before or not row.period), rows[0][1])
    worst = figures.relative_change(row.before, row.after)
    return [f"{what} on {where}, worst {worst or 'too large to show'}"]


def _what_was_sought(comparison: Comparison) -> str:
    rows = [each for each in comparison.rows(*_VERDICTS) if not each[1].decided_by]
    times, counts = times_and_counts(rows)
    rises = ["rise in instructions"] * bool(counts) + ["rise in energy"] * bool(of_energy(rows))
    return " or ".join(["speed regression"] * bool(times or not rises) + rises)


def _problems(comparison: Comparison) -> list[str]:
    """Return a phrase for each kind of gate failure, except for speed regressions."""
    kinds = Counter(each.kind for each in gate.failures(comparison))
    doubtful = gate.concerns(comparison, gate.PROBABLY_SLOWER, gate.TOO_GOOD)
    of_counts = Counter(str(gate.concern(row)) for _, row in doubtful if row.is_count)
    of_energies = Counter(str(gate.concern(row)) for _, row in doubtful if row.is_energy)
    kinds -= of_counts + of_energies
    words = {
        gate.LOST: ("bench", "benches", "no longer measured"),
        gate.MISSING: ("board", "", "missing"),
        gate.PROBABLY_SLOWER: ("speed", "", "probably slower"),
        gate.TOO_GOOD: ("speed-up", "", "suspiciously large"),
        gate.GROWN: ("reading", "", "of memory, size or load time much larger"),
    }
    count_words = {gate.PROBABLY_SLOWER: "probably higher", gate.TOO_GOOD: "suspiciously low"}
    return [
        *budget_phrases(comparison.budgets, *FAILING),
        *(
            f"{counted(kinds[kind], one, many)} {what}"
            for kind, (one, many, what) in words.items()
            if kinds[kind]
        ),
        *(f"{counted(n, 'instruction count')} {count_words[k]}" for k, n in of_counts.items()),
        *(f"{counted(n, 'energy reading')} {count_words[k]}" for k, n in of_energies.items()),
    ]


def _doubts(comparison: Comparison) -> list[str]:
    """Return phrases for the speed metrics and budgets that passed on weak evidence."""
    noisy_times, noisy_counts = times_and_counts(
        noisy := [e[:2] for e in gate.noisy_rows(comparison)]
    )
    counts = (
        (len(undecided(comparison)), "unjudged"),
        (sum(len(board.uncounted) for board in comparison.boards), "not counted"),
        (len(noisy_times), "too noisy to catch a small slowdown"),
        (len(noisy_counts) + len(of_energy(noisy)), "too variable to catch a small rise"),
    )
    budgets = budget_phrases(comparison.budgets, UNJUDGED)
    return [*(f"{n:,} {what}" for n, what in counts if n), *budgets]


def _gaps(comparison: Comparison) -> list[str]:
    """Return phrases for the benches, boards and files that gave nothing to compare."""
    boards = comparison.boards
    # An emulator that only checks outputs is no gap, but one whose counts are all new is.
    uncompared = sum(not e.compared and (bool(e.new) or not e.emulated) for e in boards)
    counts = (
        (sum(len(each.failed) for each in boards), "bench", "benches", "failed"),
        (uncompared if comparison.compared else 0, "board", "", "could not be compared"),
        (len(comparison.errors), "file", "", "could not be read"),
    )
    return [f"{counted(n, one, many)} {what}" for n, one, many, what in counts if n]


def improvements(comparison: Comparison) -> list[tuple[BoardComparison, Row]]:
    """Return the speed-ups that the gate does not find suspicious, the largest first."""
    rows = worst_first(comparison, IMPROVED)[::-1]
    return [each for each in rows if not (gate.concern(each[1]) or each[1].decided_by)]


def overruled(comparison: Comparison) -> list[BoardRow]:
    """Return the changed counts for which a real board's time decides."""
    return [each for each in worst_first(comparison, REGRESSED, IMPROVED) if each[1].decided_by]


def unseen(row: Row, share: float) -> str:
    """Return the phrase that says how large a change would have passed."""
    change = "rise" if row.is_count or row.is_energy else "slowdown"
    return f"a {change} of up to {figures.share(share)} would pass"


def undecided(comparison: Comparison) -> list[tuple[BoardComparison, Row]]:
    """Return the unjudged speed metrics that do not fail the gate."""
    return [each for each in worst_first(comparison, UNJUDGED) if not gate.concern(each[1])]


def accepted(comparison: Comparison) -> list[tuple[str, str, str, str]]:
    """Return the board, name, finding and reason of each gate failure that has been accepted."""
    found = []
    for board in comparison.boards:
        for row in (each for each in board.rows if each.accepted):
            values = (figures.quantity(each, row.unit) for each in (row.before, row.after))
            finding = f"{' to '.join(values)} ({figures.relative_change(row.before, row.after)})"
            found.append((board.name, row.metric, finding, row.accepted))
        found += [(board.name, e.name, e.reason, e.accepted) for e in board.lost if e.accepted]
        found += [
            (board.name, e.metric, f"its budget is {e.status}: {describe_budget(e)}", e.accepted)
            for e in board.budgets
            if e.accepted
        ]
    return found + [(e.name, e.name, e.reason, e.accepted) for e in comparison.silent if e.accepted]


def why_it_fails(row: Row) -> str:
    """Return why a row fails the gate, and its note, or "" if its figures need no explanation."""
    worse, better = ("higher", "lower") if row.is_count or row.is_energy else ("slower", "faster")
    reasons = {
        gate.PROBABLY_SLOWER: f"it looks {worse} by more than its threshold ({row.reason})",
        gate.TOO_GOOD: f"it is much {better}, but nothing checked its output, so it may not be "
        "doing its work. For a command, set `expect` to check the output",
        gate.GROWN: "it has grown by more than the gate allows",
    }
    lasting = row.reason if row.evidence == LASTING_CHANGE else ""
    return "; ".join(filter(None, [reasons.get(gate.concern(row) or ""), lasting, row.note]))


def accept_commands(comparison: Comparison) -> list[str]:
    """Return the `benchkit accept` commands that would accept the remaining gate failures."""
    found = gate.failures(comparison)
    names = list(dict.fromkeys(each.name for each in found if each.name is not None))
    if len(names) > _MOST_NAMES:
        names = list(dict.fromkeys(".".join(each.split(".")[:2]) for each in names))
    if len(names) > _MOST_NAMES or not all(e.isprintable() and len(e) < 300 for e in names):
        names = [EVERYTHING]
    boards = [each.target for each in found if each.name is None and each.target.isprintable()]
    flags = (
        [f"--name={each}" for each in names] + _size_flag(comparison),
        [f"--target={each}" for each in boards[:_MOST_NAMES]],
    )
    return [
        shlex.join(["benchkit", "accept", *each, "--reason", REASON_TO_FILL_IN])
        for each in flags
        if each
    ]


def _size_flag(comparison: Comparison) -> list[str]:
    """Return the flag that limits an acceptance to the worst change, plus a margin for noise."""
    rows = gate.concerns(comparison, gate.SLOWER, gate.PROBABLY_SLOWER, gate.GROWN)
    if not rows and any(each.kind == gate.WEAKENED for each in gate.failures(comparison)):
        return ["--up-to=1"]  # Accepting a new budget must not accept a slowdown of its metric.
    if not rows or rows[0][1].harm > _LARGEST_HARM:
        return []
    return [f"--up-to={max(_percent_to_accept(row) for _, row in rows)}"]


def _percent_to_accept(row: Row) -> int:
    if row.is_count:  # A count's own threshold is all the margin that it needs.
        return math.ceil(100 * (math.exp(row.harm) * (1 + min(row.threshold or 0, 1)) - 1))
    return round(100 * (math.exp(row.harm) * _UP_TO_MARGIN - 1))


def basis(row: Row) -> str:
    """Return the evidence for a row's verdict in a few words."""
    if row.evidence == PAIRS:
        found = figures.interval(row.interval)
        return f"A/B, {counted(row.pairs, 'pair')}{found and ': '}{found}"
    if row.evidence == REPEATS:
        return "history, measured again"
    return row.evidence


def age(baseline: Baseline) -> str:
    """Return the age of a baseline, such as `3 days old`."""
    return f"{counted(baseline.age_days, 'day')} old"


def staleness(baseline: Baseline) -> str:
    """Return the warning about a stale baseline."""
    behind = baseline.unmeasured
    commits = f", with {counted(behind, 'unmeasured commit')} since" if behind else ""
    return f"its baseline is stale: {age(baseline)}{commits}"
