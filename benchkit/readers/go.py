"""Reads what `go test -bench` prints, as text or with `-json`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from benchkit.readers.entries import CUT_SHORT, Entry, Report, TextFormat
from benchkit.results.readings import SECONDS
from benchkit.results.units import HIGHER, meaning_of

TOOL = "go test -bench"
_NAME = r"Benchmark(?![a-z])\S{0,2000}"
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|NaN|Inf)"
_HEADING = re.compile(
    rf"(?m)^(?:goos: \w+ *\ngoarch: |--- FAIL: {_NAME}|FAIL\t\S+ \[\w+ failed\]"
    rf"|[ \t]*{_NAME}[ \t]+[0-9]+[ \t]+{_NUMBER} \w+/op)"
)
_JSON_HEADING = re.compile(r'"Output": ?"(?:goos: |Benchmark|FAIL\\t)')
# Go prints the name and a tab, runs the benchmark, and then prints the figures. So whatever the
# benchmark prints may stand before the name, or between the name and the figures.
_START = re.compile(rf"^\s*({_NAME}) +(?=[0-9]+\s+{_NUMBER} )|({_NAME}) *\t")
_START_WITHOUT_TABS = re.compile(rf"{_START.pattern}|^\W*(?!Benchmark )({_NAME})  ")
_ENDING = re.compile(rf"--- (FAIL|SKIP): ({_NAME})")
_PACKAGE = re.compile(r"pkg: (\S+)")
_FAILED_PACKAGE = re.compile(r"FAIL\s+(\S+)\s+(?:\[\w+ failed\]|[0-9.]+s)")
# A line such as `BenchmarkSum_total 3 ms`, with one space after the name, is the user's own.
_OWN_LINE = re.compile(
    rf"(?m)^(?:(?:goos|goarch|pkg|cpu): |[ \t]*{_NAME}(?: ?\t|  )|.*\t *{_NUMBER} ns/op).*"
)
_TIMES = {f"{each}/op" for each in SECONDS}
Column = tuple[object, str]  # a value and its unit


class Benchmarks:
    """Collects Go's figures. The lines that `-count` repeats become samples of one entry."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Entry] = {}

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def finished(self) -> list[Entry]:
        """Return the entries, with the best figure of each time and rate, and with short tags.

        A tag is the last part of the package's path, if that tells the entries of its name apart.
        """
        short = {e: re.sub(r"\W", "_", e[0].rpartition("/")[2]) for e in self._entries}
        uses = Counter((tag, name) for (_, name), tag in short.items())
        for key, each in self._entries.items():
            each.tag = short[key] if uses[short[key], each.name] == 1 else each.tag
            if (meaning := meaning_of("", each.unit)).is_speed:
                each.set_best_sample(is_rate=meaning.better == HIGHER)
        return self.entries

    def entry(self, package: str, name: str, unit: str = "ns/op") -> Entry:
        """Return the entry for one column of a benchmark, which is created if it is new."""
        name = name if unit in _TIMES else f"{name} {unit}"
        return self._entries.setdefault((package, name), Entry(name, [], _unit(unit), tag=package))

    def add(self, package: str, name: str, columns: Sequence[Column]) -> None:
        """Add the figures of one line."""
        has_time = any(unit in _TIMES for _, unit in columns)
        if ("NaN", "ns/op") in columns:  # Go prints this before a panic's trace
            self.entry(package, name).fail("it reported an error.")
        for value, unit in columns:
            if not (unit == "MB/s" and has_time):  # Go computes that rate from the time
                self.entry(package, name, unit).add(value)


def _unit(column: str) -> str:
    """Return the unit of a column. By Go's convention `p99-ns` is a time, and `heap-B` a size."""
    last = column.rpartition("-")[2].removesuffix("/op")
    if last in ("B", "bytes"):
        return "B"
    return last if last in SECONDS or last == "sec" else column


def read(text: str) -> Report:
    """Return each benchmark's time for one operation, and an entry for each further column."""
    found, package = Benchmarks(), ""
    running = None  # the benchmark whose name has been printed, but not yet its figures
    starts = _START if "\t" in text else _START_WITHOUT_TABS  # an editor may have replaced them
    for line in (each for each in text.split("\n") if not each.startswith('{"')):
        start, ending = starts.search(line), _ENDING.search(line)
        new_package, failed = _PACKAGE.match(line), _FAILED_PACKAGE.match(line)
        if running and (start or new_package or failed):
            found.entry(package, running).fail(CUT_SHORT)
            running = None
        if ending:
            entry, running = found.entry(package, ending[2]), None
            if ending[1] == "FAIL":
                entry.fail("it reported an error.")
            entry.skipped = ending[1] == "SKIP"
        elif new_package:
            package = new_package[1]
        elif failed:
            if not any(each.failure and each.tag == failed[1] for each in found.entries):
                found.entry("", failed[1]).fail("the package failed to build, or failed a test.")
        else:
            if start:
                running, line = start[start.lastindex or 0], line[start.end() :]
            # A tab follows the count of iterations, unless an editor has replaced the tabs.
            is_figures = (start and start[1]) or re.search(r"[0-9]\t|/op\b", line)
            if running and is_figures and (columns := _columns(line)):
                found.add(package, running, columns)
                running = None
    if running:
        found.entry(package, running).fail(CUT_SHORT)
    return Report(TOOL, found.finished())


def _columns(line: str) -> list[Column]:
    """Return the values and units that end a line, if a count of iterations stands before them."""
    words, columns = line.split(), list[Column]()
    while len(words) > 2 and re.fullmatch(_NUMBER, words[-2]) and not words[-1].isdigit():
        columns.append((words[-2], words[-1]))
        del words[-2:]
    return columns[::-1] if columns and words[-1][-1].isdigit() else []


def _printed_text(text: str) -> str:
    """Return the text that `go test -json` has wrapped in events, one package after the other."""
    outputs, other_lines = defaultdict[str, list[str]](list), []
    for line in text.split("\n"):
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            event = None
        if not (isinstance(event, dict) and "Action" in event):
            other_lines.append(line)
        elif isinstance(output := event.get("Output"), str):
            outputs[str(event.get("Package"))].append(output)
    return "\n".join([*map("".join, outputs.values()), *other_lines])


def _without_own_lines(text: str) -> str:
    return _OWN_LINE.sub("", text)


FORMATS = (
    TextFormat(
        _JSON_HEADING,
        lambda text: read(_printed_text(text)),
        lambda text: _without_own_lines(_printed_text(text)),
    ),
    TextFormat(_HEADING, read, _without_own_lines),
)
