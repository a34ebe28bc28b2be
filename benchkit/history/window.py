"""Selects the window: the earlier runs that a result is compared with.

These are runs of the base commit and its ancestors that are complete, undisturbed and without
uncommitted changes. Each day contributes one value.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, timedelta
from statistics import median

from benchkit.analysis.comparison import Baseline
from benchkit.analysis.rule import RUNS
from benchkit.analysis.tails import PacedValue
from benchkit.history.ancestry import why_unusable
from benchkit.history.base import Base
from benchkit.history.coverage import ExpectedMetrics
from benchkit.history.formats.outside import OTHER_TOOL_MODE
from benchkit.history.layout import RunFile
from benchkit.history.points import Point
from benchkit.history.series import (
    Place,
    Suite,
    is_continued,
    place_of,
    suite_of,
    targets_of,
    why_incomparable,
)
from benchkit.history.stored import History, StoredResult
from benchkit.results.result import Metric, Result

# A miss is a run that cannot be used. The search ends after this many misses in a row. This limit
# and RUNS keep the search fast on a long history.
_MAX_MISSES = 120
_FAR_FUTURE = "9999"  # sorts after every day


@dataclass(frozen=True)
class UsableRun:
    """A usable earlier run, with the project's renames applied to the names of its metrics."""

    run: StoredResult
    points: dict[str, Point]
    distance: float  # in commits before the base; infinite for a run without a commit
    is_imported: bool  # whether it is from the imported history that the target's `continues` names

    def value(self, name: str, metric: Metric) -> float | None:
        """Return the run's value in the same series as `metric`, or None if it has none."""
        found = self.points.get(name)
        # This test is `found.is_disturbed`, written out because the call would be too slow.
        if found is None or found.disturbed or found.labels.disturbed:
            return None
        if self.is_imported:  # imported history may have no units
            return found.value if found.unit in ("", metric.unit) else None
        if found.workload != metric.workload or found.unit != metric.unit:
            return None
        labels = found.labels
        # Most values have none of these labels, and so can skip the slow `why_incomparable`.
        has_no_label = labels.threads is None and labels.default_engine is None
        is_always_comparable = has_no_label and "toolchain" not in metric.labels
        if is_always_comparable or not why_incomparable(found.as_metric(), metric):
            return found.value
        return None


@dataclass
class HistoryWindow:
    """The earlier runs of one board by day, and counts of the runs that could not be used."""

    # The oldest day comes first. Within a day, the run of the newest commit comes first.
    days: list[list[UsableRun]] = field(default_factory=list)
    # Counts of the good runs that were measured on another board or in another way.
    others: Counter[Place] = field(default_factory=Counter)
    unusable: Counter[str] = field(default_factory=Counter)  # counts of the other runs, by reason
    is_cut_short: bool = False  # whether the search ended before the oldest run
    expected: dict[Suite, ExpectedMetrics] = field(default_factory=dict)

    def note_expected(self, usable: UsableRun) -> None:
        """Record which speed metrics the run's suite measures. Runs must be given newest first."""
        if (suite := suite_of(usable.run)) is not None:
            metrics = self.expected.setdefault(suite, ExpectedMetrics(usable.run))
            metrics.add(usable.run, usable.points)

    def latest(self, name: str) -> tuple[StoredResult, Metric] | None:
        """Return a metric's newest undisturbed value in any series, with its run."""
        for usable in (usable for runs in reversed(self.days) for usable in runs):
            if (found := usable.points.get(name)) and not found.is_disturbed:
                return usable.run, found.as_metric()
        return None

    def has(self, name: str) -> bool:
        """Return whether any run has this metric, even a disturbed value."""
        return any(name in usable.points for runs in self.days for usable in runs)

    def last_run_with(self, name: str, metric: Metric) -> UsableRun | None:
        """Return the newest run with a value in the same series as `metric`."""
        runs = (usable for runs in reversed(self.days) for usable in runs)
        return next((usable for usable in runs if usable.value(name, metric) is not None), None)

    def values(self, name: str, metric: Metric) -> list[float | None]:
        """Return each day's value in the same series as `metric`, or None, oldest first."""
        return [
            runs[0].value(name, metric) if len(runs) == 1 else _day_value(runs, name, metric)
            for runs in self.days
        ]

    def paced_values(self, name: str, metric: Metric) -> list[PacedValue]:
        """Return the value with its noise from the newest run of each day that has one."""
        found = (PacedValue.of(name, each) for each in self.daily_metrics(name, metric))
        return [each for each in found if each]

    def daily_metrics(self, name: str, metric: Metric) -> Iterator[Metric]:
        """Yield the metric of each day's newest run in the same series, oldest first."""
        for runs in self.days:
            points = (e.points[name] for e in runs if e.value(name, metric) is not None)
            if point := next(points, None):
                yield point.as_metric()

    def baseline_source(self, result: Result, last: UsableRun | None = None) -> Baseline | None:
        """Return the commit and the age of the run `last`, or by default of the newest run."""
        if not self.days:
            return None
        last = last or self.days[-1][0]
        age = result.started_at.astimezone(UTC).date() - date.fromisoformat(last.run.day)
        unmeasured = int(last.distance) if last.distance < math.inf else None
        return Baseline(last.run.commit, last.run.day, max(age.days, 0), unmeasured, len(self.days))


def _day_value(runs: Sequence[UsableRun], name: str, metric: Metric) -> float | None:
    """Return the median of a day's values at the newest commit that has any."""
    found = [(each.distance, v) for each in runs if (v := each.value(name, metric)) is not None]
    return median(value for at, value in found if at == found[0][0]) if found else None


def read_window(
    history: History,
    base: Base,
    result: Result,
    names: Collection[str],
    excluded_ids: Collection[str],
) -> HistoryWindow:
    """Return the earlier runs that have any of the metrics in `names`.

    `excluded_ids` are the runs that are being judged, which must not be their own baseline.
    """
    window, runs = HistoryWindow(), list[UsableRun]()
    for target in targets_of(result):
        if len({each.run.day for each in runs}) < RUNS:
            runs += _scan(history, base, result, target, set(names), excluded_ids, window)
    window.days = _by_day(runs)[-RUNS:]
    return window


def _scan(
    history: History,
    base: Base,
    result: Result,
    target: str,
    names: set[str],
    excluded_ids: Collection[str],
    window: HistoryWindow,
) -> list[UsableRun]:
    """Return one target's usable runs, newest first, and count the other runs in `window`."""
    runs: list[UsableRun] = []
    has_skipped_copy = False
    newer_without_commit: list[tuple[StoredResult, bool]] = []
    days, misses, place = set[str](), 0.0, place_of(result)
    in_use = names | set(result.metrics)

    def usable_run(run: StoredResult, is_imported: bool) -> UsableRun | None:
        """Return the run, or None if it is a copy of the result or has none of the metrics."""
        nonlocal has_skipped_copy
        # A branch that was started before a rename still uses the old name.
        points = history.renames.applied(run.points(), keep=in_use)
        usable = UsableRun(run, points, base.distances.get(run.commit or "", math.inf), is_imported)
        if not has_skipped_copy and _is_copy(usable, result):
            has_skipped_copy = True
            return None
        window.note_expected(usable)
        is_useful = any(name in points and not points[name].is_disturbed for name in names)
        return usable if is_useful else None

    files = (file for file in history.files(target) if file.id not in excluded_ids)
    for run in _as_needed(history, files, days):
        if misses >= _MAX_MISSES:
            window.is_cut_short = True
            break
        # The search goes newest first, so it passes many newer runs before it reaches an old base.
        # Those newer runs do not count as misses.
        if run.day <= base.day or run.commit in base.distances:
            # A busy day can have a hundred pull request runs, so each is only a tenth of a miss.
            # So is an emulated run among a real board's runs, and the reverse.
            misses += 0.1 if run.origin == "pr" or run.emulated != result.emulated else 1
        is_imported = is_continued(run, result)
        if reason := why_unusable(run, base.distances):
            window.unusable[reason] += 1
        elif not is_imported and place_of(run) != place:
            window.others[place_of(run)] += 1
        elif run.commit is None and run.day > base.day:
            if len(newer_without_commit) < RUNS:
                newer_without_commit.append((run, is_imported))
        elif usable := usable_run(run, is_imported):
            runs.append(usable)
            days.add(run.day)
            misses = 0
        else:
            window.unusable["of other benches, disturbed, or a copy of the run being judged"] += 1
    if newer_without_commit and not runs:
        if base.is_latest:  # nothing was merged since, so these runs measured the base too
            return [found for each in newer_without_commit if (found := usable_run(*each))]
        reason = f"without a commit, from after the base's day ({base.day})"
        window.unusable[reason] += len(newer_without_commit)
    return runs


def _as_needed(
    history: History, files: Iterator[RunFile], days_found: set[str]
) -> Iterator[StoredResult]:
    """Yield runs until `days_found` has RUNS days. The caller adds to that set as it goes.

    The files are read several whole days at a time.
    """
    by_day = (list(same) for _, same in itertools.groupby(files, key=lambda file: file.day))
    while (days_missing := RUNS - len(days_found)) > 0:
        if not (days := list(itertools.islice(by_day, max(days_missing, 8)))):
            return
        yield from history.read(itertools.chain.from_iterable(days))


def _is_copy(usable: UsableRun, result: Result) -> bool:
    """Return whether a stored run is the result itself, as `benchkit append` recorded it.

    Another tool's file has no id, so the two are compared by their values.
    """
    if result.mode != OTHER_TOOL_MODE:
        return False
    if usable.run.day < str(result.started_at.date() - timedelta(1)):
        return False
    values = {name: each.value for name, each in usable.points.items()}
    return values == {name: each.value for name, each in result.metrics.items()}


def _by_day(runs: list[UsableRun]) -> list[list[UsableRun]]:
    """Return the runs grouped by day, oldest first.

    If an old commit was measured after a newer commit, its run is moved to the newer commit's day.
    The old commit therefore never looks like the latest state of the code.
    """
    days: dict[str, list[UsableRun]] = defaultdict(list)
    first_day = newer_commits_day = _FAR_FUTURE
    distance = -1.0
    # The loop goes from the newest commit to the oldest. `newer_commits_day` is the first day on
    # which any newer commit was measured.
    for usable in sorted(runs, key=lambda each: each.distance):
        if usable.distance != distance:
            distance, newer_commits_day = usable.distance, first_day
        day = (
            usable.run.day if usable.run.commit is None else min(usable.run.day, newer_commits_day)
        )
        first_day = min(first_day, day)
        days[day].append(usable)
    return [days[day] for day in sorted(days)]
