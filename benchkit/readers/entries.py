"""The types that all readers share: the formats that they declare, and the reports they return."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import PureWindowsPath
from typing import Any

from benchkit.analysis.best_figures import BETWEEN_PROCESSES
from benchkit.analysis.samples import MIN_SAMPLES
from benchkit.results.readings import number

MALFORMED_ENTRY = "its entry is not in the tool's format. Give the tool's output unchanged."
CUT_SHORT = "the output ends before its result. Check whether the tool crashed or was stopped."


class CutShortError(ValueError):
    """A tool's JSON or XML starts in the text, but is incomplete or invalid."""

    def __init__(self, language: str, cause: object) -> None:
        super().__init__(f"not valid {language}: {cause}")


@dataclass
class Entry:
    """One benchmark's values, as the tool gave them. Two entries may have the same name."""

    name: str
    values: list[float] = field(default_factory=list)
    unit: str = ""
    better: str | None = None
    tag: str = ""  # text that tells entries of one name apart, such as hyperfine's parameters
    is_command_line: bool = False  # whether the name may be a command line, with secrets in it
    is_line: bool = (
        False  # whether it is a printed line; lines of one name are one metric's samples
    )
    # The model that the value is a reading of, if any. The tool's name stands for an unnamed one.
    model: str | None = None
    workload: str | None = None  # a text that changes with the benchmark's own code
    # The best figure that the run supports, such as its fastest repetition. With it, the value is
    # judged as one process's (see `analysis/best_figures.py`).
    best: float | None = None
    remark: str = ""  # what the user should know about the value, only for the terminal
    target: str | None = None
    emulated: bool = False
    # Why the entry has no value. This text is stored, so it never quotes the tool.
    failure: str | None = None
    is_unreadable: bool = False  # whether the text is malformed, rather than the benchmark failed
    skipped: bool = False
    message: str = ""  # the tool's own words about a failure or a skip, only for the terminal

    @property
    def key(self) -> tuple[str | None, str]:
        """What is the same in every format of one tool. pytest's table leaves out a test's path."""
        return self.model, self.name.rpartition("::")[2]

    def fail(self, reason: str, output: object = "", *, is_unreadable: bool = False) -> None:
        """Mark the entry as having no value. Only the first reason is kept."""
        if self.failure is None:
            self.failure, self.message = reason, str(output)[:200]
            self.is_unreadable = is_unreadable

    def add(self, value: object, scale: float = 1.0) -> None:
        """Add a value from JSON, or mark the entry as failed if the value is not a number."""
        try:
            self.values.append(number(value) * scale)
        except (ValueError, OverflowError):
            self.fail("its value is not a number. Correct it.", value, is_unreadable=True)

    def set_best(self, figure: float) -> None:
        """Set the best figure, unless it is not a positive and finite number."""
        self.best = figure if 0 < figure < math.inf else None

    def set_best_from_interval(
        self, low: object, high: object, scales: tuple[float, float] = (1, 1)
    ) -> None:
        """Set the best figure to the low end of an interval, if that holds the only value."""
        with suppress(ValueError, OverflowError):
            ends = number(low) * scales[0], number(high) * scales[1]
            if self.values and ends[0] <= self.values[0] <= ends[1]:
                self.set_best(ends[0])

    def set_best_sample(self, *, is_rate: bool) -> None:
        """Set the best figure from the values, if there are enough to show any noise.

        It is the best of up to five values. With more, a sixth of them are better still, so that
        the figure does not depend on how many there are.
        """
        if (count := len(self.values)) >= MIN_SAMPLES:
            self.set_best(sorted(self.values, reverse=is_rate)[count // 6])

    def set_best_median(self, spread: float) -> None:
        """Make the only value, a median, its own best figure, if its run was steady.

        `spread` is how far above the median the run's slower samples lie, in the same unit.
        """
        if self.values and 0 <= spread <= BETWEEN_PROCESSES * self.values[0]:
            self.set_best(self.values[0])


@dataclass
class Report:
    """The entries that one tool gave, and what it says about the run."""

    tool: str
    entries: list[Entry] = field(default_factory=list)
    is_harness: bool = True  # whether the tool decides for itself how long to run
    other_lines: list[tuple[int, str]] = field(default_factory=list)  # unread lines, numbered
    started: datetime | None = None
    commit: str | None = None
    dirty: bool = False

    @property
    def models(self) -> set[str]:
        """The models that the entries are readings of."""
        return {each.model for each in self.entries if each.model is not None}

    def named_by_model(self, name_of: Callable[[str], str]) -> "Report":
        """Return the report with each reading of a model named `NAME.READING`."""
        entries = [
            each if each.model is None else replace(each, name=f"{name_of(each.model)}.{each.name}")
            for each in self.entries
        ]
        return replace(self, entries=entries)


@dataclass(frozen=True)
class JsonFormat:
    """A tool's JSON document: how to recognise it, and how to read it."""

    tool: str
    # A regular expression for the text after the opening brace. It finds the document in a log.
    start: str
    matches: Callable[[dict[str, Any]], bool]
    read: Callable[[dict[str, Any]], Report]
    allows_metric_lines: bool = True  # whether the text around it is searched for `name value`
    repeats_entries: bool = False  # whether a document repeats the one before, and adds one entry


@dataclass(frozen=True)
class TextFormat:
    """A tool's printed output: how to recognise it, and how to read it."""

    heading: re.Pattern[str]  # matches somewhere in every output of this format
    read: Callable[[str], Report]
    # A function that empties those lines of the tool's output that look like `name value` metrics.
    without_own_lines: Callable[[str], str] = str


def nameless(place: str) -> Entry:
    """Return a failed entry for a benchmark without a name. `place` is a text like `entry 3`."""
    entry = Entry(place)
    entry.fail(MALFORMED_ENTRY, is_unreadable=True)
    return entry


def name_in(document: object, *keys: str) -> str | None:
    """Return the first non-blank string among these keys of a JSON object, or None."""
    names = map(document.get, keys) if isinstance(document, dict) else ()
    return next((each for each in names if isinstance(each, str) and each.strip()), None)


def model_name(path: str) -> str:
    """Return the name of a model's file, without its folder and suffix, and with no dots."""
    return PureWindowsPath(path.strip("\"'")).stem.replace(".", "_")


def moment_of_milliseconds(value: Any) -> datetime | None:
    """Return the time that JavaScript would count as this number, or None if it is not one."""
    try:
        return datetime.fromtimestamp(value / 1000, UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        return None


def moment_in(text: object) -> datetime | None:
    """Return the time in ISO 8601 text, or None. Old tools use the locale's format instead."""
    try:
        return datetime.fromisoformat(str(text))
    except ValueError:
        return None
