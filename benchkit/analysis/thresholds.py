"""The smallest change that counts, for each metric."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from benchkit.results.long_runs import JOULES, fixed_unit, time_of


@dataclass(frozen=True)
class Floor:
    """A minimum threshold, from the `floors` table. A change must reach `share` and `amount`."""

    share: float = 0.0  # a fraction of the baseline
    amount: float = 0.0  # in the metric's unit
    cap: "Floor | None" = None  # another minimum threshold, which applies where it is lower

    def at(self, baseline: float) -> float:
        """Return the minimum threshold as a fraction of this baseline."""
        own = max(self.share, self.amount / baseline)
        return min(own, self.cap.at(baseline)) if self.cap else own


@dataclass(frozen=True)
class Thresholds:
    """The settings of a thresholds file.

    If `base` is set, each setting is the stricter of this file's and the base commit's. A pull
    request therefore cannot pass the gate by loosening the thresholds.
    """

    k: float  # the threshold is at least this many times the series' noise
    default: Floor
    floors: tuple[tuple[str, Floor], ...] = ()  # (part of a name, minimum); first match wins
    min_load_seconds: float = 0.0  # a shorter load time is not judged
    needs_history: tuple[str, ...] = ()  # parts of names that are unjudged until the noise is known
    ignore: tuple[str, ...] = ()  # parts of names that are never judged
    devices: Mapping[str, str] = field(default_factory=dict)  # each board's short name in reports
    base: "Thresholds | None" = None  # the thresholds from before the change that is judged

    @property
    def strictest_k(self) -> float:
        """The smaller of this file's `k` and the base commit's `k`."""
        return min(self.k, self.base.k) if self.base else self.k

    def floor(self, metric: str) -> Floor:
        """Return a metric's minimum threshold. An energy with no entry has that of its time."""
        entries = (
            floor
            for name in _names(metric)
            for part, floor in self.floors
            if has_part(name, [part])
        )
        own = next(entries, self.default)
        is_energy = time_of(metric) or fixed_unit(metric) == JOULES
        if own.amount and is_energy:  # No amount can be written in joules.
            own = Floor(own.share or self.default.share)
        return replace(own, cap=self.base.floor(metric)) if self.base else own

    def needs_history_for(self, metric: str) -> bool:
        """Return whether a metric stays unjudged until its noise is known."""
        is_listed = has_part(metric, self.needs_history)
        return is_listed and (self.base is None or self.base.needs_history_for(metric))

    def newly_ignores(self, metric: str) -> bool:
        """Return whether the change that is judged adds this metric to `ignore`."""
        if self.base is None:
            return False
        return self.ignores(metric) and not self.base.ignores(metric)

    def ignores(self, metric: str) -> bool:
        return any(has_part(name, self.ignore) for name in _names(metric))


def _names(metric: str) -> list[str]:
    """Return the names whose settings apply to a metric. An energy is as noisy as its time."""
    return [metric, time] if (time := time_of(metric)) else [metric]


def has_part(metric: str, parts: Iterable[str]) -> bool:
    """Return whether a metric's name contains any of these parts.

    Only `*` is a wildcard, because other tools' names contain brackets and question marks.
    """
    return any(
        fnmatchcase(metric, f"*{part.replace('[', '[[]').replace('?', '[?]')}*")
        if "*" in part
        else part in metric
        for part in parts
    )
