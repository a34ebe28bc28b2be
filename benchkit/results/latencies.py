"""The readings of a paced bench, and the histogram of its latencies.

A paced bench starts one evaluation in each period. An evaluation's latency is the time from when it
was due until it finished.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Self

import msgspec

from benchkit.results.result import Metric

P50, P99, WORST, MISSED = READINGS = "p50", "p99", "worst", "missed"
SHARE = "share"  # the unit of `missed`, which lies between 0 and 1
PERCENTILES = {P50: 0.5, P99: 0.99}
_NAME = re.compile(rf"(?:matmul|net|kernel)\.[^.]+\.({'|'.join(READINGS)})\.[^.]+")
_CONFIDENCE = 0.95
_PER_DOUBLING = 8  # so a bin is 9% wide
_Index = Annotated[int, msgspec.Meta(ge=0, le=500)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**15)]


def paced_reading(metric: str) -> str | None:
    """Return the reading in a metric's name if it is one of a paced bench, and otherwise None."""
    return found[1] if (found := _NAME.fullmatch(metric)) else None


def with_reading(metric: str, reading: str) -> str:
    """Return the name of another metric of the same bench."""
    parts = metric.split(".")
    return ".".join([*parts[:2], reading, *parts[3:]])


def least_evaluations(reading: str) -> int:
    """Return how many evaluations a reading needs: 5 for p50, and 299 for p99."""
    return evaluations_for(PERCENTILES[reading]) if reading in PERCENTILES else 1


def evaluations_for(fraction: float) -> int:
    """Return how many evaluations a percentile needs. For p99, the fraction is 0.99.

    With that many, the slowest of them lies above the true percentile with a chance of 95%.
    """
    return math.ceil(math.log(1 - _CONFIDENCE) / math.log(fraction))


def percentile(values: Sequence[float], fraction: float) -> float:
    """Return a percentile that is one of the values, as NumPy's method "higher" does."""
    return sorted(values)[math.ceil(fraction * (len(values) - 1))]


class Histogram(msgspec.Struct, frozen=True):
    """The numbers of latencies in bins of equal ratio. Bin n starts at 2^(n / per_doubling) ns."""

    per_doubling: Annotated[int, msgspec.Meta(ge=1, le=64)]
    first: _Index  # the bin that `counts` starts with
    counts: Annotated[tuple[_Count, ...], msgspec.Meta(min_length=1, max_length=500)]

    def __post_init__(self) -> None:
        if not any(self.counts) or self.first + len(self.counts) > 64 * self.per_doubling:
            raise ValueError("a histogram needs a count, and must end before 2^64 ns")

    @classmethod
    def of(cls, seconds: Iterable[float]) -> Self:
        """Return the histogram of one or more latencies."""
        found = Counter(int(_PER_DOUBLING * math.log2(max(each * 1e9, 1))) for each in seconds)
        return cls(
            _PER_DOUBLING, min(found), tuple(found[n] for n in range(min(found), max(found) + 1))
        )

    @classmethod
    def from_label(cls, label: object) -> Self | None:
        """Return the histogram in a label, or None if the label is not one."""
        try:
            return msgspec.convert(label, cls)
        except msgspec.ValidationError:
            return None

    def as_label(self) -> dict[str, object]:
        return {**msgspec.structs.asdict(self), "counts": list(self.counts)}

    def bins(self) -> list[tuple[float, float, int]]:
        """Return each bin's start and end in seconds, and its count."""
        return [
            (2 ** (n / self.per_doubling) / 1e9, 2 ** ((n + 1) / self.per_doubling) / 1e9, count)
            for n, count in enumerate(self.counts, self.first)
        ]


def period_label(metric: Metric) -> float | None:
    """Return the period in a metric's labels, in seconds, or None if it has none."""
    period = metric.labels.get("period")
    return period if isinstance(period, int | float) and 0 < period < math.inf else None


def histogram_of(metrics: Mapping[str, Metric], name: str) -> Histogram | None:
    """Return the histogram of the bench that has this metric, or None if it has none."""
    worst = metrics.get(with_reading(name, WORST))
    return Histogram.from_label(worst.labels.get("histogram")) if worst else None
