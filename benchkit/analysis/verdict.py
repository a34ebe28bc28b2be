"""The verdict on one value."""

from dataclasses import dataclass

REGRESSED, IMPROVED, SIMILAR, UNJUDGED = "regressed", "improved", "similar", "unjudged"


@dataclass(frozen=True)
class Verdict:
    """Whether a value regressed, improved, is similar or could not be judged, and why."""

    status: str
    baseline: float | None  # the value that it was compared with, in the metric's unit
    threshold: float | None  # the smallest change that counts, as a fraction of the baseline
    reason: str


@dataclass(frozen=True)
class ShownVerdict(Verdict):
    """A verdict with the value to show beside its baseline, and a remark on the two."""

    value: float = 0.0
    note: str = ""
