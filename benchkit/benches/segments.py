"""Runs a bench for a given time, in segments that are each timed and checked.

The runner does so in one process. Any other program is started again and again.
"""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, NamedTuple

from benchkit.analysis.power import Span
from benchkit.benches.command.repeats import Repeats, run_repeatedly
from benchkit.benches.kind import BenchKind, RunnerOptions
from benchkit.benches.paced import paced_for, period_of
from benchkit.benches.runner_kind import RunnerKind
from benchkit.build.bundle import BuiltBench
from benchkit.common.processes import Completed
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Reading, Sample, SkippedSample, TimeLimits
from benchkit.results.latencies import P50, least_evaluations
from benchkit.results.result import Problem
from benchkit.runner import protocol

_MARK = rf"{protocol.PREFIX}segment_ns ([0-9]{{1,19}})\r?\n"
# One request repeats a program for about this long, and its timeout is this much longer than that
# of a single run.
_REQUEST_SECONDS, _MORE_SECONDS = 5, 30
_SLOW_TO_SETTLE = 0.02  # a sensor that settles within this share of one run needs no run for that


class Segment(NamedTuple):
    """One segment, as if it had been a sample of its own."""

    sample: Sample
    span: Span  # on the host's monotonic clock
    clock_offset: float  # the host's seconds minus the runner's
    work_seconds: float | None = None  # how long a command's program ran, without the gaps


def run_segments(
    kind: BenchKind[Any],
    deployment: Deployment,
    bench: BuiltBench,
    timeout_seconds: int,
    seconds: float,
    segment_seconds: float,
    settle_seconds: float = 0,
) -> list[Segment] | Problem:
    """Run the bench for about `seconds`, and return its segments or why it has failed.

    It first runs for `settle_seconds`, which a short command does in a segment of its own.
    """
    if isinstance(kind, RunnerKind):
        lengths = seconds + settle_seconds, segment_seconds + settle_seconds
        return _in_one_process(kind, deployment, bench, timeout_seconds, *lengths)
    runs = _Repeater(deployment, bench, kind.threads(deployment.probe, bench), timeout_seconds)
    segments, is_settled, until = list[Segment](), False, time.monotonic() + seconds
    while not is_settled or time.monotonic() < until - segment_seconds / 2:
        length = segment_seconds if segments else settle_seconds or segment_seconds
        if isinstance(segment := runs.segment(length), Problem):
            deployment.board.clock.check(f"{bench.name} was running")
            return segment
        is_settled = bool(segments) or settle_seconds <= _SLOW_TO_SETTLE * segment.sample.seconds
        segments.append(segment)
    return segments


def work_share(segments: Sequence[Segment]) -> float:
    """Return the part of these segments in which the bench ran. A command has gaps between runs."""
    whole = segments[-1].span[1] - segments[0].span[0]
    worked = sum(each.work_seconds or whole for each in segments)
    return min(worked / whole, 1)


def merged(samples: Sequence[Sample]) -> Sample:
    """Return one sample with the medians of these. A reading that has failed in any has failed."""
    by_metric: dict[str, list[Reading]] = {}
    for reading in (reading for each in samples for reading in each.readings):
        by_metric.setdefault(reading.metric, []).append(reading)
    readings = tuple(
        next((each for each in found if each.failure), None)
        or replace(found[0], value=median(each.value for each in found), best=None)
        for found in by_metric.values()
    )
    return replace(samples[-1], batches=(median(e.seconds for e in samples),), readings=readings)


@dataclass
class _Repeater:
    """Starts a program again and again."""

    deployment: Deployment
    bench: BuiltBench
    threads: int
    timeout_seconds: int
    _last: Repeats | None = None

    def segment(self, seconds: float) -> Segment | Problem:
        """Return a segment of about this length, which holds a whole number of runs."""
        taken, left = list[Repeats](), seconds
        while left > min(seconds, _REQUEST_SECONDS) / 4:
            count = self._count_for(min(left, _REQUEST_SECONDS))
            timeout = self.timeout_seconds + _MORE_SECONDS * (count > 1)
            outcome = run_repeatedly(self.deployment, self.bench, self.threads, timeout, count)
            if isinstance(outcome, Problem):
                return outcome
            taken.append(outcome)
            self._last, left = outcome, seconds - (outcome.span[1] - taken[0].span[0])
        samples = [sample for each in taken for sample in each.samples]
        span = taken[0].span[0], taken[-1].span[1]
        return Segment(merged(samples), span, 0, sum(each.seconds for each in samples))

    def _count_for(self, seconds: float) -> int:
        if self._last is None:
            return 1
        samples, (start, end), most = self._last
        return min(math.ceil(seconds * len(samples) / (end - start)), most)


def _in_one_process(
    kind: RunnerKind[Any],
    deployment: Deployment,
    bench: BuiltBench,
    timeout_seconds: int,
    seconds: float,
    segment_seconds: float,
) -> list[Segment] | Problem:
    period = period_of(bench)
    segment_seconds = max(segment_seconds, least_evaluations(P50) * period)
    timeout_seconds += math.ceil(seconds + segment_seconds)
    # The last segment ends within half a segment of `seconds`.
    time_limits = TimeLimits(
        max(seconds - segment_seconds / 2, 0), 0 if period else segment_seconds, 1, 0
    )
    time_limits = paced_for(bench, time_limits.within(timeout_seconds), segment_seconds)
    reader = _SegmentReader(kind)
    options = RunnerOptions(protocol.SEGMENTS, reader.read, on_output=reader.note_arrival)
    if isinstance(outcome := kind.sample(deployment, bench, time_limits, options), Problem):
        deployment.board.clock.check(f"{bench.name} was running")
        return outcome
    return reader.segments


class _SegmentReader:
    """Splits a runner's output into segments, and sets its clock against the host's."""

    def __init__(self, kind: RunnerKind[Any]) -> None:
        self._kind, self._offset = kind, math.inf
        self.segments: list[Segment] = []

    def note_arrival(self, block: bytes) -> None:
        # A line arrives after it was printed, so the smallest difference is the closest to true.
        if marks := re.findall(_MARK.encode(), block):
            self._offset = min(self._offset, time.monotonic() - int(marks[-1]) / 1e9)

    def read(
        self, deployment: Deployment, bench: BuiltBench, time_limits: TimeLimits, done: Completed
    ) -> Sample | Problem:
        self.note_arrival(done.stdout.encode(errors="replace"))
        if isinstance(
            whole := self._kind.read_sample(deployment, bench, time_limits, done), Problem
        ):
            return whole
        head, *parts = re.split(_MARK, done.stdout)
        marks, texts = [int(each) / 1e9 + self._offset for each in parts[::2]], parts[1::2]
        if len(marks) < 2:
            reason = "its build is too old for a long run. Build it with this benchkit."
            return SkippedSample(str(bench.name), reason)
        for text, start, end in zip(texts, marks, marks[1:], strict=False):
            alone = replace(done, stdout=head + text + texts[-1])
            sample = self._kind.read_sample(deployment, bench, time_limits, alone)
            if isinstance(sample, Problem):
                return sample
            self.segments.append(Segment(sample, (start, end), self._offset))
        return whole
