"""Reads what the pictures below a chart show: latencies, a sustained run's trace, and power."""

from collections.abc import Iterable
from typing import Any

from benchkit.analysis.timeline import Series, Stamp
from benchkit.report.site.onsets import Onset
from benchkit.report.site.stored_runs import StoredRuns
from benchkit.results import latencies, long_runs
from benchkit.results.latencies import Histogram

# Details are large. The site has those of this many last runs, and of the two runs of each change.
LAST_RUNS = 14


def details_of(series: Series, onsets: Iterable[Onset], runs: StoredRuns) -> list[dict[str, Any]]:
    """Return the details of some of a series' runs, each with the index of its value."""
    last = series.stamps[-1]
    if series.emulated or last.is_imported or not _details_at(last, series.metric, runs):
        return []
    days = {each.day for each in series.stamps[-LAST_RUNS:]}.union(*(each.key for each in onsets))
    return [
        {"index": index, **found}
        for index, stamp in enumerate(series.stamps)
        if stamp.day in days and (found := _details_at(stamp, series.metric, runs))
    ]


def _details_at(stamp: Stamp, metric: str, runs: StoredRuns) -> dict[str, object]:
    labels = runs.metric(stamp.run_id, metric).labels
    at_end = long_runs.traced_by(metric)
    traced = labels if at_end == metric else runs.metric(stamp.run_id, at_end).labels
    sustained = long_runs.sustained_in(traced.get(long_runs.SUSTAINED))
    has_trace = sustained and sustained.trace.seconds and sustained.trace.value
    found = {
        "latencies": _latencies(stamp, metric, runs),
        "sustained": has_trace and sustained,
        "power": long_runs.power_in(labels),
    }
    return {name: each for name, each in found.items() if each}


def _latencies(stamp: Stamp, metric: str, runs: StoredRuns) -> dict[str, object] | None:
    if not latencies.paced_reading(metric):
        return None
    p50, p99, worst = (
        runs.metric(stamp.run_id, latencies.with_reading(metric, reading))
        for reading in (latencies.P50, latencies.P99, latencies.WORST)
    )
    if (histogram := Histogram.from_label(worst.labels.get("histogram"))) is None:
        return None
    period = worst.labels.get("period")
    return {
        "bins": [(float(f"{a:.4g}"), float(f"{b:.4g}"), n) for a, b, n in histogram.bins()],
        "period": period if isinstance(period, int | float) else None,
        "p50": p50.value,
        "p99": p99.value,
    }
