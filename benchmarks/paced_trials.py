"""Runs the real gates on a paced kernel, with and without a stall of 5 ms in 2% of its calls.

    python -m benchmarks.paced_trials [--trials 10] [--period "20 ms"] [--nights 9] [--busy] ...

Each trial runs `ab` and `bench --compare` on both builds. The history is that of `--nights` runs of
the base, which are recorded as one a day. `--roots` sets the stall's length, and its default takes
about 5 ms on a Zen 5. Every call also does a third as much work. With `--busy`, a process on each
core interrupts the trials as on the noisy board of `paced_tails`. Other flags go to benchkit.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchkit.common.git import Repository
from benchkit.history.trees import IDENTITY
from benchkit.results.result import timestamp
from benchmarks.paced_tails import BOARDS, LENGTH_SPREAD

# A kernel has no state of its own, so an intrinsic gives it a counter of its calls. The stall is a
# chain of square roots, which the compiler cannot leave out.
KERNEL = """\
import numpy as np
from llvmlite import ir
from numba import extending, types

ONE_IN, USUAL_ROOTS, STALL_ROOTS = {one_in}, {usual}, {stall}


@extending.intrinsic
def count_call(_):
    def emit(context, builder, *_):
        calls = ir.GlobalVariable(builder.module, ir.IntType(64), "calls")
        calls.linkage, calls.initializer = "internal", ir.IntType(64)(0)
        return builder.atomic_rmw("add", calls, ir.IntType(64)(1), "monotonic")

    return types.int64(), emit


def smooth(x, out):
    for i in range(1, len(x) - 1):
        out[i] = (x[i - 1] + x[i] + x[i + 1]) / 3
    root = x[0]
    for _ in range(USUAL_ROOTS + STALL_ROOTS * (count_call() % ONE_IN == ONE_IN - 1)):
        root = np.sqrt(root + 2)
    out[0] = root < 0


def inputs():
    return np.random.rand(200_000), np.zeros(200_000)


def reference(x, out):
    out[1:-1] = (x[:-2] + x[1:-1] + x[2:]) / 3
"""
ENTRY = '[[bench]]\nkind = "kernel"\nname = "smooth"\nfile = "smooth.py"\nperiod = "{period}"\n'


def _interrupt(core: int) -> None:
    """Use a core for a moment, again and again, at the times of the simulation's noisy board."""
    board, dice = BOARDS["noisy"], random.Random(core)
    os.sched_setaffinity(0, {core})
    while True:
        time.sleep(dice.expovariate(board.mean_interruptions))
        until = time.thread_time() + board.length * dice.lognormvariate(0, LENGTH_SPREAD)
        while time.thread_time() < until:
            pass


def _commit(repository: Repository, usual: int, stall: int) -> str:
    (repository.root / "smooth.py").write_text(KERNEL.format(one_in=50, usual=usual, stall=stall))
    repository.run("add", "smooth.py", "manifests")
    repository.run("commit", "--quiet", "-m", "Vary the stall", env=IDENTITY)
    return repository.require_commit("HEAD")


def _fails(root: Path, *arguments: str) -> bool:
    """Run a task, and return whether it fails one of the paced readings."""
    started, command = time.monotonic(), [sys.executable, "-m", "benchkit", *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    print(f"{done.stdout}{arguments[0]}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    accept = "".join(done.stdout.partition("benchkit accept")[2].splitlines()[:1])
    return any(f".{each}." in accept for each in ("p50", "p99", "missed"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--period", default="20 ms")
    parser.add_argument("--nights", type=int, default=9)
    parser.add_argument("--roots", type=int, default=800_000, help="the square roots in a stall")
    parser.add_argument("--busy", action="store_true")
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        (repository := Repository(root := Path(scratch))).run("init", "--quiet", "-b", "main")
        (root / "manifests").mkdir()
        (root / "manifests/default.toml").write_text(ENTRY.format(period=given.period))
        base = _commit(repository, usual := given.roots // 3, 0)
        for night in range(given.nights, 0, -1):
            _fails(root, "bench", "--no-record", "--output", "night", *flags)
            (path,) = (root / "night").iterdir()
            started = timestamp(datetime.now(UTC) - timedelta(night))
            path.write_text(json.dumps(json.loads(path.read_bytes()) | {"started": started}))
            _fails(root, "append", "--results", "night")
        repository.run("switch", "--quiet", "--create", "stall")
        heads = {"equal": base, "stall": _commit(repository, usual, given.roots)}
        failures = Counter[str]()
        for core in os.sched_getaffinity(0) if given.busy else ():
            multiprocessing.Process(target=_interrupt, args=(core,), daemon=True).start()
        for _ in range(given.trials):
            for name, head in heads.items():
                # The resolution applies only to `evaltime`, which is not scored here.
                ab = "ab", "--base", base, "--head", head, "--resolution", "20"
                failures[f"ab, {name}"] += _fails(root, *ab, *flags)
                if given.nights:
                    bench = "bench", "--ref", head, "--compare", "--no-record"
                    failures[f"history, {name}"] += _fails(root, *bench, *flags)
    for name, count in failures.items():
        print(f"{name}: a paced reading failed in {count} of {given.trials} runs")


if __name__ == "__main__":
    main()
