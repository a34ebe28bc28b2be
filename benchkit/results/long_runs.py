"""The names and the labels of the readings that long runs give: energy, and sustained speed."""

import re
from collections.abc import Sequence
from typing import Annotated

import msgspec

from benchkit.results import token_readings

ENERGY, JOULES = "energy", "J"
# These follow a reading, as in `evaltime_at_end`.
AT_START, AT_END, ON_AVERAGE = MOMENTS = "_at_start", "_at_end", "_on_average"
PEAK_TEMPERATURE, CELSIUS = "peak_temperature", "°C"
SUSTAINED = "sustained"  # the label of a speed at the end
DURATION = "duration"  # the label of a speed on average, and a built bench's fact, in seconds
MOST_POINTS = 120  # of a trace
# A program may print a `peak_temperature` of its own, which is judged.
COMMANDS_TEMPERATURE = f"sustained_{PEAK_TEMPERATURE}"
# A command bench may print any name but these, so its other names have no fixed meaning.
OF_A_COMMAND = (COMMANDS_TEMPERATURE, *(f"evaltime{each}" for each in MOMENTS))
_READING = re.compile(
    rf"(?:matmul|net|kernel|llm|command(?=\.[^.]+\.(?:{'|'.join(OF_A_COMMAND)})\.))\.[^.]+\."
    rf"(?:(?P<energy>{ENERGY}(?:_{token_readings.PATTERN})?)"
    rf"|(?P<heat>{PEAK_TEMPERATURE}|{COMMANDS_TEMPERATURE})"
    rf"|(?P<speed>\w+?)(?P<when>{'|'.join(MOMENTS)}))\.[^.]+"
)
_ENERGY = re.compile(rf"((?:matmul|net|kernel|llm|command)\.[^.]+\.){ENERGY}(\.[^.]+)")
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
_Text = Annotated[str, msgspec.Meta(max_length=200)]


class Trace(msgspec.Struct, frozen=True, omit_defaults=True):
    """The course of a sustained run. The lists have an entry for each segment, or none at all."""

    seconds: Sequence[_Amount]  # the end of the segment
    value: Sequence[_Amount]  # in the metric's unit
    celsius: Sequence[float | None] = ()
    hz: Sequence[_Amount | None] = ()
    watts: Sequence[float | None] = ()


class Sustained(msgspec.Struct, frozen=True, omit_defaults=True):
    """The label `sustained`: what one speed did during a sustained run."""

    duration: _Amount
    start: _Amount
    end: _Amount
    throttled_at: _Amount | None
    trace: Trace
    throttled_by: _Text = ""
    mean: _Amount | None = None


class Power(msgspec.Struct, frozen=True):
    """The labels of a metric of energy."""

    sensor: _Text
    watts: _Amount
    idle_watts: _Amount
    per: _Text  # "evaluation", "step" or "token"


def sustained_in(label: object) -> Sustained | None:
    """Return the content of a label `sustained`, or None if it is absent or malformed."""
    try:
        return msgspec.convert(label, Sustained)
    except msgspec.ValidationError:
        return None


def power_in(labels: object) -> Power | None:
    """Return the power in a metric's labels, or None if they have none or it is malformed."""
    try:
        return msgspec.convert(labels, Power)
    except msgspec.ValidationError:
        return None


def fixed_unit(metric: str) -> str | None:
    """Return the unit of a metric of energy or of temperature, or None for any other name."""
    found = _READING.fullmatch(metric)
    return None if not found or found["speed"] else JOULES if found["energy"] else CELSIUS


def time_of(metric: str) -> str | None:
    """Return the name of the time that a metric `energy` depends on, or None for any other name."""
    return f"{found[1]}evaltime{found[2]}" if (found := _ENERGY.fullmatch(metric)) else None


def without_moment(metric: str) -> str:
    """Return a metric's name without the ending, such as `_at_end`, that a sustained run adds."""
    if (found := _READING.fullmatch(metric)) and found["when"]:
        return metric[: found.start("when")] + metric[found.end("when") :]
    return metric


def traced_by(metric: str) -> str:
    """Return the name of the speed at the end, which has the trace, for a sustained run's speed."""
    return re.sub(rf"(?:{AT_START}|{ON_AVERAGE})\.", f"{AT_END}.", metric, count=1)


def is_circumstance(metric: str) -> bool:
    """Return whether a metric only describes a sustained run: its start, or its temperature."""
    found = _READING.fullmatch(metric)
    return bool(found and (found["heat"] or found["when"] == AT_START))
