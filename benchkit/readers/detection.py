"""The table of readers, and the choice of a reader by the content of a file or an output."""

import importlib
import itertools
import json
import re
from dataclasses import replace
from typing import Any

from benchkit.common.program_output import without_colour
from benchkit.readers import lines
from benchkit.readers.entries import CutShortError, JsonFormat, Report, TextFormat

# The modules of this folder that read a tool's format. Each lists its formats in `FORMATS`.
# A JSON document is read by the first format that matches, so a new module belongs at the top.
_MODULES = (
    "pytest_benchmark",
    "google_benchmark",
    "hyperfine",
    "asv",
    "catch2",
    "go",
    "libtest",
    "criterion",
    "llama_bench",
    "onnxruntime_perf_test",
    "trtexec",
)
_READERS = [importlib.import_module(f"{__package__}.{name}") for name in _MODULES]
TOOLS = sorted((each.TOOL for each in _READERS), key=str.lower)
_FORMATS = [each for reader in _READERS for each in reader.FORMATS]
_JSON_FORMATS = [each for each in _FORMATS if isinstance(each, JsonFormat)]
_TEXT_FORMATS = [each for each in _FORMATS if isinstance(each, TextFormat)]
_JSON_START = re.compile(rf"(?m)^[ \t]*(?=\{{\s*(?:{'|'.join(e.start for e in _JSON_FORMATS)}))")
# Older versions of Google Benchmark write `nan` and `inf` without quotes, which is not valid JSON.
_BARE_NAN = re.compile(r'(?<=": )-?(nan|inf)(?=\s*[,}])')


def plain(text: str) -> str:
    """Return a program's output without colours, and with Unix line ends."""
    return re.sub(r"\r\n?", "\n", without_colour(text.removeprefix("\ufeff")))


def read_any(text: str, *, is_log: bool) -> Report:
    """Return the results in a text of any known format. See `lines.read` for `is_log`."""
    return read_harnesses(text) or lines.read(text, is_log=is_log)


def read_harnesses(text: str) -> Report | None:
    """Return the results of every known tool in a text, or None if it has no such tool's output."""
    text = text.replace("\xa0", " ")  # a log that was copied from a web page has no-break spaces
    found = [(form, each) for each in _documents(text) if (form := json_format_of(each))]
    reports, rest = [_read_documents(found)] if found else [], text
    for printed in (each for each in _TEXT_FORMATS if each.heading.search(text)):
        rest, report = printed.without_own_lines(rest), printed.read(text)
        # A tool may print the same results in two formats, of which the first has more digits.
        same_tool = (each for each in reports if each.tool == report.tool)
        known = {entry.key for each in same_tool for entry in each.entries}
        new = [each for each in report.entries if each.key not in known]
        reports.append(replace(report, entries=new))
    if not reports:
        return None
    # The code that a tool runs may print metrics of its own.
    if not found or found[0][0].allows_metric_lines:
        reports.append(lines.read(rest, is_log=True))
    return replace(reports[0], entries=[entry for each in reports for entry in each.entries])


def json_format_of(document: object) -> JsonFormat | None:
    """Return the format of a parsed JSON document, or None if no known tool wrote it."""
    if not isinstance(document, dict):
        return None
    return next((each for each in _JSON_FORMATS if each.matches(document)), None)


def _read_documents(found: list[tuple[JsonFormat, Any]]) -> Report:
    """Return one report with the entries of all these documents."""
    reports = [form.read(document) for form, document in found]
    entries = list(reports[0].entries)
    for (form, _), (before, report) in zip(found[1:], itertools.pairwise(reports), strict=True):
        is_repeated = form.repeats_entries and report.entries[:-1] == before.entries
        entries += report.entries[-1:] if is_repeated else report.entries
    return replace(reports[0], entries=entries)


def _documents(text: str) -> list[Any]:
    """Return the JSON documents in a text. Other output may surround those of the known tools."""
    text = _BARE_NAN.sub("NaN", text)
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        documents, end = [], 0
    while start := _JSON_START.search(text, end):
        try:
            document, end = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError) as error:
            raise CutShortError("JSON", error) from None
        documents.append(document)
    return documents
