"""Reads pytest-benchmark's table, and what its `--benchmark-json` writes."""

import re
from typing import Any

from benchkit.common.git import FULL_HASH
from benchkit.readers.entries import (
    MALFORMED_ENTRY,
    Entry,
    JsonFormat,
    Report,
    TextFormat,
    moment_in,
    name_in,
    nameless,
)
from benchkit.results.readings import SECONDS

TOOL = "pytest-benchmark"
# A table's heading and its rows, each followed by a line of dashes.
_TABLE = re.compile(r"(?m)^Name \(time in (ns|us|ms|s)\) +(\S.*)\n-{20,} *\n((?:(?!-{20}).+\n?)*)")
_NOT_A_CELL = re.compile(r"(?<= )\((?:>?[0-9.]+|inf|[KM]ops/s)\)")  # a ratio, or the unit of OPS
_FAILED_TEST = re.compile(r"(?m)^FAILED \S+?::(.+?)(?: - .*)?$")


def read(document: dict[str, Any]) -> Report:
    """Return each test's median time, with the commit and the time of the run."""
    entries = [_entry(each, count) for count, each in enumerate(document["benchmarks"], start=1)]
    report = Report(TOOL, entries, started=moment_in(document.get("datetime")))
    revision = document.get("commit_info")
    if isinstance(revision, dict) and FULL_HASH.fullmatch(str(revision.get("id"))):
        report.commit, report.dirty = revision["id"], bool(revision.get("dirty"))
    return report


def _entry(benchmark: Any, count: int) -> Entry:
    if (name := name_in(benchmark, "fullname", "name")) is None:
        return nameless(f"entry {count}")
    entry, stats = Entry(name, unit="s"), benchmark.get("stats")
    # The raw rounds are not used as samples: there can be a million, and they share one process.
    if isinstance(stats, dict) and {"median", "mean"} & stats.keys():
        entry.add(stats["median" if "median" in stats else "mean"])
    else:
        entry.fail(MALFORMED_ENTRY, is_unreadable=True)
    return entry


def read_table(text: str) -> Report:
    """Return each test's median time, or its mean if the table has no median."""
    entries, failed = [], {Entry(name).key for name in _FAILED_TEST.findall(text)}
    for unit, heading, rows in _TABLE.findall(text):
        columns = _NOT_A_CELL.sub("", heading).split()
        for row in rows.splitlines():
            name, *cells = _NOT_A_CELL.sub("", row).rsplit(maxsplit=len(columns)) or ["row"]
            entries.append(entry := Entry(name.strip(), unit="s"))
            is_whole = len(cells) == len(columns) and all(each[0].isdigit() for each in cells)
            figures = dict(zip(columns, cells, strict=True)) if is_whole else {}
            if entry.key in failed:
                entry.fail("its test has failed.")
            elif time := figures.get("Median") or figures.get("Mean"):
                entry.add(time.replace(",", ""), SECONDS[unit])  # commas mark thousands
            else:
                entry.fail("its row has no median and no mean. Give --benchmark-json.")
    return Report(TOOL, entries)


def _matches(document: dict[str, Any]) -> bool:
    if not isinstance(listed := document.get("benchmarks"), list):
        return False
    return "machine_info" in document or any(isinstance(e, dict) and "stats" in e for e in listed)


FORMATS = (
    JsonFormat(TOOL, r'"(?:machine_info|benchmarks)"\s*:', _matches, read),
    TextFormat(_TABLE, read_table, lambda text: _TABLE.sub("", text)),
)
