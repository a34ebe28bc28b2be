"""Reads the metrics in the output of a user's program."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from benchkit.benches.command.bench import AUTO, GOOGLE, LINES, Invocation, MetricRule
from benchkit.common import console
from benchkit.common.errors import BenchkitError
from benchkit.measure.sample import Reading
from benchkit.readers import detection, google_benchmark, lines
from benchkit.readers.detection import plain
from benchkit.readers.entries import CutShortError, Entry, Report
from benchkit.readers.measurements import Measurement, digest, measurements
from benchkit.results import token_readings
from benchkit.results.long_runs import OF_A_COMMAND
from benchkit.results.names import BenchName
from benchkit.results.readings import is_secondary
from benchkit.results.units import LOWER, is_time_per_operation

MAX_METRICS, MAX_NAME = 1000, 200
OWN_READINGS = ("wall_time", "cpu_time", "peak_memory")  # the readings that the stopwatch gives
PASSED = "passed"  # the only reading of a bench that has `gate = true`
# A complete metric name, such as "net.resnet.evaltime.pass", which is not put under the bench's.
_WHOLE_NAME = re.compile(r"[^.\s]+(\.[^.\s]+){3,}|(binary_size|bundle)\.\S+")
# A name that contains one of benchkit's own speed readings, such as "evaltime" or "pp512".
_SPEED_OF_A_BENCH = re.compile(rf"(?:^|\.)(?:evaltime|{token_readings.PATTERN})(?:\.|$)")
# Words in a name that suggest a measured result, and words that suggest a logged setting.
_RESULT_WORDS = re.compile(r"latency|throughput|mean|median|average|avg|p\d\d+|[qrt]ps")
_SETTING_WORDS = re.compile(
    r"timeout|interval|period|deadline|budget|limit|target|threshold|delay|sleep|warmup|min|max"
    r"|expected|configured|requested|simulated"
)


@dataclass
class Printed:
    """The readings in a program's output, and remarks on what was not read."""

    readings: list[Reading] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # for the terminal only, as they quote output


def read_printed(bench: BenchName, call: Invocation, stdout: str, stderr: str) -> Printed:
    """Return the readings in a program's output. An unreadable value has its `failure` set."""
    stdout, stderr = plain(stdout), plain(stderr)
    report, printed = _report(call, stdout), Printed()
    if call.metrics == AUTO and not report.is_harness and call.harness is not False:
        report = _with_harness_on_stderr(report, stderr)
    if len(report.models) > 1:  # otherwise the bench's name says which model it is
        report = report.named_by_model(str)
    if not report.entries and call.metrics in (LINES, GOOGLE):
        raise BenchkitError("it printed no metrics. Check its output, or remove `metrics`.")
    for rule in call.rules:
        _apply(rule, report.entries, f"{stdout}\n{stderr}")
    report = _with_own_names_first(bench, report)
    if report.other_lines:
        (count, line), others = report.other_lines[0], len(report.other_lines) - 1
        more = f", and {others} more" if others else ""
        printed.remarks.append(f"not read as a metric: line {count}, {line[:60]!r}{more}")
    if len(found := measurements(report, partial(_metric_name, bench))) > MAX_METRICS:
        raise BenchkitError(f"it printed over {MAX_METRICS} metrics. Split the bench.")
    for each in found:
        _add(printed, each, report.is_harness or _times_the_work(each, call))
    _require_a_value(printed, report.is_harness if call.harness is None else call.harness)
    return printed


def _report(call: Invocation, stdout: str) -> Report:
    """Return the entries in the output, read in the format that the key `metrics` gives."""
    try:
        if call.metrics == AUTO:
            return detection.read_any(stdout, is_log=True)
        if call.metrics != GOOGLE:
            return lines.read(stdout if call.metrics == LINES else "", is_log=True)
        if (report := detection.read_any(stdout, is_log=True)).tool == google_benchmark.TOOL:
            return report
    except CutShortError as error:
        raise BenchkitError(
            f"its output is {error}. Let nothing else print within the tool's results, "
            'or set metrics = "none".'
        ) from None
    raise BenchkitError(
        "its output is not Google Benchmark's JSON. Give it --benchmark_format=json."
    )


def _with_harness_on_stderr(report: Report, stderr: str) -> Report:
    """Return the report of stdout, with the results of any known tool that wrote to stderr."""
    with suppress(CutShortError):  # a log may quote a part of a document
        if found := detection.read_harnesses(stderr):
            entries = [each for each in found.entries if not each.is_line]
            return replace(found, entries=report.entries + entries) if entries else report
    return report


def _with_own_names_first(bench: BenchName, report: Report) -> Report:
    """Return the report with `tool_` before each tool's name that a line or a pattern gives too.

    Both would otherwise get a suffix, and the user's own metric would lose its history.
    """
    own = {_metric_name(bench, each, "") for each in report.entries if each.is_line}
    entries = [
        replace(each, name=f"tool_{each.name}")
        if not each.is_line and _metric_name(bench, each, "") in own
        else each
        for each in report.entries
    ]
    return replace(report, entries=entries)


def _apply(rule: MetricRule, entries: list[Entry], text: str) -> None:
    """Add what the rule's pattern finds to the entries, and give them its unit and direction."""
    for count, line in enumerate(text.split("\n") if rule.pattern else (), start=1):
        for found in re.finditer(str(rule.pattern), line):
            if found[1] is None:
                continue
            # A pattern that matches only digits would read "1,5" as 1 or as 5. In that case "," is
            # passed in place of the number, so that the entry fails.
            start, end = found.span(1)
            beside = re.fullmatch("[0-9],", line[:start][-2:]) or re.match(",[0-9]", line[end:])
            is_cut = beside and "," not in str(rule.pattern)
            entries.append(entry := Entry(rule.name, is_line=True))
            lines.add_number(
                entry, "," if is_cut else found[1], f"line {count} of its output", line
            )
    named = [e for e in entries if e.name == rule.name and (e.is_line or not rule.pattern)]
    if not named:
        entries.append(entry := Entry(rule.name, is_line=True))
        entry.fail(f"its output has no {rule.name}. Check that [[bench.metric]].")
        named = [entry]
    for entry in named:
        entry.unit, entry.better = entry.unit or rule.unit or "", rule.better or entry.better


def _metric_name(bench: BenchName, entry: Entry, suffix: str) -> str:
    """Return the metric's name for a name that the program printed."""
    if len(name := entry.name) > MAX_NAME:
        name, suffix = name[: MAX_NAME // 2], f"#{digest(name)}{suffix}"
    if entry.is_line and _WHOLE_NAME.fullmatch(name) and name.isprintable():
        return name.replace("-", "_") + suffix
    part = re.sub(r"\W", "_", name) + suffix
    is_taken = part in (*OWN_READINGS, PASSED, *OF_A_COMMAND)
    return bench.metric(f"printed_{part}" if is_taken else part)


def _times_the_work(found: Measurement, call: Invocation) -> bool:
    """Return whether a printed value is clearly a measured speed, and not a logged setting.

    "latency: 5 ms" is a measured speed, and "timeout: 5 ms" is not. The number is ignored, so that
    every sample of a bench gets the same answer.
    """
    name = found.entry.name
    if not found.meaning.is_speed or is_secondary(found.metric):
        return False
    if _SPEED_OF_A_BENCH.search(name):
        return True
    words = re.findall(r"[a-z]+[0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if any(map(_SETTING_WORDS.fullmatch, words)):
        return False
    return (
        is_time_per_operation(found.entry.unit)
        or any(rule.name == name for rule in call.rules)
        or any(map(_RESULT_WORDS.fullmatch, words))
    )


def _add(printed: Printed, found: Measurement, times_the_work: bool) -> None:
    """Add a measurement to `printed`: as a value, as a failed reading, or as a remark."""
    entry, (unit, _, better) = found.entry, found.meaning
    reading = Reading(found.metric, 0, unit, better or LOWER, better is not None, times_the_work)
    if entry.failure:
        printed.readings.append(replace(reading, failure=entry.failure))
        if entry.message:
            printed.remarks.append(f"{found.metric} failed, and the output has {entry.message!r}")
    elif entry.values:
        printed.readings.append(replace(reading, value=median(entry.values), best=entry.best))
        printed.remarks += [f"{found.metric}: {entry.remark}"] if entry.remark else []
    else:
        saying = f", saying {entry.message!r}" if entry.message else ""
        printed.remarks.append(f"it skipped {found.metric}{saying}")


def _require_a_value(printed: Printed, is_harness: bool) -> None:
    """Raise if every printed metric has failed, or if a harness printed no metric at all."""
    if any(each.failure is None for each in printed.readings):
        return
    if printed.readings:
        first = printed.readings[0]
        reason = f"{first.failure} The metric is {first.metric}."
    elif is_harness:
        reason = "it is a harness, and it measured nothing. Check any filter that it is given."
    else:
        return
    for remark in printed.remarks:
        console.notice(remark)
    raise BenchkitError(reason)
