"""The pairs of one metric, and the verdict that they lead to."""

import math
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

from benchkit.analysis import counts, sequential
from benchkit.analysis.verdict import SIMILAR, UNJUDGED, Verdict
from benchkit.results.result import Metric


@dataclass(frozen=True)
class Bounds:
    """The two limits that a metric's confidence interval is compared with, to give a verdict.

    Both are fractions of the base's value. With a margin of 0.01 and a resolution of 0.03, an
    interval above +1% or below -1% is a change. Otherwise, an interval inside ±3% is similar.
    """

    margin: float
    resolution: float

    @classmethod
    def resolving(cls, percent: float) -> "Bounds":
        """Return the bounds that find a change of this size. The margin is a third of it."""
        # The margin is not zero, because two builds of the same code differ a little in speed.
        # Their code and data lie at different addresses.
        return cls(percent / 300, percent / 100)


@dataclass
class PairedMetric:
    """One metric's values at the base and at the head."""

    better: str  # "lower" or "higher"
    bounds: Bounds
    alpha: float  # the chance of a wrong verdict that this metric is allowed
    is_reversed: bool = False  # whether lower is better on one side, and higher on the other
    base: list[float] = field(default_factory=list)
    head: list[float] = field(default_factory=list)
    # The logarithms of head over base, from the pairs that ran alone and in lockstep.
    alone: list[float] = field(default_factory=list)
    in_lockstep: list[float] = field(default_factory=list)
    # The mean lockstep ratio of each block. The differences between layouts cancel in it.
    block_means: list[float] = field(default_factory=list)
    _block: list[float] = field(default_factory=list)  # the ratios of the unfinished block
    status: str | None = None  # None until it is decided
    _deciding: list[float] | None = None  # the list of ratios that gave the verdict

    @property
    def ratios(self) -> list[float]:
        """The log ratios that gave the verdict. Without a verdict, those that are best to use."""
        has_lockstep = 2 * len(self.in_lockstep) >= len(self.alone) and not self.is_disputed
        return self._deciding or (self.in_lockstep if has_lockstep else self.alone)

    @property
    def is_disputed(self) -> bool:
        """Whether lockstep plainly disagrees with the pairs that ran alone, which then decide.

        A change may matter only to a program that has the caches to itself, or only to one that
        has not.
        """
        if not (self.alone and self.in_lockstep):
            return False
        difference = abs(median(self.alone) - median(self.in_lockstep))
        return difference > self.bounds.resolution + sequential.median_noise(self.alone)

    @property
    def is_imprecise(self) -> bool:
        """Whether a typical ratio from lockstep is off by more than the resolution."""
        middle = median(self.in_lockstep or [0])
        return median([abs(e - middle) for e in self.in_lockstep] or [0]) > self.bounds.resolution

    def add(self, base: Metric, head: Metric, *, alone: bool) -> None:
        """Add a value of each side. `alone` says that the two ran one after the other."""
        if self.status is None:  # The stored interval must be the one that decided it.
            self.base.append(base.value)
            self.head.append(head.value)
            if alone:
                self.alone.append(math.log(head.value / base.value))

    def add_lockstep_ratio(self, ratio: float, position: int, block_size: int) -> None:
        """Add a log ratio from lockstep. The other arguments are those of `Pair.block`."""
        if self.status is None:
            self.in_lockstep.append(ratio)
            self._block = [*self._block, ratio] if position else [ratio]
            if len(self._block) == position + 1 == block_size > 1:
                self.block_means.append(fmean(self._block))

    def decide(self) -> None:
        """Set `status`, if the pairs so far are enough."""
        margin, resolution = math.log1p(self.bounds.margin), math.log1p(self.bounds.resolution)
        precise = () if self.is_disputed else (self.block_means, self.in_lockstep)
        for ratios in (*precise, self.alone):
            # A cost is a log ratio whose sign is chosen so that positive means worse.
            costs = [each if self.better == "lower" else -each for each in ratios]
            if costs and not self.status:
                self.status = sequential.decide(costs, margin, resolution, self.alpha)
                self._deciding = ratios if self.status else None

    def label(self, why_undecided: str) -> dict[str, Any]:
        """Return the metric's `ab` label, which stores the verdict and its evidence."""
        ratios, before = self.ratios, median(self.base)
        ends = sequential.interval(ratios, self.alpha)
        reason = f"the interval lies beyond {self.bounds.margin:.1%}"
        if self.status == SIMILAR:
            reason = f"the interval lies within {self.bounds.resolution:.1%}"
        # A metric with no verdict still fails the gate if its median slowdown is larger than this.
        noticeable = max(self.bounds.resolution, sequential.median_noise(ratios))
        return {
            "status": self.status or UNJUDGED,
            "reason": reason if self.status else why_undecided,
            "base": before,
            # This is computed from the ratios, in which noise that hit both sides cancels out.
            "head": before * math.exp(median(ratios)),
            "interval": ends and [round(math.expm1(end), 5) for end in ends],
            "threshold": self.bounds.margin if self.status else noticeable,
            **({"new_direction": True} if self.is_reversed else {}),
            "pairs": len(self.in_lockstep if ratios is self.block_means else ratios),
            "base_samples": list(self.base),
            "head_samples": list(self.head),
            "ratios": [round(math.exp(each), 6) for each in ratios],
        }


@dataclass
class PairedCount(PairedMetric):
    """An instruction count at the base and at the head. One pair decides it."""

    _classes: dict[str, dict[str, float]] = field(default_factory=dict)

    def add(self, base: Metric, head: Metric, *, alone: bool) -> None:
        if self.status is None:
            self.base, self.head = (list(each.samples or [each.value]) for each in (base, head))
            self.alone = [math.log(head.value / base.value)]
            before, after = (each.labels.get("classes", {}) for each in (base, head))
            self._classes = {k: {"base": before[k], "head": after[k]} for k in before if k in after}

    def decide(self) -> None:
        self.status = self._verdict().status

    def label(self, why_undecided: str) -> dict[str, Any]:
        verdict = self._verdict()
        return super().label(why_undecided) | {
            "reason": verdict.reason,
            "head": median(self.head),
            "threshold": verdict.threshold,
            "classes": self._classes,
        }

    def _verdict(self) -> Verdict:
        threshold = max(counts.threshold_for(self.base, self.head), self.bounds.margin)
        return counts.judge_count(median(self.base), median(self.head), threshold)
