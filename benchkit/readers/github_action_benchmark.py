"""Reads one run in the history of github-action-benchmark.

The action changes the names and units that a tool gave. They are changed back here, so that the
tool's own output continues the imported series.
"""

import re
from collections import Counter
from typing import Any

from benchkit.common.git import FULL_HASH
from benchkit.readers import go, google_benchmark
from benchkit.readers.entries import Entry, Report, moment_of_milliseconds, name_in, nameless
from benchkit.results.units import HIGHER, LOWER

TOOL = "github-action-benchmark"
_STATED_DIRECTIONS = {"customBiggerIsBetter": HIGHER, "customSmallerIsBetter": LOWER}
_LONGEST_UNIT = 40
_GO_NAME = re.compile(r"(\S+)(?: \((\S+)\))?(?: - (\S+))?")  # the name, the package and a unit
Bench = dict[str, Any]


def read(run: dict[str, Any]) -> Report:
    """Return a run's values, with its commit and its time."""
    report, tool = Report(TOOL, started=moment_of_milliseconds(run.get("date"))), run.get("tool")
    if FULL_HASH.fullmatch(commit := name_in(run.get("commit"), "id") or ""):
        report.commit = commit
    benches = []
    for count, bench in enumerate(run["benches"], start=1):
        if name_in(bench, "name"):
            benches.append(bench)
        else:
            report.entries.append(nameless(f"entry {count}"))
    if tool == "go":
        report.entries += _go_entries(benches)
    elif tool == "googlecpp":
        report.entries += _google_entries(benches)
    else:
        report.entries += (_entry(each, str(tool)) for each in benches)
    return report


def is_pull_request(run: dict[str, Any]) -> bool:
    """Return whether a run was made for a pull request, as the address of its commit shows."""
    return bool(re.search(r"/pull/[0-9]+/commits/", name_in(run.get("commit"), "url") or ""))


def _entry(bench: Bench, tool: str) -> Entry:
    unit = (name_in(bench, "unit") or "")[:_LONGEST_UNIT]
    entry = Entry(bench["name"], unit=unit, better=_STATED_DIRECTIONS.get(tool))
    entry.add(bench.get("value"))
    if tool == "pytest" and unit == "iter/sec" and all(entry.values):
        entry.values, entry.unit = [1 / each for each in entry.values], "s"
    elif tool == "jmh" and unit.startswith("ops/"):
        entry.better = HIGHER
    return entry


def _google_entries(benches: list[Bench]) -> list[Entry]:
    rows = [
        {
            "name": each["name"],
            "real_time": each.get("value"),
            "time_unit": str(each.get("unit")).removesuffix("/iter"),
        }
        for each in benches
        if not each["name"].endswith(("_BigO", "_RMS"))  # these rows are fits, and not times
    ]
    return google_benchmark.entries_without_indices(rows)


def _go_entries(benches: list[Bench]) -> list[Entry]:
    """Return Go's entries.

    The action stores a line with its first value, and with the rest of the line as the unit. Later
    versions also store each column, as `NAME - UNIT`.
    """
    found, others = go.Benchmarks(), []
    whole_lines = {each["name"] for each in benches}
    blocks, previous = Counter[str](), None
    for bench in benches:
        if not (parts := _GO_NAME.fullmatch(bench["name"])):
            others.append(_entry(bench, "go"))
            continue
        if parts[3] and bench["name"].removesuffix(f" - {parts[3]}") in whole_lines:
            continue
        procs = re.search(r"([0-9]+) procs", str(bench.get("extra")))
        name = f"{parts[1]}-{procs[1]}" if procs else parts[1]
        # Earlier versions omit the package. `-count` repeats a name at once, so a name that comes
        # again later is another package's.
        blocks[name] += name != previous
        previous, words = name, [bench.get("value"), *str(bench.get("unit", "")).split()]
        columns = [(value, str(unit)) for value, unit in zip(words[::2], words[1::2], strict=False)]
        found.add(parts[2] or str(blocks[name]), name, columns or [(None, "ns/op")])
    return found.finished() + others
