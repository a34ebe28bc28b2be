"""Runs an engine's evaluations on the schedule that `runner/pacing.py` describes."""

import time
from collections.abc import Callable, Iterator

from benchkit.benches.net.driver.engine import Engine
from benchkit.runner.protocol import OVERTIME_NS, PacedLine
from benchkit.runner.python_shim import bk_sleep_until, usage


def run_paced(
    loaded: Engine, run: Callable[[], object], steps: int, period: int, evaluations: int
) -> list[PacedLine]:
    """Return the numbers of each evaluation or step.

    `run` runs a whole pass, which has this many `steps`.
    """
    clock, times = time.perf_counter_ns, list[PacedLine]()
    advance = run if steps == 1 else _endless_steps(loaded).__next__
    due = clock()
    stop_at = due + 2 * period * evaluations + OVERTIME_NS
    while not times or (len(times) < evaluations and clock() < stop_at):
        for _ in range(steps):
            due += period
            cpu, other_cpu, blocks = usage()
            while (started := clock()) < due:
                bk_sleep_until(due)
                blocks += 1
            advance()
            finished, after = clock(), usage()
            used = after[0] - cpu, after[1] - other_cpu, after[2] - blocks
            times.append(PacedLine(finished - due, finished - started, *used))
    return times


def _endless_steps(loaded: Engine) -> Iterator[object]:
    while True:
        yield from loaded.step_by_step()
