"""Combines what the board measured of a command with what the command printed."""

from benchkit.config.commands import Invocation
from benchkit.measure.printed import OWN_READINGS, PASSED, Reading
from benchkit.measure.stopwatch import Timed
from benchkit.names import BenchName


def readings_of(
    name: BenchName, call: Invocation, timed: Timed, own: list[Reading]
) -> list[Reading]:
    if call.gate:
        return [Reading(name.metric(PASSED), 1, "", "higher")]
    measured = dict(zip(OWN_READINGS, (timed.wall, timed.cpu, timed.peak_bytes), strict=True))
    # A harness runs for as long as it likes, so its wall time says nothing of speed.
    if not any(each.is_speed for each in own):
        measured = {"evaltime": timed.wall} | measured
    return own + [
        Reading(name.metric(reading), value, "B" if reading == "peak_memory" else "s", "lower")
        for reading, value in measured.items()
        if value is not None
    ]
