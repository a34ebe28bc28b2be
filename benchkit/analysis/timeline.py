"""A series from its first night to its last, and what has happened to it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from benchkit.analysis.changes import STEP, Change, find_changes
from benchkit.analysis.thresholds import Thresholds

_UNDONE_WITHIN = 60  # nights: a later change the other way is another story


class Stamp(NamedTuple):
    """What a night's value was measured at, and with."""

    day: str
    commit: str | None
    facts: Mapping[str, str]  # the kernel, the governor and the tools' versions

    @property
    def is_imported(self) -> bool:
        return self.facts.get("harness") == "imported"


@dataclass(eq=False)
class Series:
    board: str
    metric: str
    unit: str
    better: str
    workload: str | None = None
    is_speed: bool = True
    emulated: bool = False
    stamps: list[Stamp] = field(default_factory=list)  # one a day, oldest first
    values: list[float] = field(default_factory=list)
    former: dict[str, str] = field(default_factory=dict)  # names, with the last day of each
    shifts: list["Shift"] = field(default_factory=list)
    follows: "Series | None" = None  # the same bench on the workload that it had before
    is_superseded: bool = False  # by a later series of the same name
    toolchain_days: list[str] = field(default_factory=list)  # when benchkit's compilers changed

    @property
    def join(self) -> tuple[str, float, float] | None:
        """Return the day that its workload changed, with the values before and after."""
        if self.follows is None:
            return None
        ended = self.follows.stamps[-1].day
        first = next((n for n, each in enumerate(self.stamps) if each.day >= ended), -1)
        return self.stamps[first].day, self.follows.values[-1], self.values[first]

    @property
    def is_emulated_time(self) -> bool:
        return self.emulated and self.unit != "B"

    def direction(self, harm: float) -> str:
        return (("slower", "faster") if self.is_speed else ("worse", "better"))[harm < 0]

    def harm(self, before: float, after: float) -> float:
        """The same for a time that doubles as for a rate that halves."""
        return (math.log(after) - math.log(before)) * (1 if self.better == "lower" else -1)


@dataclass(frozen=True)
class Shift:
    """A step or a drift, with its circumstances."""

    series: Series
    change: Change
    undone: str | None = None  # the day by which it was most of the way back

    @property
    def since(self) -> Stamp:
        return self.series.stamps[self.change.start]

    @property
    def at(self) -> Stamp:
        return self.series.stamps[self.change.end]

    @property
    def is_step(self) -> bool:
        return self.change.kind == STEP

    @property
    def harm(self) -> float:
        return self.series.harm(self.change.before, self.change.after)

    @property
    def direction(self) -> str:
        return self.series.direction(self.harm)

    @property
    def is_the_toolchains(self) -> bool:
        """Return whether benchkit's compilers changed within a night of this step."""
        near = self.series.stamps[max(self.change.end - 1, 0) : self.change.end + 2]
        return self.is_step and any(each.day in self.series.toolchain_days for each in near)

    @property
    def commits(self) -> tuple[str | None, str | None]:
        """Return the last old commit and the first new one, unless no commit is to blame."""
        return (None, None) if self.is_the_toolchains else (self.since.commit, self.at.commit)

    @property
    def coincides(self) -> list[str]:
        """What else changed. A step's place may be a night out, so its neighbours count too."""
        if not self.is_step:
            return []
        stamps, end = self.series.stamps, self.change.end
        found = [
            f"renamed from {n}" for n, day in self.series.former.items() if day == self.since.day
        ]
        found += ["a change of benchkit's toolchain"] * self.is_the_toolchains
        for at, when in ((end, ""), (end - 1, ", a night earlier"), (end + 1, ", a night later")):
            if 0 < at < len(stamps):
                found += (each + when for each in _differences(stamps[at - 1], stamps[at]))
        return found


def _differences(before: Stamp, after: Stamp) -> Iterator[str]:
    for name, new in after.facts.items():
        if (old := before.facts.get(name, new)) != new:
            yield f"{name} {old} → {new}"


def find_shifts(series: Series, limits: Thresholds, nights: int | None = None) -> list[Shift]:
    """As they looked after the first `nights`, if that is given."""
    if series.is_emulated_time or limits.ignores(series.metric):
        return []
    changes = find_changes(series.values[:nights], limits.floor(series.metric))
    if "time_to" in series.metric and not series.is_speed:
        changes = [each for each in changes if max(each[-2:]) >= limits.min_load_seconds]
    return [Shift(series, each, _undone(series, each, changes)) for each in changes]


def _undone(series: Series, change: Change, changes: Sequence[Change]) -> str | None:
    size = series.harm(change.before, change.after)
    for later in changes:
        if (
            0 < later.end - change.end <= _UNDONE_WITHIN
            and series.harm(change.before, later.after) / size < 1 / 3
        ):
            return series.stamps[later.end].day
    return None
