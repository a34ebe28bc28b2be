"""Reads what Criterion, the Rust library, prints, and the files that it keeps for a benchmark."""

import json
import re

from benchkit.readers.entries import (
    CUT_SHORT,
    MALFORMED_ENTRY,
    Entry,
    Report,
    TextFormat,
    name_in,
    nameless,
)
from benchkit.results.readings import SECONDS
from benchkit.results.result import MALFORMED

TOOL = "Criterion"
_SECONDS = SECONDS | {"ps": 1e-12}
# The estimate stands between its bounds. A change is printed alike, but in percent.
_FIGURE = r"([0-9.]+) ([^\s\]]+)"
_HEADING = re.compile(rf"time: +\[{_FIGURE} {_FIGURE} {_FIGURE}\]")
_STARTED = re.compile(r"(?m)^Benchmarking (.+): Warming up for ")
_OWN_LINE = re.compile(r"(?m)^(?:Benchmarking .*|.*(?=\n +time: +\[))")


def read(text: str) -> Report:
    """Return each benchmark's estimated time for one iteration."""
    entries, previous = [], ""
    for count, line in enumerate(text.split("\n"), start=1):
        if found := _HEADING.search(line):
            # A long name has a line of its own.
            if name := line[: found.start()].strip() or previous.strip():
                # A custom measurement, such as cycles, has a unit of its own.
                unit = "s" if found[4] in _SECONDS else found[4]
                low, middle, high = (_SECONDS.get(each, 1) for each in found.group(2, 4, 6))
                entries.append(entry := Entry(name, unit=unit, better="lower"))
                entry.add(found[3], middle)
                entry.set_best_from_interval(found[1], found[5], (low, high))
            else:
                entries.append(nameless(f"line {count}"))
        previous = line
    started = _STARTED.findall(text)
    # A panic ends the whole program, so only the last benchmark can lack its result.
    if started and not any(each.name.endswith(started[-1].strip()) for each in entries):
        entries.append(Entry(started[-1], unit="s", failure=CUT_SHORT))
    return Report(TOOL, entries)


def read_saved(benchmark: str, estimates: str, folder: str) -> Entry:
    """Return the entry for the texts of a `benchmark.json` and an `estimates.json`.

    The value is the one that Criterion prints: the slope if there is one, and else the mean.
    `folder` names the entry if its name cannot be read.
    """
    entry = Entry(folder, unit="ns")
    try:
        entry.name = name_in(json.loads(benchmark), "title", "full_id") or folder
        # Old versions start these keys with a capital.
        found = {key.lower(): each for key, each in json.loads(estimates).items()}
        estimate = found.get("slope") or found["mean"]
        entry.add(estimate["point_estimate"])
        ends = estimate.get("confidence_interval") or {}
        entry.set_best_from_interval(ends.get("lower_bound"), ends.get("upper_bound"))
    except MALFORMED:
        entry.fail(MALFORMED_ENTRY, is_unreadable=True)
    return entry


def depth_of(benchmark: str) -> int:
    """Return how many folders deep the benchmark of a `benchmark.json` lies in Criterion's."""
    try:
        return str(json.loads(benchmark)["directory_name"]).count("/") + 1
    except MALFORMED:
        return 1


FORMATS = (TextFormat(_HEADING, read, lambda text: _OWN_LINE.sub("", text)),)
