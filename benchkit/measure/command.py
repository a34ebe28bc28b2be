"""Runs a user's program once, in a fresh folder on the board."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

import msgspec

from benchkit import console, placeholders, secret
from benchkit.boards.board import Board
from benchkit.build.bundle import BuiltBench
from benchkit.build.tools import machine_of
from benchkit.config.commands import Invocation
from benchkit.config.runtimes import CUDA
from benchkit.config.tools import VARIABLE
from benchkit.errors import BenchkitError, last_line
from benchkit.measure.command_readings import readings_of
from benchkit.measure.deployment import Deployment
from benchkit.measure.printed import Reading, plain, read_printed
from benchkit.measure.stopwatch import Stopwatch
from benchkit.result import Problem

_NO_ROOM = 125
# Where Debian's libc6-*-cross packages put glibc.
_CROSS_LIBRARIES = {
    "aarch64": "/usr/aarch64-linux-gnu",
    "armv7": "/usr/arm-linux-gnueabihf",
    "riscv64gc": "/usr/riscv64-linux-gnu",
}
# Linked, since a program finds its libraries from where it really is. Inputs are copied, as it
# may change them. Each step is three arguments, since Linux allows one argument only 128 KiB.
_SCRIPT = f"""\
cd "$1" && top=$PWD && rm -rf "$2" && mkdir -p "$2" && cd "$2" || exit {_NO_ROOM}
copy() {{{{ cat "$top/files/$1" >"$2" || exit {_NO_ROOM}; }}}}
link() {{{{ ln "$top/files/$1" "$2" 2>/dev/null || copy "$@"; chmod 755 "$2"; }}}}
watch=$top/files/$3; shift 3
while [ "$1" != -- ]; do "$1" "$2" "$3"; shift 3; done
shift; exec {{emulator}} "$watch" "$@"
"""


@dataclass(frozen=True)
class Ran:
    seconds: float
    readings: tuple[Reading, ...]
    threads: int | None  # None if the program chooses their number itself
    cores: int


def run_command(
    deployment: Deployment, bench: BuiltBench, threads: int, timeout: int
) -> Ran | Problem:
    name, board = str(bench.name), deployment.board
    try:
        call = _invocation(bench)
        if call.secrets and not deployment.is_trusted:
            raise BenchkitError("--require-ssh gives a bundle no secrets. Limit it with `when`.")
        secrets = secret.values_of(call.secrets)
    except BenchkitError as fault:
        return Problem(name, str(fault))
    values = {**call.values, "threads": str(threads), **secrets}
    word, *arguments = (placeholders.fill(each, values) for each in call.run)
    if (program := _program(deployment, bench, word)) is None:
        return Problem(name, f"the board has no {call.run[0]}. Install it, or add it to `files`.")
    env = {key: placeholders.fill(each, values) for key, each in call.env.items()}
    asked = threads if call.has_threads or bench.threads != 1 else None
    cores = deployment.probe.cores_for_process(asked)
    watch = Stopwatch(board, _launcher(board, bench, call), cores, timeout, [*secrets.values()])
    timed = watch.run([*program, *arguments], _usual(deployment, bench) | env | secrets)
    if timed.wall is None and timed.done.status == _NO_ROOM:
        said = board.hide(last_line(timed.done.stderr))
        return Problem(name, f"its files cannot be laid out ({said}). Check the board's space.")
    if timed.fault or timed.wall is None:
        reason = timed.fault or "it was not timed."
        if timed.wall is not None and timed.done.stdout.strip() and not timed.done.stderr.strip():
            reason += f" It last said: {board.hide(last_line(timed.done.stdout)).rstrip('.')}."
        return Problem(name, reason, failed_gate=call.gate)
    if call.expect and not re.search(call.expect, plain(timed.done.stdout), re.MULTILINE):
        return Problem(name, f"wrong output: nothing in it matches {call.expect!r}.", True)
    try:
        printed = read_printed(bench.name, call, timed.done.stdout, timed.done.stderr)
    except BenchkitError as fault:
        return Problem(name, board.hide(str(fault)))
    for remark in printed.remarks:
        if deployment.is_first_of(name, remark.partition(",")[0]):
            console.notice(f"{name}: {remark}")
    readings = tuple(readings_of(bench.name, call, timed, printed.readings))
    return Ran(timed.wall, readings, asked, len(cores))


def _invocation(bench: BuiltBench) -> Invocation:
    """A bundle may be a fork's."""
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
    if not (call.run and is_inside and is_plain and bench.runner):
        raise BenchkitError("its entry in the bundle is damaged. Build it again.")
    return call


def _program(deployment: Deployment, bench: BuiltBench, word: str) -> list[str] | None:
    """By path, so that no search and no shell is timed."""
    name, emulator = str(PurePosixPath(word)), deployment.board.emulator
    if name not in bench.files:
        return [path] if (path := deployment.find(word)) else None
    if emulator and machine_of(bench.files[name]):
        return [deployment.find(emulator[0]) or emulator[0], *emulator[1:], f"./{name}"]
    return [f"./{name}"]


def _usual(deployment: Deployment, bench: BuiltBench) -> dict[str, str]:
    found: dict[str, str] = {}
    if bench.runtime == CUDA:
        found |= deployment.probe.find_gpu().environment
    if emulator := deployment.board.emulator:
        found["BENCHKIT_EMULATOR"] = shlex.join(emulator)
        if libraries := _CROSS_LIBRARIES.get(deployment.bundle.triple.partition("-")[0]):
            found["QEMU_LD_PREFIX"] = os.environ.get("QEMU_LD_PREFIX", libraries)
    return found


def _launcher(board: Board, bench: BuiltBench, call: Invocation) -> list[str]:
    folders = sorted({f"./{PurePosixPath(each).parent}" for each in bench.files} - {"./."})
    steps = [word for each in folders for word in ("mkdir", "-p", each)]
    for name, blob in bench.files.items():
        steps += ["copy" if name in call.inputs else "link", blob.sha256, f"./{name}"]
    assert bench.runner
    script = _SCRIPT.format(emulator=shlex.join(board.emulator))
    places = board.path(""), f"{board.scratch()}/command", bench.runner.file.sha256
    return ["/bin/sh", "-c", script, "sh", *places, *steps, "--"]
