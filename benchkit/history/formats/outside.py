"""Makes a `Result` from values that another tool measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from statistics import median

from benchkit.analysis.best_figures import BEST
from benchkit.common import cache, console
from benchkit.history.layout import target_for
from benchkit.readers.entries import Entry, Report
from benchkit.readers.measurements import measurements
from benchkit.results.result import Metric, Problem, Result, timestamp
from benchkit.results.units import LOWER, UNKNOWN_DIRECTION, Meaning

OTHER_TOOL_MODE = "external"  # the `mode` of a result whose values another tool measured
UNKNOWN_TRIPLE, UNKNOWN_DEVICE = "unknown", "local"


@dataclass
class OutsideValues:
    """The values that one file of another tool holds for one board."""

    tool: str
    metrics: dict[str, Metric] = field(default_factory=dict)
    failed: list[Problem] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    started: datetime | None = None
    commit: str | None = None
    dirty: bool = False
    emulated: bool = False
    device: str | None = None
    unreadable: list[Problem] = field(default_factory=list)  # these are in `failed` too


def values_by_target(report: Report) -> list[OutsideValues]:
    """Return a report's values by target. `bench --output -` names a target on each line."""
    by_target: dict[str | None, list[Entry]] = {}
    for entry in report.entries:
        by_target.setdefault(entry.target, []).append(entry)
    # An unreadable line names no target. It is added to every target, so that it does not become a
    # board of its own.
    if len(by_target) > 1 and all(each.failure for each in by_target.get(None, ())):
        damaged = by_target.pop(None, [])
        by_target = {target: entries + damaged for target, entries in by_target.items()}
    return [
        _values_of(replace(report, entries=entries), target)
        for target, entries in (by_target or {None: []}).items()
    ]


def _values_of(report: Report, device: str | None) -> OutsideValues:
    found = OutsideValues(report.tool, commit=report.commit, dirty=report.dirty, device=device)
    found.emulated = any(each.emulated for each in report.entries)
    # A board whose clock was never set may give a day before 1970.
    if (started := report.started) and started.year >= 1970:
        found.started = started if started.tzinfo else started.replace(tzinfo=UTC)
    for each in measurements(report, metric_name_of):
        entry = each.entry
        if entry.message:
            console.notice(f"{each.metric}: the file has {entry.message!r}")
        if entry.remark:
            console.notice(f"{each.metric}: {entry.remark}")
        if entry.failure:
            found.failed.append(problem := Problem(each.metric, entry.failure))
            found.unreadable += [problem] if entry.is_unreadable else []
        elif entry.values:
            metric = metric_of(median(entry.values), each.meaning, entry.values)
            labels = {**metric.labels, **({BEST: entry.best} if entry.best else {})}
            found.metrics[each.metric] = replace(metric, workload=entry.workload, labels=labels)
        else:
            found.skipped.append(Problem(each.metric, f"{report.tool} skipped it"))
    return found


def metric_of(value: float, meaning: Meaning, samples: Sequence[float] = ()) -> Metric:
    """Return the metric for a value that is in the meaning's unit."""
    labels = {} if meaning.better else dict(UNKNOWN_DIRECTION)
    return Metric(value, meaning.unit, meaning.better or LOWER, tuple(samples), labels=labels)


def metric_name_of(entry: Entry, suffix: str = "") -> str:
    """Return the metric's name for an entry of a file. As in tract, `-` becomes `_`."""
    return entry.name.encode(errors="replace").decode().replace("-", "_") + suffix


def is_in_the_future(moment: datetime) -> bool:
    """Return whether a time is over a day ahead, which a wrong time zone cannot explain."""
    return moment > datetime.now(UTC) + timedelta(1)


def outside_result(found: OutsideValues, triple: str, device: str, task: str = "append") -> Result:
    """Return the result for another tool's values.

    Its id is a hash of its content and time, so that the same file is never recorded twice.
    """
    started = timestamp(found.started or datetime.now(UTC))
    values = {name: each.value for name, each in found.metrics.items()}
    when = started if found.started else started[:10]
    failed = [each.name for each in found.failed]
    return Result(
        id=cache.key_of(triple, device, when, values, found.commit, failed)[:32],
        task=task,
        origin="import",
        complete=True,
        target=target_for(device),
        triple=triple,
        mode=OTHER_TOOL_MODE,
        commit=found.commit,
        dirty=found.dirty,
        started=started,
        emulated=found.emulated,
        board={"id": device},
        settings={"tool": found.tool},
        metrics=found.metrics,
        skipped=tuple(found.skipped),
        failed=tuple(found.failed),
    )
