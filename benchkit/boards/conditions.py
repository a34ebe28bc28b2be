"""Watches a board around each sample, and reports heat, throttling or load that disturbed it."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from benchkit.boards.cleanup_shell import CleanupShell
from benchkit.boards.clock import Clock
from benchkit.boards.cuda.throttling import GpuMonitor, gpu_disturbance
from benchkit.boards.polling import polled
from benchkit.boards.probe import Probe
from benchkit.boards.sensors import Conditions, Sensors
from benchkit.common import console
from benchkit.config.target import Target

T = TypeVar("T")
_COOLER_BY = 5  # a hot board has to cool to this many °C below `max_celsius`
_ABOUT_AS_COOL = 2  # in °C
_COOLING_TIMES = 3  # a board may cool for this many times as long as it has been heated
_POLL_SECONDS = 1.0
_FRESH_SECONDS = 0.5  # conditions that are more recent than this are not read again
# A Raspberry Pi's firmware sets these bits while the problem lasts.
_PI_FLAGS = {1: "under-voltage", 2: "a capped frequency", 4: "throttling", 8: "the soft heat limit"}
_PI_STICKY = 16  # the same flags, shifted left by this much, mean "has happened since boot"
_PI_POLL_SECONDS = 0.4


def _pi_throttling(flags: int | None) -> str | None:
    """Return in words what a Raspberry Pi's flags say is happening now, or None."""
    return " and ".join(name for bit, name in _PI_FLAGS.items() if (flags or 0) & bit) or None


def throttling(before: Conditions, after: Conditions) -> str | None:
    """Return what slowed the CPU between these conditions, or None."""
    if found := _pi_throttling(before.throttle_flags) or _pi_throttling(after.throttle_flags):
        return found
    if before.cooling_state or after.cooling_state:
        return "thermal throttling"
    new_flags = (after.throttle_flags or 0) & ~(before.throttle_flags or 0)
    if new_flags >> _PI_STICKY or (after.throttle_count or 0) > (before.throttle_count or 0):
        return "throttling"
    if after.limit_hz and after.limit_hz < (before.limit_hz or 0):
        return "a lowered frequency limit"
    return None


def disturbance(
    before: Conditions, after: Conditions, hot: float, spare: int, cores: Collection[int] = ()
) -> str | None:
    """Return why a sample between these conditions is unreliable, or None.

    `hot` is the highest acceptable temperature in °C. `spare` is the acceptable number of other
    running tasks. `cores` are the cores that the sample runs on.
    """
    if found := throttling(before, after):
        return found
    if before.celsius is not None and before.celsius > hot:
        return f"heat ({before.celsius:.0f} °C)"
    return _load(before, after, spare, cores)


def _load(before: Conditions, after: Conditions, spare: int, cores: Collection[int]) -> str | None:
    # Load counts only if it is seen both before and after the sample. A brief task slows only a few
    # batches, which does not move their median.
    if (others := min(before.others or 0, after.others or 0)) > spare:
        return f"load ({console.counted(others, 'other task')})"
    if all(any(each.issubset(cores) for each in at.affinities) for at in (before, after)):
        return "load (a task that is pinned to the same cores)"
    return None


class ConditionMonitor:
    """Reads a board's sensors before and after samples, and waits for a hot board to cool."""

    def __init__(
        self, cleanup_shell: CleanupShell, target: Target, probe: Probe, clock: Clock
    ) -> None:
        self._shell, self._target, self._probe, self._clock = cleanup_shell, target, probe, clock
        self._sensors = Sensors(cleanup_shell, target.sysfs, probe.cores[0])
        self._cool_seconds = float(target.cool_seconds)
        self._last = Conditions(), -math.inf
        self.gpu: GpuMonitor | None = None  # None until a bench uses the GPU
        self.start_celsius: dict[str, float] = {}  # before each bench's first sustained run

    def read(self) -> Conditions:
        """Return the board's conditions now."""
        self._last = self._sensors.read(self._target.max_load), time.monotonic()
        return self._last[0]

    def observe(
        self, sample: Callable[[], T], cores: Collection[int], *, on_gpu: bool = False
    ) -> tuple[T, str | None]:
        """Take a sample on `cores` once the board is cool. Return it, and what disturbed it."""
        before, gpu = self.when_cool(), self.gpu if on_gpu else None
        gpu_before = gpu and gpu.read()
        with self._pi_flags_polled(before) as seen:
            outcome = sample()
        cause = self._disturbance_since(before, cores)
        cause = cause or next(filter(None, map(_pi_throttling, seen)), None)
        if gpu and gpu_before:
            cause = cause or gpu_disturbance(gpu_before, gpu.read())
        return outcome, cause

    def observe_hot(self, sample: Callable[[], T], cores: Collection[int]) -> tuple[T, str | None]:
        """Take a sample at once, however hot the board is. Return it, and any load beside it."""
        before = self.read()
        outcome = sample()
        return outcome, _load(before, self.read(), self._spare(cores), cores)

    def heat_reader(self, *, on_gpu: bool) -> Callable[[], tuple[Conditions, str | None]]:
        """Return a function that gives the conditions, and any throttling since this call."""
        first, gpu = self._sensors.read_heat(), self.gpu if on_gpu else None
        gpu_first = gpu and gpu.read()

        def read() -> tuple[Conditions, str | None]:
            cause = throttling(first, now := self._sensors.read_heat())
            if gpu and gpu_first:
                cause = cause or gpu_disturbance(gpu_first, gpu.read())
            return now, cause

        return read

    def disturbance_now(self) -> str | None:
        """Return what would disturb a sample on one core that started now, or None."""
        return self._disturbance_since(self.read(), self._probe.cores[:1])

    def when_cool(self) -> Conditions:
        """Return the conditions once the board is cool, or after `cool_seconds`.

        If the board is still hot after that wait, later calls do not wait.
        """
        # The conditions from the end of one sample also serve for the start of the next.
        (now, when), hot = self._last, self._target.max_celsius
        if time.monotonic() - when >= _FRESH_SECONDS:
            now = self.read()
        if now.celsius is None or now.celsius <= hot or not self._cool_seconds:
            return now
        now = self._cool(now, hot - _COOLER_BY, self._cool_seconds)
        if (now.celsius or 0) > hot:
            self._cool_seconds = 0
            console.warn("the board stays hot. Improve its cooling, or raise `max_celsius`.")
        return now

    def cool_as_before(self, bench: str, duration: float, *, is_paired: bool) -> None:
        """Wait until the board is about as cool as it was before the bench's first sustained run.

        A run that started hotter would throttle sooner. The runs of a pair wait for the coolest
        start of any bench, because two builds that both throttle at once cannot be told apart.
        """
        if (now := self.read()).celsius is None:
            return
        own = self.start_celsius.setdefault(bench, now.celsius)
        wanted = (min(self.start_celsius.values()) if is_paired else own) + _ABOUT_AS_COOL
        if now.celsius > wanted and self._cool_seconds:
            self._cool(now, wanted, min(self._cool_seconds, _COOLING_TIMES * duration))

    def _cool(self, now: Conditions, celsius: float, seconds: float) -> Conditions:
        """Return the conditions once the board has cooled to `celsius`, or after `seconds`."""
        console.notice(f"the board is at {now.celsius:.0f} °C; waiting for {celsius:.0f}")
        # The wait may use at most half of the time that `--timeout` leaves.
        until = time.monotonic() + self._clock.for_work(2 * seconds) / 2
        while (now.celsius or 0) > celsius and time.monotonic() < until:
            time.sleep(min(_POLL_SECONDS, seconds))
            now = self.read()
        return now

    def _disturbance_since(self, before: Conditions, cores: Collection[int]) -> str | None:
        return disturbance(before, self.read(), self._target.max_celsius, self._spare(cores), cores)

    def _spare(self, cores: Collection[int]) -> int:
        limit = self._target.max_load
        return self._probe.spare_cores(cores) if limit is None else limit

    def _pi_flags_polled(self, before: Conditions) -> AbstractContextManager[list[int]]:
        """Return a context whose list gets a Raspberry Pi's flags while the `with` block runs.

        A flag for "has happened" stays set until a reboot, so it reveals only the first event.
        Later events can be seen only by polling. That takes a little of the board's time, so it is
        done only if such a flag is already set.
        """
        if (before.throttle_flags or 0) >> _PI_STICKY:
            return polled(self._sensors.read_pi_flags, _PI_POLL_SECONDS)
        return nullcontext([])

    @contextmanager
    def shell_off(self, cores: Collection[int]) -> Iterator[None]:
        """Keep the shell that reads the sensors off these cores, if the board has others."""
        found = re.search(r"mask: ([0-9a-f]+)$", self._shell.ask("LC_ALL=C taskset -p $$").strip())
        allowed = int(found[1], 16) if found else 0
        if others := allowed & ~sum(1 << core for core in set(cores) if core >= 0):
            self._shell.ask(f"taskset -p {others:x} $$")
        yield
        if others:
            self._shell.ask(f"taskset -p {allowed:x} $$")
