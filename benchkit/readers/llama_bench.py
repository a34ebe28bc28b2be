"""Reads what llama.cpp's `llama-bench` prints: JSON, JSON lines, CSV, SQL or its Markdown table."""

import csv
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from benchkit.readers.entries import (
    CUT_SHORT,
    CutShortError,
    Entry,
    Report,
    TextFormat,
    model_name,
    moment_in,
    name_in,
    nameless,
)
from benchkit.results.readings import number
from benchkit.results.token_readings import depth_suffix

TOOL = "llama-bench"
# An object that is cut short has only its first keys, and does not end.
_OBJECT = re.compile(
    r'\{(?=\s*"build_commit"\s*:\s*"\w*",\s*"build_number"[^{}]*+(?!\}))'
    r'|\{(?=[^{}]*"avg_ts"\s*:)(?=[^{}]*"n_prompt"\s*:)'
)
_CSV_HEADING = re.compile(r'(?m)^"?build_commit"?,.*,"?avg_ts\b.*')
_TABLE_HEADING = re.compile(r"(?m)^\| model +\|.*\| +test \| +t/s \|")
_SQL_ROW = re.compile(r"(?m)^INSERT INTO \w+ \((build_commit, [\w, ]*avg_ts[\w, ]*)\) VALUES (.*)")
_ERROR = re.compile(r"(?m)^(?:main|llama_bench): error: .*")
_DEFAULT_REPETITIONS = 5  # only JSON says how many there were
_TEST = re.compile(r"(?:pp ?([0-9]+))?\+?(?:tg ?([0-9]+))?(?: @ d([0-9]+))?")
# Every other key is a setting, such as `n_threads`.
_NO_SETTING = re.compile(
    r"(?:build|model|avg|stddev|samples)_.*|test_time|n_prompt|n_gen|n_depth|size|params"
)


def read_json(text: str) -> Report:
    """Return the rates in JSON or JSON lines, between whose objects there may be other output."""
    rows, end = [], 0
    while start := _OBJECT.search(text, end):
        try:
            row, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise CutShortError("JSON", error) from None
        rows.append(row)
    report = _report(rows, text)
    # llama-bench leaves its list open when it stops, as it does at a model that it cannot load.
    is_open = len(re.findall(r"(?m)^\[ *$", text)) > len(re.findall(r"(?m)^\]", text))
    if is_open and not _ERROR.search(text):
        report.entries.append(Entry(TOOL, failure=CUT_SHORT))
    return report


def read_csv(text: str) -> Report:
    """Return the rates in the output of `-o csv`."""
    rows, keys = [], list[str]()
    for line in map(str.strip, text.split("\n")):
        if _CSV_HEADING.match(line):
            keys = line.replace('"', "").split(",")
        # A spreadsheet that saves the file again leaves most of the quotes out.
        elif keys and (line.startswith('"') or line.count(",") >= len(keys) - 1):
            try:
                rows.append(dict(zip(keys, next(csv.reader([line])), strict=True)))
            except (ValueError, csv.Error):
                rows.append({})
    return _report(rows, text)


def read_sql(text: str) -> Report:
    """Return the rates in the output of `-o sql`, which does not escape quotes."""
    rows = []
    for names, values in _SQL_ROW.findall(text):
        keys, cells = names.split(", "), values.strip()[2:-3].split("', '")
        is_whole = len(keys) == len(cells) and values.strip().endswith("');")
        rows.append(dict(zip(keys, cells, strict=True)) if is_whole else {})
    return _report(rows, text)


def read_table(text: str) -> Report:
    """Return the rates in the Markdown table, which names a model by its type and not its file."""
    rows, keys = list[dict[str, Any]](), list[str]()
    for line in text.split("\n"):
        cells = [each.strip() for each in line.strip().strip("|").split("|")]
        if _TABLE_HEADING.match(line):
            keys = cells
        elif keys and line.startswith("| ") and not line.startswith("| --"):
            row = dict(zip(keys, cells, strict=False))
            if len(cells) != len(keys) or not (test := _TEST.fullmatch(row.pop("test"))):
                rows.append({})
                continue
            row |= dict(zip(("n_prompt", "n_gen", "n_depth"), test.groups("0"), strict=True))
            rate, _, deviation = row.pop("t/s").partition(" ")
            row["model_type"], row["avg_ts"] = row.pop("model"), rate
            row["stddev_ts"] = deviation.rpartition(" ")[2]
            rows.append(row)
    return _report(rows, text)


def _report(rows: Sequence[Mapping[str, Any]], text: str) -> Report:
    """Return each test's rates. The settings that differ between the tests tell them apart."""
    values: dict[str, set[str]] = {}
    for key, value in (each for row in rows for each in row.items()):
        values.setdefault(key, set()).add(str(value))
    varied = sorted(k for k, each in values.items() if len(each) > 1 and not _NO_SETTING.match(k))
    entries = [_entry(row, varied, count) for count, row in enumerate(rows, start=1)]
    if error := _ERROR.search(text):
        entries.append(entry := Entry(TOOL))
        entry.fail("it reported an error.", error[0])
    return Report(TOOL, entries, started=moment_in(rows[0].get("test_time")) if rows else None)


def _entry(row: Mapping[str, Any], varied: Sequence[str], count: int) -> Entry:
    try:
        prompt, generated, depth = (int(row.get(k, 0)) for k in ("n_prompt", "n_gen", "n_depth"))
    except (ValueError, TypeError, OverflowError):
        prompt = generated = depth = 0
    if not (prompt or generated):
        return nameless(f"entry {count}")
    name = "_".join(f"{work}{n}" for work, n in (("pp", prompt), ("tg", generated)) if n)
    entry = Entry(name + depth_suffix(depth), unit="tok/s")
    file, kind = name_in(row, "model_filename"), name_in(row, "model_type") or TOOL
    entry.model = model_name(file) if file else re.sub(r"\W+", "_", kind).strip("_")
    # JSON has `true` where the other formats have 1.
    settings = {k: int(row[k]) if isinstance(row[k], bool) else row[k] for k in varied if k in row}
    entry.tag = " ".join(f"{key}={value}" for key, value in settings.items())
    samples = row.get("samples_ts")  # only JSON has the rate of each repetition
    for rate in samples if isinstance(samples, list) and samples else [row.get("avg_ts")]:
        entry.add(rate)
    entry.set_best_sample(is_rate=True)
    with suppress(ValueError, OverflowError):
        # If one repetition was slow, the others lie one standard error above the mean.
        if samples is None and entry.values and (deviation := number(row.get("stddev_ts"))) > 0:
            entry.set_best(entry.values[0] + deviation / math.sqrt(_DEFAULT_REPETITIONS))
    return entry


FORMATS = (
    TextFormat(_OBJECT, read_json),
    TextFormat(_CSV_HEADING, read_csv),
    TextFormat(_SQL_ROW, read_sql),
    TextFormat(_TABLE_HEADING, read_table),
)
