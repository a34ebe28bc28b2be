"""The record of a sample, which is one fresh process on a board, and its time limits."""

import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from benchkit.analysis.latencies import Latencies
from benchkit.common.errors import BenchkitError
from benchkit.measure.count_file import Count
from benchkit.results.long_runs import Power, Sustained
from benchkit.results.result import Problem
from benchkit.runner.protocol import Transcript


@dataclass(frozen=True)
class TimeLimits:
    """The time limits of one sample: for warming up, for measuring, and its timeout."""

    warm_up_seconds: float
    measure_seconds: float
    least_batches: int  # the minimum number of timed batches
    timeout_seconds: int
    keeps_time: bool = True  # False if the sample is taken only to check the output
    paced_evaluations: int = 0  # for a bench with a period, how many follow the batches

    @property
    def settings(self) -> dict[str, object]:
        """The fields that a result stores, which are those that all its benches share."""
        return {key: each for key, each in asdict(self).items() if key != "paced_evaluations"}

    def within(self, timeout_seconds: int | None) -> "TimeLimits":
        """Return these limits with another timeout, if one is given."""
        return replace(self, timeout_seconds=timeout_seconds or self.timeout_seconds)


NATIVE = TimeLimits(warm_up_seconds=0.1, measure_seconds=0.5, least_batches=3, timeout_seconds=600)
EMULATED = TimeLimits(
    warm_up_seconds=0.0, measure_seconds=0.02, least_batches=1, timeout_seconds=3600
)


@dataclass(frozen=True)
class Reading:
    """One value from one sample of a command bench."""

    metric: str
    value: float
    unit: str
    better: str  # "lower" or "higher"
    is_direction_known: bool = True  # if False, `better` is "lower"
    times_the_work: bool = False  # whether it is a speed that the program measured itself
    failure: str | None = None  # why it has no value; `value` is then 0
    best: float | None = None  # the best figure of a tool's run, such as its fastest repetition


@dataclass(frozen=True)
class Energy:
    """The energy of one evaluation or token, and the power that it comes from."""

    joules: float
    power: Power
    uncertainty: float = 0.0  # of the power, as a fraction of it


@dataclass(frozen=True)
class LongRun:
    """What a process that ran beside the board's sensors has shown. The keys are readings."""

    energy: Mapping[str, Energy] = field(default_factory=dict, hash=False)
    sustained: Mapping[str, Sustained] = field(default_factory=dict, hash=False)
    peak_celsius: float | None = None


@dataclass(frozen=True)
class Sample:
    """The measurements from one process on the board."""

    batches: tuple[float, ...]  # seconds for one evaluation, in each timed batch
    ready_seconds: float  # the time that loading took
    arena_bytes: int  # the program's working memory, without its weights
    resident_bytes: int | None  # the process's resident memory after loading
    kernels: str  # the kernel family that ran
    core: int | None  # the core that the process was pinned to
    threads: int = 1
    spins: bool = True  # whether every thread had a core to itself, and so could busy-wait
    # The lines that the runner printed.
    transcript: Transcript = field(default_factory=lambda: Transcript(()), repr=False)
    disturbance: str | None = None  # why the sample is unreliable, such as thermal throttling
    readings: tuple[Reading, ...] = ()  # for a command bench, all that was measured or printed
    queued_seconds: float = 0  # how long other tasks kept a command from its core, if that is known
    # The CPU's hardware counters for one evaluation or step. Most virtual machines have none.
    counters: Mapping[str, float] = field(default_factory=dict, hash=False)
    # The number of cores that the bench got, if it could have used more cores of another type.
    confined_to: int | None = None
    # Under an emulator, the instruction counts by reading. A command has one for each of its runs.
    counts: Mapping[str, tuple[Count, ...]] = field(default_factory=dict, hash=False)
    why_no_count: str | None = None  # why a command has none, although the emulator can count
    engine: str = ""  # the engine that ran in place of benchkit's kernels, as in "litert 2.4.1"
    paced: Latencies | None = field(default=None, repr=False)  # its paced evaluations, if any
    long_run: LongRun | None = None  # if it is set, `batches` count towards no metric

    @property
    def seconds(self) -> float:
        """The median time of one evaluation."""
        return statistics.median(self.batches)


class SkippedSample(Problem):
    """A problem that skips the bench instead of failing it, such as a lack of memory."""


def require_sample(outcome: Sample | Problem) -> Sample:
    """Return the sample, or raise its problem as an error."""
    if isinstance(outcome, Problem):
        raise BenchkitError(f"{outcome.name}: {outcome.reason}")
    return outcome
