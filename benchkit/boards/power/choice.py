"""Chooses the meter for a bench, and measures the board's idle power with it."""

import time
from functools import cached_property

from benchkit.analysis.power import PowerReading, mean_watts
from benchkit.boards.board import Board
from benchkit.boards.cleanup_shell import CleanupShell
from benchkit.boards.cuda.detection import Detection
from benchkit.boards.gpu import is_integrated
from benchkit.boards.polling import QUICKEST_SECONDS
from benchkit.boards.power import rails
from benchkit.boards.power.meters import CommandMeter, Meter, NvmlMeter, PmicMeter, RailMeter
from benchkit.common import console
from benchkit.common.errors import BenchkitError, suggest
from benchkit.common.program_output import with_output
from benchkit.config.energy import EnergySettings
from benchkit.config.target import Target

_READINGS_WANTED = 5  # a slow meter is read for long enough to give this many
# A meter's first readings may fail, as while a serial port is opened. It is asked once more after
# each of these pauses, in seconds.
_PAUSES = (0.1, 0.5, 1.5)


class MeterError(BenchkitError):
    """The sensor that a target names cannot be used."""


class Meters:
    """A board's power sensors. They are looked for when one is first needed."""

    def __init__(self, board: Board, shell: CleanupShell, target: Target) -> None:
        self._board, self._shell, self._target = board, shell, target
        self._settings = target.energy or EnergySettings()
        self.gpu: Detection | None = None  # None until a bench uses the GPU
        self.failure: str | None = None  # the message of a MeterError, once one has been raised

    def for_bench(self, *, on_gpu: bool = False, on_device: bool = False) -> Meter | None:
        """Return the meter that sees a bench's work, or None if there is none.

        `on_device` says that an engine may compute on some GPU or NPU. The board must be idle.
        Raise MeterError if the target names a sensor that gives no reading.
        """
        if self._target.energy is None:
            return None
        if self.failure:
            raise MeterError(self.failure)
        if self._is_named:
            meter = self._named
        elif on_gpu and not (self.gpu and is_integrated(self.gpu.capability)):
            meter = self._card
        else:
            meter = self._found
            if meter and on_device and not meter.sees_devices:
                return None
        if meter and meter.idle_watts is None:
            meter.idle_watts = self._idle_watts(meter)
        # A virtual machine may have a sensor that always reads 0.
        return meter if meter and (self._is_named or meter.idle_watts) else None

    def why_unused(self) -> str | None:
        """Return why `for_bench` has no meter for a CPU, or None if the board has no sensor."""
        if self._target.energy is None:
            return None
        if self._found:
            return f"{self._found.name} shows no power"
        if names := ", ".join(each.name for each in self._rails):
            return f"no rail is known to cover the board. Choose `energy.rails` from: {names}"
        if any("/class/powercap/" in path for path in self._files):
            return "only root may read RAPL. Make /sys/class/powercap/*/energy_uj readable"
        return None

    @property
    def is_asked_for(self) -> bool:
        """Whether the target's file turns energy on, rather than leaving it to the default."""
        return "energy" in self._target.sources and self._target.energy is not None

    @property
    def _is_named(self) -> bool:
        return bool(self._settings.rails or self._settings.command or self._settings.board_command)

    @cached_property
    def _files(self) -> dict[str, str]:
        return self._board.survey([f"{self._target.sysfs}/{each}" for each in rails.FILES]).files

    @cached_property
    def _rails(self) -> list[rails.Rail]:
        return rails.rails_in(self._files)

    @cached_property
    def _found(self) -> Meter | None:
        # Most boards have no PMIC, and must not wait for one.
        if self._answers(pmic := PmicMeter(self._shell), waits=False):
            return pmic
        supply = rails.whole_supply(self._rails)
        return meter if supply and self._answers(meter := RailMeter(self._shell, supply)) else None

    @cached_property
    def _card(self) -> Meter | None:
        if not (self.gpu and self.gpu.smi):
            return None
        meter = NvmlMeter(self._shell, self.gpu.smi, self.gpu.card.handle)
        return meter if self._answers(meter) else None

    @cached_property
    def _named(self) -> Meter | None:
        if self._settings.rails:
            return self._required(RailMeter(self._shell, self._named_rails()), "Check its rails")
        remedy = "Make its command print a power, such as `5.2 W`, as its last line"
        return self._required(CommandMeter(self._board, self._shell, self._settings), remedy)

    def _named_rails(self) -> list[rails.Rail]:
        by_name = {each.name: each for each in self._rails}
        for name in self._settings.rails:
            if name not in by_name:
                remedy = suggest(name, by_name) if by_name else "It has none that can be read."
                raise self._error(f"the board has no rail {name!r:.60}. {remedy}")
        chosen = [by_name[name] for name in self._settings.rails]
        if found := rails.overlap(chosen):
            whole, part = (each.name for each in found)
            raise self._error(f"{part} is a part of {whole}, and would count twice. Remove one.")
        return chosen

    def _required(self, meter: Meter, remedy: str) -> Meter:
        if not self._answers(meter):
            message = f"the sensor gave no reading in {len(_PAUSES) + 1} tries. {remedy}."
            raise self._error(with_output(message, meter.complaint))
        return meter

    def _error(self, message: str) -> MeterError:
        # The message may be published, so it has the file's name but not its folder.
        source = self._target.sources.get("energy")
        self.failure = f"{source.name if source else self._target.name}: energy: {message}"
        return MeterError(self.failure)

    def _answers(self, meter: Meter, *, waits: bool = True) -> bool:
        """Return whether the meter gives a reading, and set how long it is read."""
        settings = self._settings
        for pause in (0, *_PAUSES) if waits else (0, 0):
            time.sleep(pause)
            self._board.clock.check("reading its power sensor")
            started = time.monotonic()
            if meter.read():
                break
        else:
            return False
        slowest = _READINGS_WANTED * (time.monotonic() - started + QUICKEST_SECONDS)
        meter.seconds = settings.seconds or max(meter.seconds, slowest)
        if settings.settle_seconds is not None:
            meter.settle_seconds = settings.settle_seconds
        return True

    def _idle_watts(self, meter: Meter) -> float:
        console.progress(f"measuring the idle power ({meter.name})")
        time.sleep(meter.settle_seconds)
        started, readings = time.monotonic(), list[PowerReading | None]()
        while time.monotonic() - started < meter.seconds or len(readings) < 2:
            self._board.clock.check("measuring its idle power")
            readings.append(meter.read())
            time.sleep(QUICKEST_SECONDS)
        return max(mean_watts(list(filter(None, readings)), [(started, time.monotonic())]) or 0, 0)
