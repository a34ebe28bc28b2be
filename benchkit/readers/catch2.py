"""Reads the benchmarks that Catch2's console and XML reporters print."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from benchkit.readers.entries import CUT_SHORT, CutShortError, Entry, Report, TextFormat
from benchkit.results.readings import SECONDS

TOOL = "Catch2"
_HEADING = re.compile(r"(?m)^benchmark name +samples +iterations +(mean)?")
_XML_HEADING = re.compile(r"<BenchmarkResults name=")
_XML_START = re.compile(r"<(Catch2TestRun|Catch) ")
# The dashes below a table's heading are removed first, as they look like those of a title.
_BELOW_HEADING = re.compile(r"(?m)^(benchmark name +samples .*\n)(?: .*\n){0,2}-{40,} *\n")
# A test's title stands between lines of dashes. Its source location and a line of dots follow.
_TITLE = re.compile(r"(?m)^(-{40,}) *\n((?:(?!-{40}).*\n){1,20})-{40,} *\n(?:.*\n){1,5}?\.{40,}")
_FIGURES_WIDTH = 42  # of the three columns that follow the name
_SECONDS = SECONDS | {"m": 60.0}
_TIME = r"([0-9.]{1,20}(?:e[-+]?[0-9]+)?) (ns|us|ms|s|m)"
_MEAN_AND_BOUNDS = re.compile(rf" {_TIME} +{_TIME} +{_TIME} *$")
_MEAN_ALONE = re.compile(rf"[ 0-9] {_TIME} *$")  # with --benchmark-no-analysis
# Catch2 indents these sections to align their colons.
_SECTION = re.compile(r" *\n(?:  (?=\S)| +(?=(?:Given|When|Then|And|And given|And when): ))")
_EXPECTED_FAILURES = re.compile(r"(?m)^test cases:(?!.*failed(?! as)).*failed as expected")
_FAILED_CHECK = "its test case has failed."


def read(text: str) -> Report:
    """Return each benchmark's mean, named `TEST CASE/SECTION/BENCHMARK`."""
    untitled, *parts = _TITLE.split(_BELOW_HEADING.sub(r"\1", text))
    entries = _tables(untitled, "", 79)
    # A test with the tag `[!mayfail]` prints its failed checks like any other.
    are_expected = 0 < len(_EXPECTED_FAILURES.findall(text)) == text.count("\ntest cases:")
    for dashes, lines, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        # A section is indented. Any other line continues a long title.
        title = re.sub(r" *\n *", " ", _SECTION.sub("/", lines.strip()))
        found = _tables(body, f"{title}/", len(dashes))
        has_failed = re.search(r"(?m): FAILED: *$", body) and not are_expected
        entries += _as_failed(found, title) if has_failed else found
    return Report(TOOL, entries)


def _as_failed(entries: list[Entry], title: str) -> list[Entry]:
    """Return a failed test's entries. Its code is wrong, so its times do not count."""
    entries = entries or [Entry(title, unit="s")]
    for each in entries:
        each.fail(_FAILED_CHECK)
    return entries


def _tables(text: str, prefix: str, width: int) -> list[Entry]:
    """Return the entries of the tables under one title. `width` is that of the console."""
    parts, entries = _HEADING.split(text), list[Entry]()
    for is_mean_alone, table in zip(parts[1::2], parts[2::2], strict=True):
        mean = _MEAN_ALONE if is_mean_alone else _MEAN_AND_BOUNDS
        lines = table.partition(f"\n{'=' * width}")[0].split("\n")[1:]  # up to the run's summary
        entries += _rows(lines, prefix, width - _FIGURES_WIDTH, mean)
    return entries


def _rows(lines: list[str], prefix: str, name_width: int, mean: re.Pattern[str]) -> Iterator[Entry]:
    """Yield the entries of one table, between whose lines the benchmarks may have printed."""
    # A long name is wrapped, and its lines are padded with spaces unless an editor removed those.
    shortest = name_width if any(each.endswith("s ") for each in lines) else 1
    name_parts: list[str] = []
    entry = None
    for line in lines:
        if entry is None:
            is_name = line[:1].strip() and not line[name_width - 2 : name_width].strip()
            name_parts = [*name_parts, line[:name_width].strip()] if is_name else []
            name_parts = name_parts if len(line) >= shortest else []
            if not (name_parts and line[name_width:].strip()):
                continue
            entry, line = Entry(prefix + " ".join(name_parts), unit="s"), line[name_width - 2 :]
        if "Benchmark failed" in line:
            entry.fail("it reported an error.", line.strip())
        elif found := mean.search(line):
            entry.add(found[1], _SECONDS[found[2]])
            if mean is _MEAN_AND_BOUNDS:
                entry.set_best_from_interval(
                    found[3], found[5], (_SECONDS[found[4]], _SECONDS[found[6]])
                )
        else:
            continue
        yield entry
        entry, name_parts = None, []
    if entry:
        entry.fail(CUT_SHORT)
        yield entry


def read_xml(text: str) -> Report:
    """Return the same entries as `read`, from the output of `--reporter xml`."""
    entries, end = list[Entry](), 0
    try:
        while start := _XML_START.search(text, end):
            closing = text.find(tag := f"</{start[1]}>", start.end())
            end = closing + len(tag) if closing > 0 else len(text)
            for case in ElementTree.fromstring(text[start.start() : end]).iter("TestCase"):
                found = list(_results_in(case, ""))
                has_failed = case.find("OverallResult[@success='false']") is not None
                entries += _as_failed(found, case.get("name", "test")) if has_failed else found
    except (ElementTree.ParseError, RecursionError) as error:
        raise CutShortError("XML", error) from None
    return Report(TOOL, entries)


def _results_in(element: ElementTree.Element, prefix: str) -> Iterator[Entry]:
    """Yield the benchmarks of a test case or a section."""
    name = prefix + element.get("name", "")
    if element.tag == "BenchmarkResults":
        entry = Entry(name, unit="ns")
        if (mean := element.find("mean")) is None:
            failed = element.find("failed")
            entry.fail("it reported an error.", "" if failed is None else failed.get("message", ""))
        else:
            entry.add(mean.get("value"))
            entry.set_best_from_interval(mean.get("lowerBound"), mean.get("upperBound"))
        yield entry
    for child in element:
        if child.tag in ("Section", "BenchmarkResults"):
            yield from _results_in(child, f"{name}/")


def _without_own_lines(text: str) -> str:
    """Return the output without titles and names, which can look like metrics (`size 64`)."""
    text = _TITLE.sub("", _BELOW_HEADING.sub("", text))
    return "\n".join("" if e.endswith(" " * _FIGURES_WIDTH) else e for e in text.split("\n"))


FORMATS = (TextFormat(_XML_HEADING, read_xml), TextFormat(_HEADING, read, _without_own_lines))
