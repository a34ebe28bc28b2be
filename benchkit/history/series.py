"""What makes two values comparable."""

from dataclasses import dataclass

from benchkit.result import Result


@dataclass(frozen=True)
class Series:
    """Code, sample count, filter, governor and tool versions are left out: they split nothing."""

    metric: str
    target: str
    board: str
    mode: str
    triple: str
    emulated: bool
    workload: str | None


def series_of(result: Result, metric: str) -> Series:
    return Series(
        metric=metric,
        target=result.target,
        board=str(result.board.get("id") or result.board.get("cpu")),
        mode=result.mode,
        triple=result.triple,
        emulated=result.emulated,
        workload=result.metrics[metric].workload,
    )


def precedes(earlier: Result, result: Result, metric: str) -> bool:
    """Whether `earlier` has a value in the series that `metric` of `result` belongs to."""
    if metric not in earlier.metrics:
        return False
    if earlier.origin == "import" and result.continues and not result.emulated:
        source = {"triple": earlier.triple, "device": earlier.target}
        if source == result.continues:
            return True
    return series_of(earlier, metric) == series_of(result, metric)
