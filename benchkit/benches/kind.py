"""The interface that every kind of bench (`matmul`, `net`, `command` and so on) implements.

A kind reads its entries in a manifest, builds them, takes samples on a board, and turns the samples
into metrics.

Each kind is a folder in this package. The folder's name is the `kind` of a manifest's entry, and
the first part of each bench's name. Its `kind.py` sets `BENCH_KIND` to an instance of `BenchKind`.
Most kinds extend `RunnerKind`, `LoweredKind` or `ModelKind`, which supply most of the methods.

docs/glossary.md explains the terms, such as runner, runtime, reading and lowered program.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from benchkit.benches.request import BuildRequest
from benchkit.boards.probe import Probe
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.common.cache import Blob
from benchkit.common.processes import Completed
from benchkit.config.programs import Program
from benchkit.config.project import Project
from benchkit.config.runtimes import CPU
from benchkit.config.toml import Table
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample, TimeLimits
from benchkit.results import latencies
from benchkit.results.names import BenchName
from benchkit.results.result import Metric, Problem
from benchkit.runner.protocol import MAX_THREADS


@dataclass(frozen=True, kw_only=True)
class Bench(ABC):
    """A bench before it is built. Each kind extends this record with its own settings."""

    threads: int = 1  # 0 for the board's physical cores
    runtime: str = CPU
    optional: bool = False  # whether a failed download skips the bench instead of failing it
    duration: float | None = None  # the seconds of its sustained run, if it has one
    period_ns: int | None = None  # for a paced bench, the time between two evaluations' starts
    engine: Any = None  # if its runtime is an engine, what that engine's `read_settings` returned

    @property
    @abstractmethod
    def name(self) -> BenchName:
        """The bench's name, which includes its runtime and its thread count."""

    @property
    def readings(self) -> Sequence[str]:
        """The quantities that it measures. --filter is matched against their metric names."""
        return ("evaltime", *(latencies.READINGS if self.period_ns else ()))

    @property
    def variables(self) -> Collection[str]:
        """The settings that a flag or a target may vary: "runtime", "threads", both or neither."""
        return ("runtime", "threads")


class ManifestEntry(NamedTuple):
    """One [[bench]] table of a manifest, and what is needed to read it."""

    table: Table
    project: Project
    tools: Mapping[str, Program]  # the manifest's [[tool]] tables, by name
    target: Sequence[str]  # the names that a manifest may call the target by: triple, groups, name


B = TypeVar("B", bound=Bench)
# A function that turns the output of a finished runner into a sample.
Reader = Callable[[Deployment, BuiltBench, TimeLimits, Completed], Sample | Problem]


class RunnerOptions(NamedTuple):
    """Options for one sample. A command ignores `slot`, `read` and `on_output`."""

    # A matmul can be built with every candidate kernel, ranked by the dispatcher. This is the rank
    # of the kernel to run. 0 is the kernel that the dispatcher selects.
    slot: int = 0
    read: Reader | None = None  # parses the runner's output, instead of the kind's `read_sample`
    under: Sequence[str] = ()  # words to put before the program's command, such as a profiler
    # Chooses the size of the program's environment and the name of a command's folder. They move
    # its stack, and so can change its speed. 0 adds nothing to either.
    variation: int = 0
    on_output: Callable[[bytes], None] | None = None  # is given the runner's output as it arrives

    @property
    def padding(self) -> dict[str, str]:
        """The variable that changes the environment's size, by up to a page."""
        return {"BENCHKIT_PADDING": "x" * (self.variation % 4096)} if self.variation else {}


class Turns(NamedTuple):
    """How a program takes turns with another one: its stopwatch stops it after each time slice."""

    milliseconds: int  # the length of a turn
    side: int  # 0 or 1, which keeps the two programs' files apart
    on_one_core: bool  # whether the program needs only one core, even if it is allowed more
    stopwatch: Sequence[str]  # the words that start a stopwatch, for a bench that has none


class Launch(NamedTuple):
    """A sample that has not started: its command, and the function that reads the output."""

    command: Sequence[str]
    read: Callable[[Completed], Sample | Problem]
    secrets: Mapping[str, str] = {}  # variables that must be on no command line


class BenchKind(ABC, Generic[B]):
    """Everything that benchkit knows about one kind of bench."""

    # The keys that a manifest's entry may have, in addition to `kind`, `targets`, `when` and
    # `budgets`. If this is empty, the kind cannot be used in a manifest.
    keys: Sequence[str] = ()
    name_key = "name"  # the manifest's key that the error about a duplicate name points to
    uses_runner = False  # whether benchkit's runner, or an engine's driver, executes it
    has_user_code = False  # whether a change to the project's own files can change its speed
    # Whether its entry may name a model, inputs or an engine that differ from commit to commit.
    names_project_files = False
    # Whether two targets need separate builds even if they have the same build settings (`Recipe`).
    is_built_per_target = False
    # Whether its time is that of a batch, so that the base and the head can alternate batches.
    is_timed_in_batches = False

    def read(self, entry: ManifestEntry) -> Sequence[B]:
        """Return the benches of a manifest's entry, each on the CPU and with one thread.

        Unknown keys have been refused already. A kind that has no keys needs no `read`.
        """
        return ()

    @abstractmethod
    def why_skipped(self, bench: B, request: BuildRequest) -> str | None:
        """Return why the bench cannot run on the request's target, or None if it can."""

    @abstractmethod
    def builder(self, project: Project, request: BuildRequest) -> Callable[[B], BuiltBench]:
        """Return the function that builds each bench of this kind for one bundle.

        That function raises UnsupportedError to skip a bench, InputError for a mistake in its
        entry, and another BenchkitError to fail it.
        """

    @abstractmethod
    def memory_needs(self, bench: BuiltBench, bundle: Bundle) -> dict[str, int]:
        """Return the bytes that the bench needs on the board for each use, such as "weights"."""

    @abstractmethod
    def cores(self, probe: Probe, threads: int) -> tuple[int, ...]:
        """Return the cores for a sample with this many threads. `probe` describes the board."""

    def threads(self, probe: Probe, bench: BuiltBench) -> int:
        """Return the number of threads that the bench gets on this board."""
        return min(bench.threads or len(self.cores(probe, probe.physical_cores)), MAX_THREADS)

    @abstractmethod
    def sample(
        self,
        deployment: Deployment,
        bench: BuiltBench,
        time_limits: TimeLimits,
        options: RunnerOptions,
    ) -> Sample | Problem:
        """Run the bench once, check its output, and return the sample or why there is none."""

    def launch_in_turns(
        self,
        deployment: Deployment,
        bench: BuiltBench,
        time_limits: TimeLimits,
        options: RunnerOptions,
        turns: Turns,
    ) -> Launch | None:
        """Return a sample that takes turns with another, or None if the bench cannot do that."""
        return None

    @abstractmethod
    def files_to_verify(self, deployment: Deployment, bench: BuiltBench) -> list[Blob]:
        """Return the bench's data files on the board, to check for damage after a failed sample."""

    @abstractmethod
    def metrics(
        self, bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
    ) -> dict[str, Metric]:
        """Return the bench's metrics by name. `labels` describe the threads and disturbances."""

    def speed_readings(self, bench: BuiltBench) -> Sequence[str]:
        """Return the readings that measure speed, which are the ones that get a verdict.

        The result is empty for a command bench, whose readings depend on what its program prints.
        """
        return ("evaltime",)

    def speeds(self, bench: BuiltBench, metrics: Mapping[str, Metric]) -> dict[str, Metric]:
        """Return only the speed metrics among `metrics`, and so no sizes or load times."""
        return {name: metrics[name] for name in map(bench.name.metric, self.speed_readings(bench))}


def confined_to(probe: Probe, threads: int | None, cores: int) -> int | None:
    """Return `cores` if the bench could have used more cores of another type, or else None.

    A bench runs on only one type of core. On a board with 4 big and 4 little cores, a bench with 8
    threads gets 4 cores, so the result is 4. With 2 threads it gets 2 cores, and the result is
    None. `threads` is None if the program chooses its own number of threads.
    """
    return cores if probe.has_other_kinds and threads != cores else None
