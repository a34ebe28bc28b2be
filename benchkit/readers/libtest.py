"""Reads what Rust's own harness, libtest, prints for `cargo bench`, as text or as JSON lines.

Criterion prints the same text with `--output-format bencher`.
"""

import json
import re
from contextlib import suppress

from benchkit.readers.entries import (
    CUT_SHORT,
    CutShortError,
    Entry,
    Report,
    TextFormat,
    name_in,
)
from benchkit.results.readings import number

TOOL = "libtest"
# Rust writes commas between thousands in every locale.
_NUMBER = r"[0-9][0-9,]*(?:\.[0-9]+)?"
_TIME = re.compile(rf"bench: +({_NUMBER}) (\S+)/iter \(\+/- +({_NUMBER})?")
# With `-q`, a letter for each earlier test stands before the line.
_START = re.compile(r"[.iF]*test (\S.{0,2000}?) \.\.\.(?: |$)")
_JSON_HEADING = re.compile(r'(?m)^\{ ?"type": ?"bench"')
_EVENT = re.compile(r'(?m)^\{ ?"type": ?"(?:bench|test)".*')


def read(text: str) -> Report:
    """Return each benchmark's time for one iteration."""
    entries: list[Entry] = []
    running = None  # with --nocapture, a benchmark's own output follows its name
    for line in map(str.strip, text.split("\n")):
        if start := _START.match(line):
            running, line = Entry(start[1].strip()), line[start.end() :]
        if running is None:
            continue
        if time := _TIME.search(line):
            running.unit = f"{time[2]}/iter"
            running.add(time[1].replace(",", ""))
            _set_range(running, time[3] and time[3].replace(",", ""))
        elif line == "FAILED":
            running.fail("it reported an error.")
        else:
            running = None if re.match(r"(ok|ignored)\b|test result: ", line) else running
            continue
        entries.append(running)
        running = None
    if running:
        running.fail(CUT_SHORT)
        entries.append(running)
    if "test result: FAILED" in text and not any(each.failure for each in entries):
        entries.append(Entry(TOOL, failure="a test or a benchmark has failed."))  # `-q` names none
    return Report(TOOL, entries)


def read_events(text: str) -> Report:
    """Return the times in the output of `--format json`."""
    entries = []
    for count, line in enumerate(_EVENT.findall(text), start=1):
        try:
            event = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise CutShortError("JSON", error) from None
        entry = Entry(name_in(event, "name") or f"entry {count}", unit="ns")
        if event["type"] == "bench":
            entry.add(event.get("median"))
            _set_range(entry, event.get("deviation"))
        elif event.get("event") == "failed":
            entry.fail("it reported an error.")
        else:
            continue
        entries.append(entry)
    return Report(TOOL, entries)


def _set_range(entry: Entry, size: object) -> None:
    """Take note of the figure after `+/-`, which is the whole range of the samples."""
    with suppress(ValueError, OverflowError):
        entry.set_best_median(number(size) / 2)


def _without_own_lines(text: str) -> str:
    return re.sub(r"(?m)^(?:[.iF]*test .* \.\.\.|.*bench: +[0-9]).*", "", text)


FORMATS = (TextFormat(_JSON_HEADING, read_events), TextFormat(_TIME, read, _without_own_lines))
