"""Takes one sample in the way that `runner/main.py` does: load, check, time, and check again."""

import contextlib
import gc
import itertools
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchkit.benches.net.driver.checks import Checks
from benchkit.benches.net.driver.engine import Engine, NodeTime
from benchkit.benches.net.driver.main import import_module, load, read_job, say, work_of
from benchkit.benches.net.driver.pacing import run_paced
from benchkit.runner import protocol
from benchkit.runner.protocol import BATCHES_WANTED, MAX_BATCHES, REFILL_NS, End
from benchkit.runner.python_shim import bk_hand_over, bk_resident, bk_set_deadline


def take_sample(engine: type[Engine], arguments: Sequence[str]) -> End:
    """Measure the job that the runner's arguments name, and print the runner's protocol."""
    if len(arguments) not in (protocol.ARGUMENTS, protocol.PACED_ARGUMENTS):
        return End.BAD_ARGUMENTS
    threads, slot, warm_up, budget, batches, deadline, *pace = map(
        int, arguments[protocol.THREADS :]
    )
    cores = [int(each) for each in arguments[protocol.CORES].split(",")]
    bk_set_deadline(deadline)
    try:
        is_pinned = _pin(0, cores)  # The threads that the engine starts inherit these cores.
    except OSError:
        return End.CANNOT_PIN
    say("core", cores[0] if is_pinned else -1)
    say("spins", int(threads <= len(cores)))
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    job = read_job(arguments[protocol.PROGRAM])
    say("interpreter_bytes", bk_resident())
    import_module(engine, engine.module)
    work = work_of(job, arguments[protocol.WEIGHTS], threads)
    checks = Checks(engine, work, job["checks"])
    loaded = load(engine, work._replace(is_profiled=slot == protocol.PROFILE))
    say("resident_bytes", bk_resident())

    if batches < 0:
        _await_turn()
    run = loaded.warm_up()
    peak_bytes = _highest_resident()  # This is read before the check takes memory of its own.
    if is_pinned and not engine.uses_device(job["settings"]):
        _pin_each_thread(cores, threads)
    if slot == protocol.PROFILE:
        _say_nodes(loaded.profile(batches))
    if not checks.pass_before_timing(loaded.outputs()):
        return End.WRONG_OUTPUT
    # With time slices the engine has one core, so the process's CPU time covers all its work.
    clock = time.process_time_ns if slot == protocol.SLICED else time.perf_counter_ns
    least_warm_up = 0 if slot == protocol.SEGMENTS else warm_up
    measure = partial(_say_batches, loaded, run, clock, least_warm_up, budget, batches)
    if pace:
        measure()
        if not checks.pass_again(loaded.outputs()):
            return End.WRONG_OUTPUT
        measure = partial(_say_paced, loaded, run, len(work.steps), *pace)
    if slot != protocol.SEGMENTS:
        measure()
    elif not _in_segments(measure, loaded, checks, warm_up):
        return End.WRONG_OUTPUT
    peak_bytes, outputs = max(peak_bytes, bk_resident()), loaded.outputs()
    if not checks.pass_in_each_step(loaded):
        return End.WRONG_OUTPUT
    del loaded, run, measure  # The last check may load another model.
    gc.collect()
    if not checks.pass_after_timing(outputs):
        return End.WRONG_OUTPUT
    say("peak_bytes", peak_bytes)
    return End.OK


def _say_batches(
    loaded: Engine, run: Callable[[], object], clock: Callable[[], int], *limits: int
) -> None:
    """Time the batches and print them. The host uses them only if the later checks pass."""
    loops, times = _measure(loaded, run, clock, *limits)
    say("loops", loops)
    for each in times:
        say("batch_ns", each)


def _say_paced(loaded: Engine, run: Callable[[], object], *schedule: int) -> None:
    loaded.poison_outputs()
    for each in run_paced(loaded, run, *schedule):
        say("paced", " ".join(map(str, each)))


def _in_segments(
    measure: Callable[[], None], loaded: Engine, checks: Checks, nanoseconds: int
) -> bool:
    """Measure again and again for this long. Return False as soon as an output is wrong."""
    say("segment_ns", started := time.perf_counter_ns())
    while True:
        measure()
        if not checks.pass_again(loaded.outputs()):
            return False
        gc.collect(0)  # The collector is off, and a run may last for hours.
        say("segment_ns", now := time.perf_counter_ns())
        if now - started >= nanoseconds:
            return True


def _measure(
    loaded: Engine,
    run: Callable[[], object],
    clock: Callable[[], int],
    warm_up: int,
    budget: int,
    min_batches: int,
) -> tuple[int, list[int]]:
    """Return the number of passes in a batch, and the nanoseconds of each batch."""

    def batch(loops: int) -> int:
        started = clock()
        for _ in itertools.repeat(None, loops):
            run()
        return max(1, clock() - started)

    gc.disable()
    loaded.poison_outputs()
    loops, took = 1, batch(1)
    if took >= budget and warm_up == 0 and min_batches == 1:
        return loops, [took]
    spent, target = took, budget // BATCHES_WANTED
    while spent < warm_up or took < target // 2:
        loops = max(1, min(loops * 10, loops * target // took))
        took = batch(loops)
        spent += took
    loaded.poison_outputs()
    times: list[int] = []
    while len(times) < MAX_BATCHES and (
        len(times) < abs(min_batches) or (sum(times) < budget and min_batches >= 0)
    ):
        if min_batches < 0:
            _yield_turn()
            if took < REFILL_NS * loops:
                batch(1)  # This refills the caches, which the other side has used.
        times.append(batch(loops))
    if min_batches < 0:
        _yield_turn()  # The check must not run during the other side's last batch.
    return loops, times


def _await_turn() -> None:
    os.read(0, 1)


def _yield_turn() -> None:
    bk_hand_over()
    _await_turn()


def _pin(thread: int, cores: Sequence[int]) -> bool:
    """Confine a thread to these cores. Return False if this system does not pin threads."""
    if sys.platform == "linux" and min(cores) >= 0:
        os.sched_setaffinity(thread, cores)
        return True
    return False


def _pin_each_thread(cores: Sequence[int], threads: int) -> None:
    """Give each thread its own core, unless the engine has threads besides its workers."""
    with contextlib.suppress(OSError):
        workers = sorted(
            {int(each.name) for each in Path("/proc/self/task").iterdir()} - {os.getpid()}
        )
        if len(workers) == threads - 1:
            for thread, core in zip([0, *workers], itertools.cycle(cores)):
                _pin(thread, [core])


def _highest_resident() -> int:
    """Return the most bytes that this process has had resident, or -1 if Linux does not say."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return -1


def _say_nodes(passes: Sequence[Sequence[NodeTime]]) -> None:
    """Report each node's shortest time. The parts of one node of the file are added up."""
    described: dict[str, NodeTime] = {}
    shortest: dict[str, int] = {}
    for nodes in passes:
        totals: dict[str, int] = {}
        for node in nodes:
            totals[node.name] = totals.get(node.name, 0) + node.nanoseconds
            # A node is described by its longest part, and not by a reordering beside it.
            if node.nanoseconds > described.setdefault(node.name, node).nanoseconds:
                described[node.name] = node
        shortest.update({name: min(ns, shortest.get(name, ns)) for name, ns in totals.items()})
    for name, node in described.items():
        texts = (re.sub(r"\s", " ", each) for each in ("", node.operator, node.shapes, name))
        say("node", "\t".join([str(max(shortest[name], 0)), *texts]))
