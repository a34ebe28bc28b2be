"""Runs a user's program once, in a fresh folder on the board."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import PurePosixPath

import msgspec

from benchkit.benches.command.bench import Invocation
from benchkit.benches.command.printed import read_printed
from benchkit.benches.command.readings import readings_of
from benchkit.benches.kind import Launch, RunnerOptions, Turns, confined_to
from benchkit.boards.board import Board
from benchkit.build.bundle import BuiltBench
from benchkit.build.tools import machine_of
from benchkit.common import console, placeholders, secret
from benchkit.common.errors import BenchkitError
from benchkit.common.processes import Completed
from benchkit.common.program_output import log_output, with_output
from benchkit.config.programs import VARIABLE
from benchkit.config.runtimes import CUDA
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Reading, Sample
from benchkit.measure.stopwatch import Stopwatch, Timed
from benchkit.readers.detection import plain
from benchkit.results.result import Problem

_NO_SPACE = 125  # the status of FILL if it cannot create the files
# The folders in which Debian's libc6-*-cross packages put glibc.
_CROSS_LIBRARIES = {
    "aarch64": "/usr/aarch64-linux-gnu",
    "armv7": "/usr/arm-linux-gnueabihf",
    "riscv64gc": "/usr/riscv64-linux-gnu",
}
# This script fills a fresh folder, and finds the stopwatch. It uses hard links, because a
# program looks for its libraries beside its real path. It copies inputs, because the program may
# change them. The steps, such as `copy HASH ./name`, are passed as three arguments each. They are
# not part of the script, because Linux limits one argument to 128 KiB.
FILL = f"""\
cd "$1" && top=$PWD && rm -rf "$2" {{unused}} && mkdir -p "$2$3" && cd "$2$3" || exit {_NO_SPACE}
copy() {{{{ cat "$top/files/$1" >"$2" || exit {_NO_SPACE}; }}}}
link() {{{{ ln "$top/files/$1" "$2" 2>/dev/null || copy "$@"; chmod 755 "$2"; }}}}
watch=$top/files/$4; shift 4
while [ "$1" != -- ]; do "$1" "$2" "$3"; shift 3; done
"""
_SCRIPT = FILL + 'shift; exec {emulator} "$watch" "$@"\n'


def launch_command(
    deployment: Deployment,
    bench: BuiltBench,
    threads: int,
    timeout: int,
    options: RunnerOptions,
    turns: Turns | None = None,
) -> Launch | Problem:
    """Return one run of a command, or why it cannot start."""
    board = deployment.board
    try:
        call = _invocation(bench)
        secrets = _secrets(deployment, call)
    except BenchkitError as error:
        return _failure(bench, str(error))
    if turns and call.exclusive:
        return Problem(str(bench.name), "it is exclusive.")
    values = {**call.values, "threads": str(threads), **secrets}
    word, *arguments = (placeholders.fill(each, values) for each in call.run)
    if (program := _program(deployment, bench, word)) is None:
        return _failure(bench, f"the board has no {call.run[0]}. Install it, or add it to `files`.")
    env = {key: placeholders.fill(each, values) for key, each in call.env.items()}
    # A variable that is made from a secret, as by "Bearer {TOKEN}", is a secret too.
    secrets |= {
        k: env[k] for k, each in call.env.items() if placeholders.names_in(each) & {*secrets}
    }
    requested_threads = threads if call.has_threads or bench.threads != 1 else None
    cores = deployment.probe.cores_for_process(requested_threads)
    stopwatch = Stopwatch(
        board,
        _launcher(board, bench, call, turns, options.variation),
        cores[:1] if turns and turns.on_one_core else cores,
        timeout,
        secrets,
        turns.milliseconds if turns else 0,
    )

    def read(done: Completed) -> Sample | Problem:
        timed = stopwatch.read(done)
        if isinstance(readings := _checked_readings(deployment, bench, call, timed), Problem):
            return readings
        return Sample(
            batches=(timed.wall or 0,),
            ready_seconds=0,
            arena_bytes=0,
            resident_bytes=None,
            kernels="",
            core=None,
            threads=threads,
            spins=threads <= len(cores),
            readings=tuple(readings),
            queued_seconds=timed.queued,
            counters=timed.counters,
            confined_to=confined_to(deployment.probe, requested_threads, len(cores)),
        )

    if turns and turns.on_one_core:  # Go puts this number in its benchmarks' names
        env = {"GOMAXPROCS": str(len(cores))} | env
    env = _default_environment(deployment, bench) | options.padding | env
    return Launch(
        stopwatch.command_line([*options.under, *program, *arguments], env), read, secrets
    )


def changeable_paths(bench: BuiltBench) -> list[str]:
    """Return what a command may change in its folder: each folder, and each input's copy."""
    folders = {str(each) for name in bench.files for each in PurePosixPath(name).parents}
    inputs = bench.files.keys() & _invocation(bench).inputs
    return [f"./{each}" for each in sorted({".", *folders, *inputs})]


def _checked_readings(
    deployment: Deployment, bench: BuiltBench, call: Invocation, timed: Timed
) -> list[Reading] | Problem:
    """Return the readings of a command that has ended, or why it has failed."""
    name, stdout, stderr = str(bench.name), timed.done.stdout, timed.done.stderr
    if timed.wall is None and timed.done.status == _NO_SPACE:
        reason = "its files cannot be created on the board. Check its free space."
        return _failure(bench, reason, stderr)
    if timed.failure or timed.wall is None:
        problem = _failure(bench, timed.failure or "it was not timed.")
        return replace(problem, failed_gate=call.gate)
    if call.expect and not re.search(call.expect, plain(stdout), re.MULTILINE):
        reason = f"wrong output: nothing in it matches {call.expect!r}."
        return replace(_failure(bench, reason, stdout), wrong_output=True)
    try:
        printed = read_printed(bench.name, call, stdout, stderr)
    except BenchkitError as error:
        # These errors quote the line or the name that could not be read.
        return _failure(bench, "its metrics could not be read.", str(error))
    for remark in printed.remarks:
        if deployment.is_first_of(name, remark.partition(",")[0]):
            console.notice(f"{name}: {remark}")
    return readings_of(bench.name, call, timed, printed.readings)


def _failure(bench: BuiltBench, reason: str, *outputs: str) -> Problem:
    """Return a problem with this reason. The program's output goes only to the log."""
    return Problem(str(bench.name), log_output(str(bench.name), with_output(reason, *outputs)))


def _secrets(deployment: Deployment, call: Invocation) -> dict[str, str]:
    """Return the values of the command's secrets, unless giving them to it would expose them."""
    if call.secrets and not deployment.is_trusted:
        raise BenchkitError("--require-ssh gives a bundle no secrets. Limit it with `when`.")
    in_arguments = {name for word in call.run for name in placeholders.names_in(word)}
    if exposed := in_arguments.intersection(call.secrets):
        raise BenchkitError(
            f"{{{min(exposed)}}} in `run` would put a secret on a command line, which other users "
            "of the board can list. Remove it, and read the variable "
            f"{min(exposed)} in the program."
        )
    return secret.values_of(call.secrets)


def _invocation(bench: BuiltBench) -> Invocation:
    """Return the bench's Invocation after validating it, as the bundle may come from a fork."""
    try:
        call = msgspec.json.decode(bench.program.path.read_bytes(), type=Invocation)
        for pattern in (call.expect, *(rule.pattern for rule in call.rules)):
            re.compile(pattern or "")
    except (msgspec.DecodeError, re.error):
        call = Invocation(())
    paths = map(PurePosixPath, bench.files)
    is_inside = all(
        each.parts and not each.is_absolute() and ".." not in each.parts for each in paths
    )
    is_plain = all(re.fullmatch(VARIABLE, each) for each in (*call.env, *call.secrets))
    if not (call.run and is_inside and is_plain and bench.stopwatch):
        raise BenchkitError("its entry in the bundle is damaged. Build it again.")
    return call


def _program(deployment: Deployment, bench: BuiltBench, word: str) -> list[str] | None:
    """Return the words that start the program, or None if the board lacks it.

    The program is given by its path, so that neither a search nor a shell is timed.
    """
    name, emulator = str(PurePosixPath(word)), deployment.board.emulator
    if name not in bench.files:
        return [path] if (path := deployment.find(word)) else None
    if emulator and machine_of(bench.files[name]):
        return [deployment.find(emulator[0]) or emulator[0], *emulator[1:], f"./{name}"]
    return [f"./{name}"]


def _default_environment(deployment: Deployment, bench: BuiltBench) -> dict[str, str]:
    """Return the variables that a program needs to find the GPU or to run under the emulator."""
    found: dict[str, str] = {}
    if bench.runtime == CUDA:
        found |= deployment.probe.find_gpu().environment
    if emulator := deployment.board.emulator:
        found["BENCHKIT_EMULATOR"] = shlex.join(emulator)
        if libraries := _CROSS_LIBRARIES.get(deployment.bundle.triple.partition("-")[0]):
            found["QEMU_LD_PREFIX"] = os.environ.get("QEMU_LD_PREFIX", libraries)
    return found


def _launcher(
    board: Board, bench: BuiltBench, call: Invocation, turns: Turns | None, variation: int
) -> list[str]:
    """Return the command that creates the bench's files on the board and starts the stopwatch."""
    folders = sorted({f"./{PurePosixPath(each).parent}" for each in bench.files} - {"./."})
    steps = [word for each in folders for word in ("mkdir", "-p", each)]
    for name, blob in bench.files.items():
        steps += ["copy" if name in call.inputs else "link", blob.sha256, f"./{name}"]
    assert bench.stopwatch
    # A program that runs alone also gets the disk space of the second side of an earlier pair.
    script = _SCRIPT.format(emulator=shlex.join(board.emulator), unused="" if turns else '"$2"1')
    folder = f"{board.scratch()}/command{'1' if turns and turns.side else ''}"
    subfolder = f"/{'x' * (1 + variation // 4096 % 64)}" if variation else ""
    places = board.path(""), folder, subfolder, bench.stopwatch.sha256
    return ["/bin/sh", "-c", script, "sh", *places, *steps, "--"]
