"""The fast way to read the metrics of many stored runs.

Years of history hold millions of values, and a series needs neither their samples nor most of
their labels. Decoding a `Point` takes a sixth of the time that a whole `Metric` takes.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec

from benchkit.common.errors import InputError
from benchkit.results.result import MALFORMED, Metric, metrics_from, not_a_result


class _SeriesLabels(msgspec.Struct, frozen=True, gc=False):
    """The labels that decide which series a value belongs to, and how it is judged."""

    disturbed: Any = False
    threads: Any = None
    toolchain: Any = None
    engine: Any = None
    default_engine: Any = None
    bench: Any = None
    checked: Any = None
    direction: Any = None
    classes: Any = None
    noise: Any = None
    period: Any = None
    best: Any = None


class Point(msgspec.Struct, gc=False):
    """The part of a stored `Metric` that a series needs. It is only read, and never written."""

    value: float
    unit: str = ""
    better: str = "lower"
    workload: str | None = None
    labels: _SeriesLabels = _SeriesLabels()
    disturbed: Any = False

    def known_samples(self) -> tuple[float, ...]:
        """Return the samples, if they were decoded."""
        return ()

    @property
    def is_disturbed(self) -> bool:
        return bool(self.disturbed or self.labels.disturbed)

    def as_metric(self) -> Metric:
        """Return the point as a metric."""
        labels = {k: v for k, v in msgspec.structs.asdict(self.labels).items() if v is not None}
        better = "higher" if self.better == "higher" else "lower"
        return Metric(self.value, self.unit, better, self.known_samples(), self.workload, labels)


class _SampledPoint(Point, gc=False):
    """A point of an emulated run. The samples of a count show whether the program varies."""

    samples: tuple[float, ...] = ()

    def known_samples(self) -> tuple[float, ...]:
        return self.samples


_POINTS = msgspec.json.Decoder(dict[str, Point])
_SAMPLED_POINTS = msgspec.json.Decoder(dict[str, _SampledPoint])


class LazyMetrics(Mapping[str, Metric]):
    """A stored run's metrics, which stay JSON text until they are used."""

    def __init__(self, text: msgspec.Raw, source: str) -> None:
        self.text, self._source = text, source

    def points(self, *, with_samples: bool = False) -> dict[str, Point]:
        """Return each metric's point. The caller may change them, as they are decoded anew."""
        try:
            if with_samples:
                return {**_SAMPLED_POINTS.decode(self.text)}
            return _POINTS.decode(self.text)
        except MALFORMED as error:
            raise unreadable(self._source, error) from None

    @cached_property
    def _decoded(self) -> dict[str, Metric]:
        try:
            return metrics_from(json.loads(bytes(self.text)))
        except MALFORMED as error:
            raise unreadable(self._source, error) from None

    def __getitem__(self, name: str) -> Metric:
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded)

    def __len__(self) -> int:
        return len(self._decoded)


def unreadable(source: str, error: Exception) -> InputError:
    """Return the error for a file on the data branch that is not a valid result."""
    return InputError(f"{not_a_result(source, error)} Remove it from the branch, or restore it.")
