"""Reads what hyperfine prints, and what its `--export-json` writes."""

import re
from typing import Any

from benchkit.readers.entries import (
    CUT_SHORT,
    MALFORMED_ENTRY,
    Entry,
    JsonFormat,
    Report,
    TextFormat,
    name_in,
    nameless,
)
from benchkit.results.readings import SECONDS

TOOL = "hyperfine"
_TIME = rf"([0-9.]+) ({'|'.join(SECONDS)})\b"
_MEAN = re.compile(rf"(?m)^ +Time \((?:mean|abs) .{{1,8}}\): +{_TIME}")
_RANGE = re.compile(rf"(?m)^ +Range \(min .{{1,8}}\): +{_TIME} \S+ +{_TIME}")
_COMMAND = re.compile(r"(?m)^Benchmark #?[0-9]+: (\S.*)")
_FAILED = "the command failed in some runs."


def read(document: dict[str, Any]) -> Report:
    """Return each command's wall times, one for each run."""
    results = enumerate(document["results"], start=1)
    return Report(TOOL, [_entry(result, count) for count, result in results])


def _entry(result: Any, count: int) -> Entry:
    if (name := name_in(result, "command")) is None:
        return nameless(f"entry {count}")
    entry = Entry(name, unit="s", is_command_line=True)
    if isinstance(parameters := result.get("parameters"), dict):
        entry.tag = " ".join(f"{key}={value}" for key, value in sorted(parameters.items()))
    statuses = result.get("exit_codes") or []
    times = result.get("times") or [result[key] for key in ("median", "mean") if key in result][:1]
    if not (isinstance(statuses, list) and isinstance(times, list) and times):
        entry.fail(MALFORMED_ENTRY, is_unreadable=True)
    elif any(status != 0 for status in statuses):
        entry.fail(_FAILED)
    else:
        for each in times:
            entry.add(each)
    return entry


def read_printed(text: str) -> Report:
    """Return each command's mean wall time, which has fewer digits than the JSON."""
    _, *parts = _COMMAND.split(text)
    entries = []
    for name, lines in zip(parts[::2], parts[1::2], strict=True):
        entries.append(entry := Entry(name.strip(), unit="s", is_command_line=True))
        if "non-zero exit code" in lines:
            entry.fail(_FAILED)
        if not (mean := _MEAN.search(lines)):
            entry.fail(CUT_SHORT)
            continue
        entry.add(mean[1], SECONDS[mean[2]])
        if 0 in entry.values:
            entry.fail("its time is rounded to 0. Give --export-json.")
        if ends := _RANGE.search(lines):
            entry.set_best_from_interval(ends[1], ends[3], (SECONDS[ends[2]], SECONDS[ends[4]]))
    return Report(TOOL, entries)


def _matches(document: dict[str, Any]) -> bool:
    listed = document.get("results")
    return isinstance(listed, list) and any(isinstance(e, dict) and "command" in e for e in listed)


_START = r'"results"\s*:\s*\[\s*\{\s*"command"'
# hyperfine writes all of its results again after each command.
FORMATS = (
    JsonFormat(TOOL, _START, _matches, read, repeats_entries=True),
    TextFormat(_MEAN, read_printed, lambda text: _COMMAND.sub("", text)),
)
