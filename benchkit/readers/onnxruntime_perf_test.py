"""Reads the summary that ONNX Runtime's `onnxruntime_perf_test` prints."""

import re

from benchkit.readers.entries import CUT_SHORT, Entry, Report, TextFormat
from benchkit.readers.percentiles import with_percentiles

TOOL = "onnxruntime_perf_test"
_FIRST = "Session creation time cost"
_MEAN = "Average inference time cost(?: total)?"
_HEADING = re.compile(rf"(?m)^[ \t]*(?:{_MEAN}|P999 Latency):")
_OWN_LINE = re.compile(r"(?m)^[ \t]*(?:Runs|Number of inferences per second):.*")
_EVALUATIONS = re.compile(r"(?m)^[ \t]*(?:Total inference requests|Runs): *([0-9]{1,18})\b")
_PERCENTILE = re.compile(r"(?m)^[ \t]*P([0-9]{2})([0-9]{0,3}) Latency: *(\S+)")  # P999 is 99.9
# Each reading's unit if the line has none, and the lines that can give it, the preferred one first.
_READINGS = {
    "latency": ("s", "P50 Latency", _MEAN),
    "throughput": ("qps", "Number of inferences per second"),
    "time_to_model_ready": ("s", _FIRST),
    "peak_memory": ("B", "Peak working set size"),
}


def read(text: str) -> Report:
    """Return the times of one inference, the rate, the load time and the memory of each run."""
    before, *runs = re.split(rf"(?m)^(?=[ \t]*{_FIRST}:)", text)
    runs = [before, *runs] if _HEADING.search(before) else runs
    return Report(TOOL, [entry for run in runs for entry in _entries(run)])


def _entries(run: str) -> list[Entry]:
    entries = []
    for name, (unit, *labels) in _READINGS.items():
        lines = (re.search(rf"(?m)^[ \t]*{each}: *(\S+)(?: (ms|s)\b)?", run) for each in labels)
        if found := next(filter(None, lines), None):
            entries.append(entry := Entry(name, unit=found[2] or unit, model=TOOL))
            entry.add(found[1])
        elif name == "latency":
            entries.append(Entry(name, unit=unit, model=TOOL, failure=CUT_SHORT))
    times = {float(f"{whole}.{rest}"): time for whole, rest, time in _PERCENTILE.findall(run)}
    if 50 in times:  # otherwise the latency is the mean, in another unit
        count = _EVALUATIONS.search(run)
        entries[:1] = with_percentiles(entries[0], times, int(count[1]) if count else None)
    return entries


FORMATS = (TextFormat(_HEADING, read, lambda text: _OWN_LINE.sub("", text)),)
