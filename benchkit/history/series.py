"""What makes two values comparable."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from benchkit.history.layout import target_for
from benchkit.names import thread_suffix
from benchkit.result import Result


class _Run(Protocol):
    @property
    def target(self) -> str: ...
    @property
    def board(self) -> Mapping[str, Any]: ...
    @property
    def mode(self) -> str: ...
    @property
    def triple(self) -> str: ...
    @property
    def emulated(self) -> bool: ...
    @property
    def task(self) -> str: ...
    @property
    def settings(self) -> Any: ...
    @property
    def origin(self) -> str: ...


class Place(NamedTuple):
    """With a metric and its workload, a series. Code, sample count and versions split nothing."""

    target: str
    board: str
    mode: str
    triple: str
    emulated: bool


def place_of(run: _Run) -> Place:
    board = str(run.board.get("id") or run.board.get("cpu"))
    return Place(run.target, board, run.mode, run.triple, run.emulated)


def suite_of(run: _Run) -> tuple[str, str] | None:
    """Runs of one suite should have the same benches. None for a run that was filtered."""
    settings = _settings(run)
    if run.origin == "import":
        return "", ""
    return (
        None
        if settings.get("filter") or settings.get("partial")
        else (run.task, str(settings.get("manifest")))
    )


def ladder_suffixes(run: _Run) -> tuple[str, ...]:
    """How the names end of the series that `--threads-ladder` added to its suite."""
    ladder = _settings(run).get("threads_ladder")
    rungs = [each for each in ladder if isinstance(each, int)] if isinstance(ladder, list) else []
    return tuple(filter(None, map(thread_suffix, rungs)))


def _settings(run: _Run) -> Mapping[str, Any]:
    return run.settings if isinstance(run.settings, Mapping) else {}


def thread_change(earlier: object, now: object) -> str | None:
    """Return why values with these `threads` labels are of different series, or None.

    A series on all cores keeps its name when the number of those cores changes.
    """
    if earlier == now or None in (earlier, now):
        return None
    return f"its number of threads was {earlier}, and is {now}"


def differences(earlier: Place, now: Place) -> list[str]:
    parts = zip(Place._fields, earlier, now, strict=True)
    return [f"{part} was {old}, and is {new}" for part, old, new in parts if old != new]


def targets_of(result: Result) -> list[str]:
    """The folders on the data branch that may hold its series."""
    device = (result.continues or {}).get("device")
    return list(dict.fromkeys([result.target, target_for(device or result.target)]))


def is_continued(earlier: _Run, result: Result) -> bool:
    """Whether `earlier` is imported history that the result's target says it continues."""
    if earlier.origin != "import" or earlier.emulated or result.emulated:
        return False
    device = earlier.board.get("id") or earlier.target
    return result.continues == {"triple": earlier.triple, "device": device}


def precedes(earlier: Result, result: Result, metric: str) -> bool:
    """Whether `earlier` has a value in the series that `metric` of `result` belongs to."""
    if metric not in earlier.metrics:
        return False
    old, new = earlier.metrics[metric], result.metrics[metric]
    if thread_change(old.labels.get("threads"), new.labels.get("threads")):
        return False
    is_same = old.workload == new.workload and place_of(earlier) == place_of(result)
    return is_same or is_continued(earlier, result)
