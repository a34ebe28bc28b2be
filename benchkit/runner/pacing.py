"""The schedule of a paced run: one evaluation, or one step of a stream, is due in each period.

The due times are fixed in advance. An evaluation that finishes late delays the next one, and that
delay counts in the next one's latency.

`runner/__init__.py` defines the terms, and the parameters `program`, `memory` and `team`.
"""

import numpy as np

from benchkit.kernels.lang import (
    Pointer,
    at,
    inlined,
    is_null,
    kernel,
    load_pointer,
    never_inline,
    store_pointer,
    text,
    view,
)
from benchkit.runner import layout, system, thread_pool
from benchkit.runner.lines import say_numbers
from benchkit.runner.protocol import OVERTIME_NS, PacedLine

# The fields of a schedule. _DUE and _STARTED are those of the latest evaluation. _USAGE holds the
# totals of `system.usage` from before its sleep. A `PacedLine` for each evaluation follows them.
_PERIOD, _DUE, _STARTED, _FINISHED, _WANTED, _STOP_AT, _USAGE = range(7)
_TOTALS, _BLOCKS = 3, _USAGE + 2
_LINES, _LINE_WORDS = _USAGE + _TOTALS, len(PacedLine._fields)


@inlined
def _schedule(team: Pointer) -> Pointer:
    return load_pointer(at(team, thread_pool.SCHEDULE), np.int64)


@inlined
def is_paced(team: Pointer) -> bool:
    return not is_null(_schedule(team))


@kernel
def start(team: Pointer, period: int, evaluations: int, steps: int) -> bool:
    """Start a schedule now, with room for a last pass of `steps`. Return False without memory."""
    words = _LINES + _LINE_WORDS * (evaluations + steps)
    schedule = view(system.allocate(words * layout.WORD), np.int64)
    if is_null(schedule):
        return False
    for index in range(words):  # A page fault in the middle of the run would delay an evaluation.
        schedule[index] = 0
    schedule[_PERIOD], schedule[_WANTED], schedule[_DUE] = period, evaluations, system.clock()
    schedule[_STOP_AT] = schedule[_DUE] + 2 * period * evaluations + OVERTIME_NS
    store_pointer(at(team, thread_pool.SCHEDULE), schedule)
    return True


@kernel
def wants_more(team: Pointer) -> bool:
    """Return whether evaluations are left, and the run has not fallen too far behind for them."""
    schedule = _schedule(team)
    if schedule[_FINISHED] == 0:
        return True
    return bool(schedule[_FINISHED] < schedule[_WANTED] and system.clock() < schedule[_STOP_AT])


@kernel
def await_next(team: Pointer) -> None:
    """Sleep until the next evaluation is due."""
    never_inline()
    schedule = _schedule(team)
    system.usage(at(schedule, _USAGE))  # Read after the sleep, this would add to the latency.
    schedule[_DUE] += schedule[_PERIOD]
    now = system.clock()
    while now < schedule[_DUE]:
        system.sleep_until(schedule[_DUE])
        schedule[_BLOCKS] += 1
        now = system.clock()
    schedule[_STARTED] = now


@kernel
def note_end(team: Pointer) -> None:
    """Record that the evaluation has just finished."""
    never_inline()
    schedule, now = _schedule(team), system.clock()
    line = at(schedule, _LINES + _LINE_WORDS * schedule[_FINISHED])
    line[0], line[1] = now - schedule[_DUE], now - schedule[_STARTED]
    system.usage(at(line, 2))
    for index in range(_TOTALS):
        line[2 + index] -= schedule[_USAGE + index]
    schedule[_FINISHED] += 1


@kernel
def finish(team: Pointer) -> None:
    """End the schedule, and print the times of each evaluation."""
    schedule, team[thread_pool.SCHEDULE] = _schedule(team), 0
    for index in range(schedule[_FINISHED]):
        say_numbers(text("paced"), at(schedule, _LINES + _LINE_WORDS * index), _LINE_WORDS)
