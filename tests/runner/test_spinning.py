"""How long a waiting thread spins, read from qemu's log of its system calls."""

import re
import subprocess

import pytest

from tests.support.running import rig
from tests.support.tools import wait_until

CLOCK_READ = re.compile(r"clock_gettime\w*\(.*tv_sec ?= ?(\d+),tv_nsec ?= ?(\d+)")


@pytest.mark.parametrize("key", ["cortex-a55", "cortex-a7", "rvv256", "avx2"])
def test_an_idle_thread_spins_for_milliseconds_and_seldom_reads_the_clock(key, tmp_path):
    emulator, *command = rig(key).deployment([]).command
    logging = ["-d", "strace,tid", "-D", str(tmp_path / "%d")]
    # The first thread waits for a program that never comes, so the second gets no order.
    arguments = ["-4096", "-0", "-1,-1", "2", "0", "0", "0", "1", "60"]
    with subprocess.Popen(
        [emulator, *logging, *command, *arguments], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as runner:

        def log_of_sleeper() -> str:
            logs = [each.read_text() for each in tmp_path.iterdir() if int(each.name) != runner.pid]
            return next((each for each in logs if "FUTEX_WAIT" in each), "")

        log = wait_until(log_of_sleeper, 30)
    reads = [int(seconds) * 10**9 + int(ns) for seconds, ns in CLOCK_READ.findall(log)]
    # qemu makes Arm's `yield` much faster once there are two threads, which shortens a round.
    assert 2 <= len(reads) < (1000 if key.startswith("cortex") else 30), log
    assert reads[-1] - reads[0] >= 3_000_000
    assert reads[-2] - reads[0] < 3_000_000
