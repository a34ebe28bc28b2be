"""The C shim and the stopwatch on kernels that differ from this machine's."""

import re
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

from benchkit.build import aot
from benchkit.build.stopwatch import build_stopwatch
from benchkit.kernels.codes import CORE
from benchkit.runner.protocol import End, Transcript
from tests.support.running import rig, shipped
from tests.support.tools import require, wait_until

# Two threads on one core, so that they sleep. The runner then finds that it has no program.
NO_PROGRAM = ["-4096", "-0", "-1", "2", "0", "0", "0", "1", "60"]
FUTEX_TIME64 = "futex_time64|syscall 422"  # qemu 7 has this call, but no name for it


def run_logged(folder: Path, *command: str | Path) -> tuple[Transcript, str]:
    """Return what a 32-bit Arm program says, and qemu's list of its system calls.

    Its input ends once it has waited for something.
    """
    log = folder / "calls"
    log.write_text("")
    emulator = [require("qemu-arm", "qemu-user"), "-strace", "-D", str(log)]
    pipe = subprocess.PIPE
    with subprocess.Popen([*emulator, *command], stdin=pipe, stdout=pipe, text=True) as process:
        wait_until(lambda: re.search(f"futex|poll|{FUTEX_TIME64}", log.read_text()))
        output = process.communicate(timeout=60)[0]
    return Transcript.parse(output), log.read_text()


def arm_runner_with(folder: Path, name: str, changes: dict[str, str]) -> Path:
    """Link a 32-bit Arm runner from a copy of the shim in which one file has been changed.

    The runner requires `vfpd32`, as a user's target may.
    """
    shim = shutil.copytree(aot.SHIM, folder / "shim")
    text = (shim / name).read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (shim / name).write_text(text)
    recipe = shipped("cortex-a7").recipe
    objects = [aot.build_object(recipe, family, CORE) for family in recipe.kernels]
    needing = replace(recipe, requires=(*recipe.requires, "vfpd32"))
    command = aot.shim_command(needing, [CORE], folder)
    aot.link([each.replace(str(aot.SHIM), str(shim)) for each in command], objects, folder)
    return folder / "runner"


def test_a_kernel_before_5_1_is_never_asked_for_a_64_bit_time(tmp_path):
    runner = rig("cortex-a7").deployment([]).command[-1]
    stopwatch = build_stopwatch(shipped("cortex-a7").recipe).path
    for command in ([runner, *NO_PROGRAM], [stopwatch, "s", "-1", "60", "--", "/bin/true"]):
        calls = run_logged(tmp_path, *command)[1]
        assert "clock_gettime(" in calls
        assert not re.search(f"clock_gettime64|{FUTEX_TIME64}|ppoll", calls)


def test_a_kernel_with_only_64_bit_times_is_asked_for_the_old_calls_once(tmp_path):
    """The old calls get numbers that no kernel has, so they fail as they do on such a kernel."""
    missing = {"FUTEX = 240": "FUTEX = 998", "CLOCK_GETTIME = 263": "CLOCK_GETTIME = 999"}
    runner = arm_runner_with(tmp_path, "linux_abi.h", missing)
    said, calls = run_logged(tmp_path, runner, *NO_PROGRAM)
    assert said.number("end") == End.BAD_PROGRAM
    assert calls.count("Unknown syscall 999") == 1
    assert calls.count("clock_gettime64") > 1
    assert 1 <= calls.count("Unknown syscall 998") <= 2  # both threads may try it at once
    assert 1 <= len(re.findall(FUTEX_TIME64, calls)) < 10  # a wait that failed would be repeated


def test_neon_implies_32_registers_although_a_64_bit_kernel_does_not_list_them(tmp_path):
    without_vfpd32 = {"return entry[1];": "return entry[1] & ~(type == AT_HWCAP ? 1UL << 19 : 0);"}
    runner = arm_runner_with(tmp_path, "linux.c", without_vfpd32)
    said = run_logged(tmp_path, runner, *NO_PROGRAM)[0]
    assert (said.texts("cpu_lacks"), said.text("kernels")) == ([], "neon32")


def test_vectors_are_found_when_the_runner_starts_with_sigchld_ignored():
    done = subprocess.run(
        rig("rvv256").deployment([]).command,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert Transcript.parse(done.stdout).text("kernels") == "rvv256"
