"""Turns samples into named metrics."""

import statistics
from collections.abc import Sequence
from typing import Any

from benchkit.build.bundle import BuiltBench
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample
from benchkit.result import Metric

SUITE_TIME = "bundle.bench_runtime"
COMPILE_TIME = "bundle.compile_time"
BINARY_SIZE = "binary_size.runner"


def _median(
    values: Sequence[float], unit: str, workload: str | None = None, **labels: Any
) -> Metric:
    return Metric(statistics.median(values), unit, "lower", tuple(values), workload, labels)


def spread(samples: Sequence[Sample]) -> float | None:
    """Half the range of the samples, or of one sample's middle batches, over the median."""
    values = [sample.seconds for sample in samples]
    if len(samples) == 1:
        if len(samples[0].batches) == 1:
            return None
        values = statistics.quantiles(samples[0].batches, n=4, method="inclusive")
    return (max(values) - min(values)) / 2 / statistics.median(values)


def bench_metrics(bench: BuiltBench, samples: Sequence[Sample]) -> dict[str, Metric]:
    labels: dict[str, Any] = {"flops": bench.flops, "kernels": samples[0].kernels}
    if picked := bench.kernels.get(samples[0].kernels):
        labels["kernel"] = picked[0]
    if bench.threads != 1:
        labels |= {"threads": samples[0].threads, "oversubscribed": not samples[0].spins}
    if (relative := spread(samples)) is not None:
        labels["spread"] = round(relative, 5)
    resident = [each.resident_bytes for each in samples if each.resident_bytes is not None]
    readings = {
        "evaltime": _median([each.seconds for each in samples], "s", bench.workload, **labels),
        "time_to_model_ready": _median(
            [each.ready_seconds for each in samples], "s", bench.workload
        ),
        "active_at_model_ready": _median(
            [each.arena_bytes for each in samples], "B", bench.workload
        ),
    }
    if resident:
        readings["rsz_at_model_ready"] = _median(resident, "B", bench.workload)
    return {bench.name.metric(reading): metric for reading, metric in readings.items()}


def suite_metrics(deployment: Deployment, seconds: float) -> dict[str, Metric]:
    # A runner holds only the kernels that its suite calls, so another mix is another series.
    units = "+".join(sorted({unit for bench in deployment.bundle.benches for unit in bench.units}))
    metrics = {
        BINARY_SIZE: _median([deployment.code_bytes], "B", units or None),
        SUITE_TIME: _median([seconds], "s"),
    }
    if deployment.compile_seconds is not None:
        took, cached = [deployment.compile_seconds], deployment.compile_cached
        metrics[COMPILE_TIME] = _median(took, "s", units or None, cached=cached)
    return metrics
