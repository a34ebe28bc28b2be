"""The groups of options that several tasks share. A new shared flag is one line here."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchkit.common.errors import InputError
from benchkit.common.options import (
    Options,
    as_text,
    number,
    option,
    path,
    several,
    switch,
    text,
    whole_number,
    word,
)
from benchkit.runner.protocol import MAX_THREADS

MAX_SAMPLES = 1000
MAX_TIMEOUT = 7 * 86_400  # seconds
DEADLINE, MAX_DEADLINE = 60, 86_400  # seconds
MAX_DEFAULT_DEADLINE = 900  # seconds; `ab` gets DEADLINE for each bench, up to this
TOLERANCE = 10.0  # percent


def _thread_counts(flag: str, value: object) -> tuple[int, ...]:
    counts = value if isinstance(value, list | tuple) else as_text(flag, value).split(",")
    return tuple(whole_number(flag, each, 0, MAX_THREADS) for each in counts)


def _resolution(flag: str, value: object) -> float:
    digits = as_text(flag, value).strip().removesuffix("%")
    if not (re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", digits) and 0.1 <= float(digits) <= 100):
        raise InputError(f"{flag}: {value!r} is not a percentage from 0.1 to 100.")
    return float(digits)


def parse_tolerance(flag: str, value: object) -> float:
    """Return the percentage that `--tolerance` gives."""
    digits = as_text(flag, value).strip().removesuffix("%")
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]*)?", digits):
        raise InputError(f"{flag}: {value!r} is not a percentage under 100, such as 20 or 7.5.")
    return float(digits)


@dataclass(frozen=True, kw_only=True)
class FetchOptions(Options):
    """The options for downloading models, and for the cache of models and builds."""

    cache_dir: Path | None = path(
        "The folder for models and builds. Default: $BENCHKIT_CACHE_DIR, or the user's cache."
    )
    base_url: str | None = word(
        "A mirror for catalog models. It is never printed. Default: $BENCHKIT_BASE_URL."
    )
    no_fetch: bool = switch("Download no model. A model that is not in the cache fails.")

    def applied(self) -> AbstractContextManager[None]:
        from benchkit.config.fetch_settings import fetch_settings

        return fetch_settings(self.cache_dir, self.base_url, self.no_fetch)


@dataclass(frozen=True, kw_only=True)
class TargetOptions(FetchOptions):
    """The options that choose the targets to build for."""

    target: tuple[str, ...] = several(
        "A name from `benchkit targets`. Repeat it for several. Default: local."
    )
    mode: str | None = text("aot or jit. Default: the mode in the target's file.")


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(TargetOptions):
    """The option that chooses between the CPU and the GPU."""

    runtime: str | None = text(
        "cpu, cuda, onnxruntime, openvino, litert, ncnn or llama.cpp. Use only this runtime, also "
        "for benches that list no runtimes."
    )


@dataclass(frozen=True, kw_only=True)
class SuiteOptions(RuntimeOptions):
    """The options that choose the benches to build."""

    manifest: Path | None = path(
        "The suite's file, or a name in manifests/ such as nets or llms. Default: default."
    )
    filter: str | None = text("Use only the benches whose name matches this regular expression.")
    threads_ladder: tuple[int, ...] = option(
        "Also run each bench on these thread counts, such as 1,2,4,0. 0 means all cores.",
        _thread_counts,
        (),
    )
    skip_cpu: bool = switch("Leave out every bench that runs on the CPU.")
    skip_runtimes: bool = switch("Leave out every bench that lists a runtime other than the CPU.")


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions(TargetOptions):
    """The options for reaching a board."""

    host: str | None = word(
        "The board's address: [USER@]HOST[:PORT], an ssh alias, or `local`. For one target only."
    )
    ssh_config: Path | None = path("An ssh config file to use instead of your own.")
    emulate: bool = switch(
        "Run under the target's emulator: at its address if it has one, or else on this machine."
    )
    require_host: bool = switch("Fail, rather than emulate, if the target has no address.")
    require_ssh: bool = switch("Fail rather than run on this machine. For untrusted bundles.")
    timeout: int | None = number(
        "The most seconds for each board. Waiting for its lock counts, and building does not.",
        1,
        MAX_TIMEOUT,
    )
    cpu_governor: str | None = text(
        "Set this CPU governor, such as performance, and restore the old one afterwards."
    )
    gpu: str | None = text("The GPU's index or UUID in `nvidia-smi -L`. Default: the first GPU.")


@dataclass(frozen=True, kw_only=True)
class SessionOptions(ConnectionOptions):
    """The options for treating a board during and after the measuring."""

    lock_gpu_clocks: bool = switch(
        "Lock the GPU's clocks for CUDA benches, and restore them afterwards."
    )
    cleanup: bool = switch("Remove benchkit's files from the board afterwards.")


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions(SessionOptions):
    """The options of every task that runs an experiment."""

    resume: bool = switch(
        "Keep the samples of the last run, if nothing has changed since, and take only the rest."
    )


@dataclass(frozen=True, kw_only=True)
class DeployedSuiteOptions(SuiteOptions, ConnectionOptions):
    """The options for putting a suite on a board."""

    stream_weights: bool = switch(
        "Send the weights into the board's RAM for each sample, instead of storing them there."
    )


@dataclass(frozen=True, kw_only=True)
class RefOptions(Options):
    """A commit to build."""

    ref: str | None = text("Build this commit instead of the working tree.")


@dataclass(frozen=True, kw_only=True)
class BundleOptions(Options):
    """A bundle that was built earlier."""

    bundle: Path | None = path(
        "Use this bundle from `benchkit build --output`, or the target's bundle in this folder."
    )


@dataclass(frozen=True, kw_only=True)
class PairOptions(Options):
    """The options for alternating two revisions: the smallest change to find, and the time."""

    resolution: float = option(
        "The smallest change that must not be missed, in percent. Default: 2.", _resolution, 2.0
    )
    deadline: int | None = number(
        "The most seconds for comparing two revisions, not counting builds. Default: 60 for each "
        "bench, and at most 900. Paced benches get more.",
        1,
        MAX_DEADLINE,
    )


@dataclass(frozen=True, kw_only=True)
class GateOptions(Options):
    """The option that keeps a regression or a budget from failing the task."""

    no_gate: bool = switch("Report a regression or a broken budget, but do not exit with status 3.")


@dataclass(frozen=True, kw_only=True)
class ThresholdOptions(Options):
    """The option that names the file of thresholds."""

    thresholds: str | None = text("A thresholds file. Default: manifests/thresholds.toml.")


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """The option that says where a result is written."""

    output: str | None = word(
        "Write the result into this folder. With `-`, print a line of JSON for each metric."
    )


@dataclass(frozen=True, kw_only=True)
class JunitOptions(Options):
    """The option that names a report for a CI system."""

    junit: Path | None = path("Also write the results and verdicts to this file, as JUnit XML.")


@dataclass(frozen=True, kw_only=True)
class BranchOptions(Options):
    """The options that name the data branch, which is the git branch that keeps the runs."""

    data_branch: str | None = text(
        "The branch that keeps the runs. Default: $BENCHKIT_DATA_BRANCH, or bench-data."
    )
    remote: str | None = text(
        "The remote of the data branch. Default: $BENCHKIT_REMOTE, or origin."
    )


@dataclass(frozen=True, kw_only=True)
class ReadOptions(BranchOptions):
    """The options for reading the data branch."""

    offline: bool = switch("Read this clone's copy of the data branch, without fetching.")


@dataclass(frozen=True, kw_only=True)
class PushOptions(BranchOptions):
    """The options for pushing the data branch."""

    push: bool = switch("Push the data branch afterwards. The push is never forced.")


@dataclass(frozen=True, kw_only=True)
class RecordOptions(OutputOptions, PushOptions):
    """The options for recording a run on the data branch."""

    origin: str | None = text("Why this run is made: manual, nightly or pr. Default: manual.")
    no_record: bool = switch("Do not record the run on the data branch.")
