"""Derives a metric's unit and better direction from its name, and whether it is a speed metric.

A speed metric is a bench's run time or rate, or the instruction count that is judged in their place
under an emulator. Memory, sizes, load times and other tools' percentiles are secondary metrics.
"""

import re

from benchkit.results import long_runs, token_readings
from benchkit.results.latencies import MISSED, SHARE, WORST, paced_reading

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
INSTRUCTIONS = "instructions"  # both the reading and the unit of an instruction count
# A language model has a count for each length, such as `instructions_pp512`.
_COUNT = re.compile(rf"[^.]+\.[^.]+\.{INSTRUCTIONS}(?:_{token_readings.PATTERN})?\.[^.]+")
# A language model's token rates: `pp512` reads a prompt of 512 tokens, and `tg128` generates 128.
_RATE = re.compile(rf"(?:^|\.){token_readings.PATTERN}(?:\.|$)")
_BYTES = re.compile(r"(?:^|\.)(?:rsz_at_|active_at_|(?:peak_memory|binary_size)(?:\.|$))")
_OTHER_TIME = re.compile(
    r"(?:^|\.)(?:time_to_|check_time(?:\.|$))|^bundle\.(bench_run|compile_)time"
    r"|^command\.[^.]+\.(wall|cpu)_time\."
)
_TAIL = re.compile(r"(?:latency|gpu_compute_time)_tail_p\d\d(?:_\d+)?(?:[.#]|$)")
_PASSED = re.compile(r"command\.[^.]+\.passed\.")


def number(value: object) -> float:
    """Return a JSON value as a float, or raise ValueError.

    null becomes NaN, because JSON has no NaN and writers put null in its place.
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str | None):
        raise ValueError(f"{value!r:.60} is not a number")
    return float("nan") if value is None else float(value)


def is_count(unit: str) -> bool:
    """Return whether values in this unit are instruction counts."""
    return unit == INSTRUCTIONS


def names_count(metric: str) -> bool:
    """Return whether a name is one that benchkit gives to the instruction count of a bench."""
    return bool(_COUNT.fullmatch(metric))


def is_emulators_count(metric: str, unit: str, emulated: bool) -> bool:
    """Return whether a value is an exact count from an emulator, not one that a program gave."""
    return emulated and is_count(unit) and names_count(metric)


def is_emulated_time(metric: str, unit: str, emulated: bool) -> bool:
    """Return whether a value is meaningless because it was emulated. Sizes and counts are valid."""
    return emulated and unit != "B" and not is_emulators_count(metric, unit, emulated)


def is_resident_memory(metric: str) -> bool:
    """Return whether a name is that of a process's resident memory, such as `peak_memory`."""
    return "".join(metric.split(".")[2:3]).startswith(("peak_memory", "rsz_at_"))


def count_name(metric: str) -> str | None:
    """Return the name of the count that stands in for a time or a rate, or None if unknown."""
    if len(parts := metric.split(".")) != 4:
        return None
    kind, name, reading, variant = parts
    has_length = kind == "llm" and _RATE.fullmatch(reading)
    return f"{kind}.{name}.{INSTRUCTIONS}{f'_{reading}' if has_length else ''}.{variant}"


def tail_name(reading: str, percent: float) -> str:
    """Return the name of a percentile that another tool gave, such as `latency_tail_p99_9`."""
    return f"{reading}_tail_p{percent:.12g}".replace(".", "_")


def better_of(metric: str) -> str:
    """Return "higher" for a language model's rates, and "lower" for every other name."""
    metric = long_runs.without_moment(metric)
    is_rate = _RATE.search(metric) and not (is_secondary(metric) or names_count(metric))
    return "higher" if is_rate else "lower"


def unit_of(metric: str) -> str:
    """Return the unit that a name such as `kind.name.evaltime.variant` implies, or "" if none."""
    if unit := long_runs.fixed_unit(metric := long_runs.without_moment(metric)):
        return unit
    if better_of(metric) == "higher":
        return "tok/s"
    if names_count(metric):
        return INSTRUCTIONS
    if paced := paced_reading(metric):
        return SHARE if paced == MISSED else "s"
    if ".evaltime." in f".{metric}.":
        return "s"
    return "B" if _BYTES.search(metric) else "s" if _OTHER_TIME.search(metric) else ""


def is_secondary(metric: str) -> bool:
    """Return whether a name is that of memory, a size, a load time or another secondary metric.

    Every unknown name counts as a speed metric, so that the gate also judges another tool's
    metrics.
    """
    reading = "".join(metric.split(".")[2:3])
    if reading == "evaltime" or _RATE.fullmatch(reading) or names_count(metric):
        return False
    if long_runs.is_circumstance(metric) or (reading == WORST and paced_reading(metric)):
        return True
    is_other_time = _OTHER_TIME.search(metric) or _TAIL.search(metric)
    return bool(_BYTES.search(metric) or is_other_time or _PASSED.match(metric))


def is_speed(metric: str, unit: str) -> bool:
    """Return whether a metric is a speed metric, rather than memory, a size or a load time."""
    return not is_secondary(metric) and unit != "B"
