"""Tells the formats apart by content, and calls the reader of each."""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchkit.readers import catch2, google_benchmark, hyperfine, lines, pytest_benchmark
from benchkit.readers.entries import Report

_START = re.compile(
    r'(?m)^[ \t]*(?=\{\s*"(?:context|benchmarks|machine_info)"\s*:'
    r'|\{\s*"results"\s*:\s*\[\s*\{\s*"command")'
)
# Older versions of Google Benchmark write these bare, and not as JSON has them.
_BARE_NAN = re.compile(r'(?<=": )-?(nan|inf)(?=\s*[,}])')
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class CutShortError(ValueError):
    """A tool's JSON starts in the text, and is not valid."""


def plain(text: str) -> str:
    """Return a program's output without colours, and with Unix line ends."""
    return re.sub(r"\r\n?", "\n", _COLOUR.sub("", text.removeprefix("\ufeff")))


def read_any(text: str, *, is_log: bool) -> Report:
    """Return the results in a text of any known format. `is_log` is as for `lines.read`."""
    report, rest = _read_json(text), catch2.without_titles(text)
    if report and report.tool == google_benchmark.TOOL:
        return report
    if not report and google_benchmark.HEADING.search(text):
        report = google_benchmark.read_table(text)
    elif not report and catch2.HEADING.search(text):
        report = catch2.read(text)
    if not report:
        return lines.read(rest, is_log=is_log)
    # The code that a tool runs may print metrics of its own.
    return replace(report, entries=report.entries + lines.read(rest, is_log=True).entries)


def _read_json(text: str) -> Report | None:
    """Return the results in the tools' JSON documents that a text holds, or None if it has none.

    Other output may surround them, as when a script runs several programs.
    """
    reports = [reader(each) for each in _documents(text) if (reader := reader_for(each))]
    if not reports:
        return None
    entries = list(reports[0].entries)
    for before, report in itertools.pairwise(reports):
        # hyperfine writes all of its results again after each command.
        is_rewritten = report.tool == hyperfine.TOOL and report.entries[:-1] == before.entries
        entries += report.entries[-1:] if is_rewritten else report.entries
    return replace(reports[0], entries=entries)


def reader_for(document: object) -> Callable[[dict[str, Any]], Report] | None:
    """Return the reader of a parsed JSON document, or None if no known tool wrote it."""
    if not isinstance(document, dict):
        return None
    if isinstance(listed := document.get("benchmarks"), list):
        has_stats = any(isinstance(each, dict) and "stats" in each for each in listed)
        is_pytest = has_stats or "machine_info" in document
        return pytest_benchmark.read if is_pytest else google_benchmark.read
    listed = document.get("results")
    if isinstance(listed, list) and any(isinstance(e, dict) and "command" in e for e in listed):
        return hyperfine.read
    return None


def _documents(text: str) -> list[Any]:
    text = _BARE_NAN.sub("NaN", text)
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        documents, end = [], 0
    while start := _START.search(text, end):
        try:
            document, end = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError) as fault:
            raise CutShortError(str(fault)) from None
        documents.append(document)
    return documents
