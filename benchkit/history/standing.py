"""What is still wrong on a board after its latest run: for `nightly`, and for the dashboard."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta

from benchkit.analysis import gate, rule
from benchkit.analysis.comparison import HISTORY, STANDING, Board, Mishap, Row
from benchkit.analysis.lasting import lasting_change
from benchkit.analysis.timeline import Series, Stamp
from benchkit.analysis.verdict import IMPROVED, REGRESSED, Verdict
from benchkit.config.acceptances import Acceptance
from benchkit.history import rows
from benchkit.history.logbook import Logbook
from benchkit.history.policy import Accepted, Policy
from benchkit.result import Metric

DAYS = 180  # how far back it looks, so that its cost does not grow with the history
Night = tuple[Stamp, float]


def standing(book: Logbook, policy: Policy, *, with_last_run: bool) -> Board:
    """Return the lasting changes and lost benches that nobody has accepted, as a judged board.

    `with_last_run` adds the changes that only the latest run shows.
    """
    target = book.place.target
    board = Board(book.name, target=target, emulated=book.place.emulated)
    since = str(date.fromisoformat(book.last.day) - timedelta(DAYS))
    # A bench that has ended is lost, and is no longer slow.
    current = max((each.day for each in book.scheduled.values()), default=since)
    for series in book.series if not book.place.emulated else ():
        latest = book.latest(series.metric)
        if series.is_superseded or latest is None or policy.limits.ignores(series.metric):
            continue
        if book.latest_days[series.metric] < current:
            continue
        nights = _comparable_nights(series, since, book, policy)
        found = list(_lasting_rows(series, latest, nights, policy))
        if with_last_run and not found:
            found = list(_last_run_rows(series, latest, book, nights, policy))
        board.rows += [row for row in found if gate.concern(row)][:1]
    board.lost = [
        Mishap(name, f"it was last measured on {stamp.day}")
        for name, stamp in sorted(book.lost().items())
        if stamp.day >= since and not policy.limits.ignores(name)
        if not policy.accepted.reason(target, name, stamp.commit, stamp.day)
    ]
    return board


def _comparable_nights(series: Series, since: str, book: Logbook, policy: Policy) -> list[Night]:
    """Return the nights since the last acceptance, of this workload and of those before it."""
    nights: list[Night] = []
    part: Series | None = series
    while part:
        since = max([since, *part.toolchain_days])
        end = nights[0][0].day if nights else "9999"
        own = zip(part.stamps, part.values, strict=True)
        nights[:0] = [(at, value) for at, value in own if at.day < end and value > 0]
        part = part.follows
    nights = [
        (at, value)
        for at, value in nights
        # Another harness's history is no baseline for a failure.
        if at.day >= since and (book.is_imported or not at.is_imported)
    ]
    for entry in policy.accepted.about(book.place.target, series.metric):
        nights = _nights_with(entry, nights, policy.accepted)
    return nights


def _nights_with(entry: Acceptance, nights: list[Night], accepted: Accepted) -> list[Night]:
    def has_it(night: Night) -> bool:
        return not accepted.came_after(entry, night[0].commit, night[0].day)

    return nights[bisect.bisect_left(nights, True, key=has_it) :]


def _lasting_rows(
    series: Series, latest: Metric, nights: Sequence[Night], policy: Policy
) -> Iterator[Row]:
    """Yield a row for a lasting change in each direction. The gate says whether it matters."""
    values, limits = [value for _, value in nights], policy.limits
    floor = limits.floor(series.metric)
    worse = 1 if series.better == "lower" else -1
    for sign, status in ((worse, REGRESSED), (-worse, IMPROVED)):
        if status == IMPROVED and rows.is_checked(latest) and rows.has_direction(latest):
            continue
        if found := lasting_change(values, sign, floor, limits.k):
            reason = f"it has not been at {found.before:.4g} since {nights[found.night][0].day}"
            verdict = Verdict(status, found.before, found.threshold, reason)
            yield rows.row_of(series.metric, replace(latest, value=found.after), verdict, STANDING)


def _last_run_rows(
    series: Series, latest: Metric, book: Logbook, nights: Sequence[Night], policy: Policy
) -> Iterator[Row]:
    earlier = [value for at, value in nights if at.day < book.latest_days[series.metric]]
    verdict = rule.judge(
        series.metric, earlier, latest.value, latest.better, policy.limits, latest.unit
    )
    yield rows.row_of(series.metric, latest, verdict, HISTORY)
