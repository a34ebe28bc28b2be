"""Steps that came together, across metrics and boards, are one event."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from benchkit.analysis.steps import LASTING, REACH
from benchkit.analysis.thresholds import Thresholds
from benchkit.analysis.timeline import Series, Shift, find_shifts

_LONGEST_PAUSE = 7  # days: a board that was away for longer has missed too much to tell
_WOBBLE = 5  # nights by which a step may move as more of them come in


@dataclass(frozen=True)
class Event:
    day: str
    steps: Sequence[Shift]  # speeds first, and the worst first

    @property
    def boards(self) -> list[str]:
        return sorted({each.series.board for each in self.steps})

    @property
    def speeds(self) -> list[Shift]:
        return [each for each in self.steps if each.series.is_speed]

    @property
    def commits(self) -> tuple[str, str] | None:
        """The last old commit and the first new one, as most of its steps have them."""
        pairs = (each.commits for each in self.steps)
        ranges = Counter((old, new) for old, new in pairs if old and new)
        return ranges.most_common(1)[0][0] if ranges else None

    @property
    def coincides(self) -> list[str]:
        found = sorted({(e.series.board, what) for e in self.steps for what in e.coincides})
        is_shared = len(self.boards) > 1
        return [f"{what} on {board}" if is_shared else what for board, what in found]


def group_events(shifts: Iterable[Shift]) -> list[Event]:
    """Newest first."""
    steps = [each for each in shifts if each.is_step]
    # Boards that measure one commit on either side of midnight have had the same night.
    first_days: dict[tuple[str | None, str | None], str] = {}
    for each in sorted(steps, key=lambda each: each.at.day):
        if each.since.commit and each.at.commit and each.since.commit != each.at.commit:
            first_days.setdefault((each.since.commit, each.at.commit), each.at.day)
    days = [first_days.get((each.since.commit, each.at.commit), each.at.day) for each in steps]
    sizes, events = Counter(days), defaultdict(list)
    for each, day in zip(steps, days, strict=True):
        # A board that missed some nights joins the first event of those.
        events[min((e for e in _missed(each) if e in sizes and e < day), default=day)].append(each)
    return [Event(day, sorted(events[day], key=_order)) for day in sorted(events, reverse=True)]


def _missed(step: Shift) -> list[str]:
    since = date.fromisoformat(step.since.day)
    pause = (date.fromisoformat(step.at.day) - since).days
    return [str(since + timedelta(n)) for n in range(1, pause)] if pause <= _LONGEST_PAUSE else []


def _order(step: Shift) -> tuple[bool, bool, float]:
    return not step.series.is_speed, step.harm < 0, -abs(step.harm)


def new_shifts(series: Series, limits: Thresholds) -> list[Shift]:
    """Those that its last night has brought to light."""
    count = len(series.values)
    recent = [each for each in series.shifts if each.change.end >= count - REACH]
    # Several nights back, since one on the edge of the noise can come and go.
    for back in range(1, LASTING + 1) if recent else ():
        known = find_shifts(series, limits, count - back)
        recent = [each for each in recent if not any(_is_same(each, old) for old in known)]
    return recent


def _is_same(one: Shift, other: Shift) -> bool:
    if one.is_step != other.is_step or one.direction != other.direction:
        return False
    if one.is_step:
        return abs(one.change.end - other.change.end) <= _WOBBLE
    return one.change.start < other.change.end and other.change.start < one.change.end
