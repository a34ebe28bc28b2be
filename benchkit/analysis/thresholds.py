"""The least change that counts, by metric."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Floor:
    share: float = 0.0
    amount: float = 0.0  # in the metric's unit
    cap: "Floor | None" = None  # another floor, which counts where it is lower

    def at(self, baseline: float) -> float:
        """Return the floor as a share of this baseline. A change has to reach both parts."""
        own = max(self.share, self.amount / baseline)
        return min(own, self.cap.at(baseline)) if self.cap else own


@dataclass(frozen=True)
class Thresholds:
    k: float
    default: Floor
    floors: tuple[tuple[str, Floor], ...] = ()  # by part of a name; the first match wins
    min_load_seconds: float = 0.0
    needs_history: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    devices: Mapping[str, str] = field(default_factory=dict)
    base: "Thresholds | None" = None  # those from before the change that is being judged

    @property
    def strictest_k(self) -> float:
        return min(self.k, self.base.k) if self.base else self.k

    def floor(self, metric: str) -> Floor:
        own = next((floor for part, floor in self.floors if has_part(metric, [part])), self.default)
        return replace(own, cap=self.base.floor(metric)) if self.base else own

    def needs_history_for(self, metric: str) -> bool:
        is_listed = has_part(metric, self.needs_history)
        return is_listed and (self.base is None or self.base.needs_history_for(metric))

    def newly_ignores(self, metric: str) -> bool:
        """Return whether the change itself takes this metric out of the verdict."""
        if self.base is None:
            return False
        return self.ignores(metric) and not self.base.ignores(metric)

    def ignores(self, metric: str) -> bool:
        return has_part(metric, self.ignore)


def has_part(metric: str, parts: Iterable[str]) -> bool:
    """Only * is special: outside names hold brackets and question marks."""
    return any(
        fnmatchcase(metric, f"*{part.replace('[', '[[]').replace('?', '[?]')}*")
        if "*" in part
        else part in metric
        for part in parts
    )
