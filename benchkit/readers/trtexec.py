"""Reads the log of TensorRT's `trtexec`, and the file of its `--exportTimes`."""

import re
from contextlib import suppress
from statistics import median

from benchkit.readers.entries import CutShortError, Entry, Report, TextFormat, model_name
from benchkit.readers.percentiles import with_percentiles
from benchkit.results.latencies import percentile

TOOL = "trtexec"
# A run that only builds an engine is no harness, so that its own time is judged.
_HEADING = re.compile(
    r"(?m)\[I\] (?:=== Performance summary ===|Host Latency *$)|^&&&& FAILED TensorRT\.trtexec"
    r"|^&&&& RUNNING TensorRT\.trtexec(?!.* --(?:skipInference|buildOnly))"
)
_RUN = re.compile(r"(?m)^(?=&&&& RUNNING TensorRT\.trtexec)")
_MODELS = [re.compile(rf"--{key}=(\S+)") for key in ("loadEngine", "onnx", "uff", "deploy")]
_TIMES_HEADING = re.compile(r'\{\s*"startEnqMs"\s*:')
# TensorRT 8 and later print each quantity on one line. TensorRT 7 prints a line for each statistic.
_MEDIAN = r"\[I\] (?:{}: min = .*?median = |{} *\n(?:.*\n){{3}}.*median: )(\S+) ms"
_PERCENTILES = r"(.*(?:\n.*percentile: .*)?)"
_TIMES = {
    "latency": _MEDIAN.format("Latency", "Host Latency") + _PERCENTILES,
    "gpu_compute_time": _MEDIAN.format("GPU Compute Time", "GPU Compute") + _PERCENTILES,
}
_PERCENT = r"([0-9]{1,3}(?:\.[0-9]{1,6})?)%"
_PERCENTILE = re.compile(rf"percentile\({_PERCENT}\) = (\S+) ms")
_OLD_PERCENTILE = re.compile(rf"percentile: (\S+) ms at {_PERCENT}")
# TensorRT 7 prints a rate of 0 for a model with an explicit batch size.
_THROUGHPUT = re.compile(r"\[I\] [Tt]hroughput: (?!0 )(\S+) qps")
_QUERIES = re.compile(r"Timing trace has ([1-9][0-9]{0,17}) queries")
_WALL_TIME = re.compile(r"Total Host Walltime: (\S+) s")
_OLD_TOTAL = re.compile(r"mean: (\S+) ms *\n.*\n.*\n.*total compute time: (\S+) s")
_DEFAULT_PERCENTS = (90.0, 95.0, 99.0)  # those that TensorRT 10 prints
_NO_SUMMARY = (
    "its log has no performance summary. Let the run finish, and give --separateProfileRun "
    "with --dumpProfile or --exportProfile."
)


def read(text: str) -> Report:
    """Return the latency, the time on the GPU and the rate of each run."""
    runs = filter(_HEADING.search, _RUN.split(text))
    return Report(TOOL, [entry for run in runs for entry in _entries(run)])


def _entries(run: str) -> list[Entry]:
    commands = "\n".join(re.findall(r"(?m)^&&&& .*", run))
    file = next(filter(None, (each.search(commands) for each in _MODELS)), None)
    model, entries = model_name(file[1]) if file else TOOL, []
    if "&&&& FAILED" in commands:
        return [Entry("latency", unit="ms", model=model, failure="it reported an error.")]
    for name, pattern in _TIMES.items():
        for value, rest in re.findall(pattern, run):
            (entry := Entry(name, unit="ms", model=model)).add(value)
            times = {float(percent): time for percent, time in _PERCENTILE.findall(rest)}
            times |= {float(percent): time for time, percent in _OLD_PERCENTILE.findall(rest)}
            entries += with_percentiles(entry, times, _evaluations(run, commands))
    for value in _THROUGHPUT.findall(run):
        entries.append(entry := Entry("throughput", unit="qps", model=model))
        entry.add(value)
    return entries or [Entry("latency", unit="ms", model=model, failure=_NO_SUMMARY)]


def _evaluations(run: str, commands: str) -> int | None:
    """Return how many inferences a run has timed. Its log counts each input of a `--batch`."""
    found = re.search(r"--batch=([1-9][0-9]{0,8})", commands)
    batch = int(found[1]) if found else 1
    if queries := _QUERIES.search(run):
        return int(queries[1]) // batch
    with suppress(ValueError, OverflowError, ZeroDivisionError):  # a summary implies the count
        if (rate := _THROUGHPUT.search(run)) and (seconds := _WALL_TIME.search(run)):
            return round(float(rate[1]) * float(seconds[1]) / batch)
        if totals := _OLD_TOTAL.search(run):
            return round(1000 * float(totals[2]) / float(totals[1]))
    return None


def read_times(text: str) -> Report:
    """Return the same times as `read`, from the list of every inference's times."""
    if not re.search(r"\}\s*\]", text):
        raise CutShortError("JSON", "its list does not end")
    entries = list[Entry]()
    for name, key in (("latency", "latencyMs"), ("gpu_compute_time", "computeMs")):
        entry = Entry(name, unit="ms", model=TOOL)
        for value in re.findall(rf'"{key}"\s*:\s*([^\s,}}]+)', text) or [None]:
            entry.add(value)
        # The inferences are not used as samples: there are thousands, and they share one process.
        times, entry.values = entry.values, [median(entry.values)] if entry.values else []
        tail = {each: percentile(times, each / 100) for each in _DEFAULT_PERCENTS if times}
        entries += with_percentiles(entry, tail, len(times))
    return Report(TOOL, entries)


FORMATS = (TextFormat(_HEADING, read), TextFormat(_TIMES_HEADING, read_times))
