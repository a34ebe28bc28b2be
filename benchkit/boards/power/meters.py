"""The meters, each of which reads one kind of power sensor."""

import math
import re
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from benchkit.analysis.power import EnergyCounter, PowerReading
from benchkit.boards.board import Board
from benchkit.boards.cleanup_shell import CleanupShell
from benchkit.boards.local import local_board
from benchkit.boards.power.rails import RAPL, Rail
from benchkit.common.program_output import without_colour
from benchkit.config.energy import ENERGY_UNITS, POWER_UNITS, EnergySettings

COMMAND_SECONDS = 10  # the longest that a meter's command may take
_Values = tuple[float, tuple[EnergyCounter, ...]]  # the watts and the counters of a `PowerReading`
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE][-+]?[0-9]{1,2})?"


class Meter(ABC):
    """A power sensor, and how long it must be read."""

    name: str  # this is published
    settle_seconds: float  # how long its readings take to follow a change of load
    seconds = 2.0  # how long its readings are averaged
    idle_watts: float | None = None  # the power without a bench, once it has been measured
    sees_devices = True  # False if it leaves out a GPU or an NPU that has a supply of its own
    complaint = ""  # what it printed when it last gave no reading

    def read(self) -> PowerReading | None:
        """Return a reading, timed on the host's monotonic clock, or None if it gave none."""
        asked = time.monotonic()
        if values := self._parse(answer := self._ask()):
            return PowerReading((asked + time.monotonic()) / 2, *values)
        self.complaint = f"{answer}\n{self._errors()}"
        return None

    def _errors(self) -> str:
        """Return the error output of the last `_ask`, if its answer does not include that."""
        return ""

    @abstractmethod
    def _ask(self) -> str:
        """Return what the sensor prints now."""

    @abstractmethod
    def _parse(self, answer: str) -> _Values | None:
        """Return the values in an answer, or None unless it has all of them."""


class RailMeter(Meter):
    """The sum of some hwmon rails or RAPL zones."""

    def __init__(self, shell: CleanupShell, rails: Sequence[Rail]) -> None:
        self._shell, self._rails = shell, rails
        self._files = [file for rail in rails for file in rail.files]
        chips, names = dict.fromkeys(e.chip for e in rails), "+".join(e.name for e in rails)
        self.name = names if "/" in names else f"{'+'.join(chips)} {names}"
        self.sees_devices = RAPL not in chips
        if all(each.is_counter for each in rails):
            self.settle_seconds, self.seconds = 0.1, 1.0 if RAPL in chips else 2.0
        else:
            # A reading may be one average old, and that average may have begun before the load.
            self.settle_seconds = max(0.5, *(2 * each.average_seconds for each in rails))

    def _ask(self) -> str:
        # `grep` would end each value with a newline too, but not every board has it.
        return self._shell.ask(f"cat {shlex.join(self._files)} 2>&1")

    def _parse(self, answer: str) -> _Values | None:
        numbers = list(map(int, re.findall(r"(?m)^-?[0-9]{1,20}$", answer)))
        if len(numbers) != len(self._files):
            return None
        watts, counters, by_file = 0.0, [], dict(zip(self._files, numbers, strict=True))
        for rail in self._rails:
            value = math.prod(by_file[each] for each in rail.files) / 1e6
            if rail.is_counter:
                counters.append(EnergyCounter(value, rail.wraps_at and rail.wraps_at / 1e6))
            else:
                watts += value
        return watts, tuple(counters)


class PmicMeter(Meter):
    """The sum of the outputs of a Raspberry Pi 5's power management chip (PMIC).

    Each output has a line such as `VDD_CORE_A current(7)=1.91102000A`, and one for its voltage. The
    5 V input and the clock's battery have only a voltage, and so are left out.
    """

    name, settle_seconds = "Raspberry Pi PMIC", 0.2

    def __init__(self, shell: CleanupShell) -> None:
        self._shell = shell

    def _ask(self) -> str:
        return self._shell.ask("vcgencmd pmic_read_adc </dev/null 2>&1")

    def _parse(self, answer: str) -> _Values | None:
        amperes = dict(re.findall(rf"(\w+)_A current\(\d+\)=({_NUMBER})A", answer))
        volts = dict(re.findall(rf"(\w+)_V volt\(\d+\)=({_NUMBER})V", answer))
        if not amperes or amperes.keys() - volts.keys():
            return None
        return sum(float(each) * float(volts[rail]) for rail, each in amperes.items()), ()


class NvmlMeter(Meter):
    """The power of a whole NVIDIA card, which nvidia-smi reads from NVML."""

    # From Ampere on, `power.draw` is the average of the last second.
    name, settle_seconds = "NVML power.draw", 1.2

    def __init__(self, shell: CleanupShell, smi: str, card: str) -> None:
        query = [smi, "-i", card, "--format=csv,noheader,nounits", "--query-gpu=power.draw"]
        self._shell, self._query = shell, shlex.join(query)

    def _ask(self) -> str:
        return self._shell.ask(f"{self._query} </dev/null")

    def _parse(self, answer: str) -> _Values | None:
        return (float(answer), ()) if re.fullmatch(_NUMBER, answer.strip()) else None


class CommandMeter(Meter):
    """A user's command, whose last line is a power or a count of energy, such as `5.2 W`."""

    settle_seconds = 1.0

    def __init__(self, board: Board, shell: CleanupShell, settings: EnergySettings) -> None:
        self.name, self._unit = settings.name, settings.unit
        self._command = (
            _OnHost(settings.command)
            if settings.command
            else _OnBoard(board, shell, str(settings.board_command))
        )
        self._status: int | None = 0
        self._stdout = ""

    def _ask(self) -> str:
        self._status, self._stdout = self._command.run()
        return self._stdout if self._status == 0 else ""

    def _errors(self) -> str:
        status, stderr = self._status, self._command.stderr()
        ending = f"ended with status {status}" if status else f"took over {COMMAND_SECONDS} s"
        return stderr if status == 0 else f"{self._stdout}\n{stderr}\n(it {ending})"

    def _parse(self, answer: str) -> _Values | None:
        line = without_colour(answer).strip().rpartition("\n")[2].strip()
        if not (
            found := re.fullmatch(rf"({_NUMBER})\s*(\S*)", re.sub("[\u00b5\u03bc]", "u", line))
        ):
            return None
        value, unit = float(found[1]), found[2] or self._unit
        if unit in ENERGY_UNITS:
            return 0.0, (EnergyCounter(value * ENERGY_UNITS[unit]),)
        return (value * POWER_UNITS[unit], ()) if unit in POWER_UNITS else None


class _OnHost:
    """A meter's command that runs on the host."""

    def __init__(self, command: str) -> None:
        self._command, self._stderr = command, ""

    def run(self) -> tuple[int | None, str]:
        """Return its status, which is None after a timeout, and its standard output."""
        done = local_board().run(["sh", "-c", self._command], COMMAND_SECONDS)
        self._stderr = done.stderr
        return done.status, done.stdout

    def stderr(self) -> str:
        return self._stderr


class _OnBoard:
    """A meter's command that runs in the board's cleanup shell.

    Its stderr goes to a file. A pipe would block the shell for as long as a child kept it open.
    """

    def __init__(self, board: Board, shell: CleanupShell, command: str) -> None:
        self._shell, self._command = shell, shlex.quote(command)
        self._file = board.for_shell(f"meter-{board.tag}")
        shell.ask(f"mkdir -p {board.for_shell('.')}; {shell.on_leaving(f'rm -f {self._file}')}")

    def run(self) -> tuple[int | None, str]:
        """Return its status, which is None after a timeout, and its standard output."""
        # A command that hangs would block the cleanup shell, and the board's lock would be lost.
        limit = f"t=; command -v timeout >/dev/null && t='timeout {COMMAND_SECONDS}'"
        line = f'{limit}; $t sh -c {self._command} </dev/null 2>{self._file}; echo " $?"'
        output, _, status = self._shell.ask(line).rstrip().rpartition(" ")
        # GNU's `timeout` ends with 124, and BusyBox's with the signal.
        return (None if status in ("124", "143") or not status.isdigit() else int(status)), output

    def stderr(self) -> str:
        return self._shell.ask(f"cat {self._file}")
