"""Reads one result file, whose format is recognised by its content."""

import json
import math
import re
from pathlib import Path
from typing import Any

from benchkit.common import console
from benchkit.common.errors import InputError
from benchkit.common.text import read_text
from benchkit.history.stored import parse_run
from benchkit.readers import asv, detection, lines
from benchkit.readers.entries import CutShortError, Entry, Report
from benchkit.readers.measurements import NOT_FINITE
from benchkit.results.result import FORMAT, Result
from benchkit.results.units import meaning_of

_LOG_SUFFIXES = ("", ".txt", ".log", ".out", ".stdout", ".bench", ".xml", ".csv", ".md", ".ndjson")


class NoResultError(InputError):
    """A file is not a result of any known tool."""

    def __init__(self, path: Path) -> None:
        *tools, last = detection.TOOLS
        super().__init__(
            f"{path} is not a result of benchkit, tract, {', '.join(tools)} or {last}. "
            "Give what one of them wrote, or lines of `name value`."
        )


def is_named_as_result(path: Path) -> bool:
    """Return whether a file's name says that it is JSON, or that it holds metrics."""
    return path.suffix.lower() in (".json", ".jsonl", ".metrics") or path.stem == "metrics"


def read_file(path: Path) -> Result | Report:
    """Return benchkit's own result in a file, or else what another tool has reported there."""
    text = detection.plain(read_text(path))
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        return _harnesses(text, path) or _metric_lines(text, path, error)
    if isinstance(document, dict):
        if "metric" in document:
            return lines.read(json.dumps(document), is_log=False)
        if asv.matches(document):
            return asv.read(document, _asv_units(path))
        if form := detection.json_format_of(document):
            return form.read(document)
        if _is_benchkit_result(document):
            return _benchkit_result(document, path)
    if report := _harnesses(text, path):
        return report
    raise NoResultError(path)


def read_log(path: Path) -> Report:
    """Return the output of known tools in a file that may hold anything else, such as `out.txt`."""
    if path.suffix.lower() in _LOG_SUFFIXES:
        try:
            text = detection.plain(read_text(path))
        except InputError as error:
            if path.suffix:  # a file without one may well be a program
                console.warn(str(error))
        else:
            if report := _harnesses(text, path):
                return report
    raise NoResultError(path)


def _harnesses(text: str, path: Path) -> Report | None:
    """Return the results of the known tools in a text, or None if it has no such tool's output."""
    try:
        report = detection.read_harnesses(text)
    except CutShortError as error:
        raise _cut_short(path, error) from None
    if report and (logged := dict.fromkeys(e.name for e in report.entries if _is_logged(e))):
        console.notice(
            f"{path}: the lines of {', '.join(logged)[:200]!r} are not read, as they have no unit. "
            'To store one, print {"metric": "name", "value": 1.5, "better": "lower"}.'
        )
        report.entries = [each for each in report.entries if not _is_logged(each)]
    return report


def _is_logged(entry: Entry) -> bool:
    """Return whether a line amid a tool's output is probably a log's, as `rows 2000` is.

    Such a number often follows the count of iterations, and so differs between equal builds.
    """
    has_meaning = entry.unit or entry.better or meaning_of(entry.name).better
    return entry.is_line and not (has_meaning or entry.message.startswith("{"))


def _asv_units(path: Path) -> dict[str, str]:
    file = path.resolve().parent.parent / asv.DESCRIPTIONS
    return asv.units_in(read_text(file), str(file)) if file.is_file() else {}


def _metric_lines(text: str, path: Path, json_error: Exception) -> Report:
    """Return the metrics in a file that is not one JSON document, nor a known tool's output."""
    report = lines.read(text, is_log=False)
    first = text.lstrip().partition("\n")[0]
    is_json = path.suffix.lower() == ".json" or first.startswith(("{", "["))
    if path.suffix.lower() == ".jsonl" and '"metric"' not in first and _is_other_log(text):
        raise NoResultError(path)
    if is_json and not re.search(r'(?m)^\s*\{.*"metric"', text):
        raise _cut_short(path, CutShortError("JSON", json_error))
    unreadable = [_unreadable_line(count, line) for count, line in report.other_lines]
    if len(unreadable) > 1 and not report.entries and not is_named_as_result(path):
        raise NoResultError(path)
    report.entries += unreadable
    if not report.entries:
        raise InputError(f"{path} holds no metrics. Check the job that wrote it.")
    return report


def _cut_short(path: Path, error: CutShortError) -> InputError:
    return InputError(f"{path} is {error}. Was the job that wrote it cut short?")


def _unreadable_line(count: int, line: str) -> Entry:
    """Return the failed entry for a line of a metrics file that gives no value."""
    if re.fullmatch(r"[\w-]+(\.[\w-]+)+", line):  # a script prints this when its bench has failed
        return Entry(line, failure="it has no value.")
    reason = (
        "it is not a metric. Write `name value` or `name value unit`, with a decimal point, "
        'or {"metric": "name", "value": 1.5}.'
    )
    return Entry(f"line {count}", failure=reason, is_unreadable=True, message=line[:80])


def _is_benchkit_result(document: dict[str, Any]) -> bool:
    """Return whether JSON is a benchkit result of any version. Other JSON has `format` too."""
    return "format" in document and ("metrics" in document or isinstance(document["format"], int))


def _is_other_log(text: str) -> bool:
    """Return whether a text is valid JSON lines, none of which is a result or a metric."""
    try:
        entries = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError):
        return False
    return bool(entries) and not any(
        {"metric", "value"} <= each.keys()
        or _is_benchkit_result(each)
        or detection.json_format_of(each)
        for each in entries
        if isinstance(each, dict)
    )


def _benchkit_result(document: dict[str, Any], path: Path) -> Result:
    """Return a benchkit result. A metric whose value is not finite becomes a failure."""
    metrics, failed = document.get("metrics"), document.get("failed")
    if document["format"] == FORMAT and isinstance(metrics, dict) and isinstance(failed, list):
        for name, entry in list(metrics.items()):
            value = entry.get("value", 0) if isinstance(entry, dict) else 0
            if value is None or (isinstance(value, float) and not math.isfinite(value)):
                del metrics[name]
                failed.append({"name": name, "reason": NOT_FINITE})
    result = Result.from_json(json.dumps(document).encode(), str(path))
    try:
        # A result that the history cannot read must never be recorded, as it would stop every
        # comparison.
        parse_run(result.to_json(compact=True), str(path)).points()
    except (InputError, ValueError) as error:
        cause = str(error).removeprefix(f"{path} is not a benchkit result: ").split(". ")[0]
        raise InputError(f"{path} is not a benchkit result: {cause}. Correct that.") from None
    return result
