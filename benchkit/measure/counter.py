"""Runs emulated programs under the instruction counter, which is a plugin for qemu-user.

`runner/counter/plugin.c` says how the plugin works, and docs/reference/counts.md what is counted.
"""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from benchkit.boards.board import Board
from benchkit.build.counter import API_VERSIONS, ARCHITECTURES, MACHINES, build_plugin, build_trial
from benchkit.common.cache import Blob
from benchkit.common.errors import BenchkitError
from benchkit.common.program_output import log_output, with_output
from benchkit.config.platforms import Platform
from benchkit.config.target import Target
from benchkit.measure.count_file import MAX_BYTES, Count, CountFile, parse_counts

_TRIAL_COUNT = Count(loads=1000, stores=1000, other=2004)  # see runner/counter/trial.S
_TRIAL_SECONDS = 60
_REMEDY = (
    "Put a qemu-user with plugins on PATH, such as that of Debian 12. With Docker, "
    "`benchkit ci --qemu-script | sh -s DIR` installs it in DIR/bin."
)
# qemu finds the plugin in a variable. A flag would not reach a qemu that a script starts, and a
# path with a space in it would break an unquoted $BENCHKIT_EMULATOR. The other variables make
# OpenMP's idle threads sleep, since their spinning would be counted.
_SCRIPT = (
    ': >"$1" && export QEMU_PLUGIN="$2" OMP_WAIT_POLICY=passive GOMP_SPINCOUNT=0 KMP_BLOCKTIME=0 '
    '&& shift 2 && exec "$@"'
)


@dataclass(frozen=True)
class CountedRun:
    """One run of a program under the counter."""

    board: Board
    words: Sequence[str]  # to put before the command that starts the program
    file: str  # the name of the counter's file on the board

    def take_counts(self) -> CountFile:
        """Remove the counts from the board and return them, once the program has ended."""
        content = self.board.take(self.file, MAX_BYTES + 1)
        if content is None:
            raise BenchkitError(
                "its instruction counts were lost. Check the free space in benchkit's folder."
            )
        if len(content) > MAX_BYTES:
            raise BenchkitError(
                f"its instruction counts take over {MAX_BYTES >> 20} MiB. Use a smaller workload."
            )
        try:
            return parse_counts(content)
        except ValueError as error:
            raise BenchkitError(
                f"the file of its instruction counts is damaged: {error}. Run it again."
            ) from None


@dataclass(frozen=True)
class Counter:
    """The instruction counter on a board, built for the qemu that is there."""

    board: Board
    plugin: Blob
    folder: str  # the absolute path of benchkit's folder, as a program may change its own folder

    def new_run(
        self, *, marks: bool = False, stacks: bool = False, delay_seconds: int = 0
    ) -> CountedRun:
        """Prepare one run. `runner/counter/plugin.c` describes the arguments."""
        name = f"{self.board.scratch()}/counts-{uuid.uuid4().hex}"
        path, plugin = f"{self.folder}/{name}", f"{self.folder}/files/{self.plugin.sha256}"
        settings = [f"file={plugin}", f"out={path}", f"delay={delay_seconds}"]
        settings += ["marks=on"] * marks + ["stacks=on"] * stacks
        option = ",".join(each.replace(",", ",,") for each in settings)
        return CountedRun(self.board, ["/bin/sh", "-c", _SCRIPT, "sh", path, option], name)


def can_be_counted(target: Target) -> bool:
    """Return whether an emulator could count this target's instructions."""
    return bool(target.emulator) and target.recipe.platform.arch in ARCHITECTURES


def install_counter(board: Board, platform: Platform) -> Counter | str:
    """Put the counter on a board that has an emulator, and try it. Return it, or why it fails."""
    if platform.arch not in ARCHITECTURES:
        return "benchkit counts only the instructions of Arm and RISC-V. Give the target a host."
    if (machine := board.survey([]).machine) and machine not in MACHINES:
        return f"the counter does not run on {machine}. Emulate on x86-64 or on 64-bit Arm."
    for each in [machine] if machine else MACHINES:  # The board may have no `uname`.
        if isinstance(found := _install(board, each, build_trial(platform)), Counter):
            return found
        reason = found
    return log_output("the instruction counter", reason)


def _install(board: Board, machine: str, trial: Blob) -> Counter | str:
    """Return a counter for that machine which passes the trial, or why none does."""
    qemu, version = board.emulator[0].rpartition("/")[2], API_VERSIONS[0]
    folder = board.path("")
    if not board.shares_host_files:
        board.place([trial])  # This also makes the folder.
        folder = board.run(["/bin/sh", "-c", "pwd"], _TRIAL_SECONDS).stdout.removesuffix("\n")
    while True:
        counter = Counter(board, build_plugin(machine, version), folder)
        board.place([counter.plugin, trial])
        count, errors = _try(counter, trial)
        if count == _TRIAL_COUNT:
            return counter
        oldest = re.search(r"minimum version of (\d{1,9})", errors)
        if oldest and int(oldest[1]) > version:
            if (version := int(oldest[1])) not in API_VERSIONS:
                return f"{qemu} is newer than benchkit's counter. Update benchkit, or use qemu 10."
        elif not board.repair([counter.plugin, trial]):
            break
    # A qemu that is built without plugins ignores QEMU_PLUGIN.
    cause = "is built without plugins" if count == Count() else "fails with benchkit's plugin"
    reason = f"{qemu} {cause}, so it cannot count instructions. {_REMEDY}"
    return with_output(reason, errors)


def _try(counter: Counter, trial: Blob) -> tuple[Count | None, str]:
    """Run the trial program. Return its count, or None if it failed, and qemu's errors."""
    board, run = counter.board, counter.new_run()
    done = board.run([*run.words, *board.emulator, board.locate(trial)], _TRIAL_SECONDS)
    try:
        count = run.take_counts().whole
    except BenchkitError as error:
        board.clock.check("trying the instruction counter")
        return None, f"{done.stderr}\n{error}"
    return count if done.status == 0 else None, done.stderr
