"""Compares results with the history, and builds the comparison of each board."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from benchkit.analysis import best_figures, counts, gate, rule, tails
from benchkit.analysis.budgets import check_budgets, drop_judged_elsewhere
from benchkit.analysis.comparison import (
    PAIRS,
    Baseline,
    BenchProblem,
    BoardComparison,
    BudgetCheck,
    Comparison,
    Row,
)
from benchkit.analysis.thresholds import Thresholds
from benchkit.analysis.verdict import IMPROVED, SIMILAR, UNJUDGED, Verdict
from benchkit.common.console import counted
from benchkit.history import breakdowns, coverage, rows
from benchkit.history.base import Base
from benchkit.history.budget_changes import weakened_budgets
from benchkit.history.fleet import board_names, missing_boards
from benchkit.history.formats.outside import OTHER_TOOL_MODE
from benchkit.history.long_runs import throttling_notes
from benchkit.history.policy import Policy
from benchkit.history.real_boards import let_times_decide
from benchkit.history.series import (
    Place,
    differences,
    place_of,
    suite_of,
    why_incomparable,
)
from benchkit.history.stored import History
from benchkit.history.window import HistoryWindow, read_window
from benchkit.results.latencies import WORST, histogram_of, paced_reading
from benchkit.results.long_runs import is_circumstance
from benchkit.results.readings import is_secondary, is_speed
from benchkit.results.result import Metric, Result

_READERS = 4  # the number of boards that are compared at once
# The times that these tasks measure are not judged, and only their failures count. Those times are
# either very many and very short, or they measure other people's code.
UNJUDGED_TASKS = ("smoke", "hwbench", "engines", "versus")
Given = tuple[Result, Metric]  # one value that is to be judged, with the result that holds it


@dataclass(frozen=True)
class Comparer:
    """Judges results against the history of a base commit, under a project's policy."""

    history: History
    base: Base
    policy: Policy

    @property
    def limits(self) -> Thresholds:
        return self.policy.limits

    def window(
        self, result: Result, names: Collection[str], judged: Collection[str]
    ) -> HistoryWindow:
        """Return the earlier runs that these metrics are compared with.

        `judged` holds the ids of the runs that are being judged, which are left out.
        """
        speed = [name for name in names if not is_secondary(name)]
        return read_window(self.history, self.base, result, speed or names, judged)

    def verdict(self, window: HistoryWindow, result: Result, name: str, metric: Metric) -> Verdict:
        """Return the verdict on one metric against its earlier values in the window."""
        if rows.is_emulated_time(result, name, metric):
            return rows.EMULATED
        _, earlier = window.latest(name) or (None, None)
        reason = why_incomparable(earlier, metric) if earlier else None
        # A bench whose workload changed is still compared. So the history is looked up with the
        # workload that the base had under this name.
        workload = metric.workload
        if earlier and earlier.workload is not None and reason is None:
            workload = earlier.workload
        values = window.values(name, replace(metric, workload=workload))
        if rows.is_emulators_count(result, name, metric) and not self.limits.ignores(name):
            samples = earlier.samples if earlier else ()
            verdict = counts.judge_by_history(values, metric.value, samples, metric.samples)
        elif paced := tails.PacedValue.of(name, metric):
            days = window.paced_values(name, replace(metric, workload=workload))
            verdict = tails.judge(name, days, paced, self.limits)
        elif paced_reading(name) == WORST:
            verdict = tails.unjudged_worst(values)
        else:
            past = window.daily_metrics(name, replace(metric, workload=workload))
            verdict = best_figures.against_history(name, past, metric, self.limits) or rule.judge(
                name, values, metric.value, metric.better, self.limits, metric.unit
            )
        if verdict.baseline is None and window.has(name):
            return Verdict(UNJUDGED, None, None, reason or "all its earlier values were disturbed")
        return rows.as_disturbed(verdict) if rows.is_disturbed(result, metric) else verdict

    def compare(self, results: Sequence[Result], expected: Sequence[str] = ()) -> Comparison:
        """Return the comparison of all results. `expected` names the targets that must have one."""
        groups: dict[Place, list[Result]] = defaultdict(list)
        for result in sorted(results, key=lambda each: each.started_at):
            groups[place_of(result)].append(result)
        judged, names = {each.id for each in results}, board_names(list(groups))
        with ThreadPoolExecutor(_READERS) as pool:  # most of a board's time is spent in git
            boards = list(
                pool.map(lambda at: self.board(names[at], groups[at], judged), sorted(groups))
            )
        let_times_decide(boards, results)
        drop_judged_elsewhere(boards)
        heads = list(dict.fromkeys(each.commit for each in results if each.commit))
        notes = [self.base.note] if self.base.note else []
        if len(heads) > 1:
            notes.append(f"The results are of several commits: {', '.join(h[:10] for h in heads)}.")
        if unknown := [h[:10] for h in heads if not self.history.branch.repository.commit(h)]:
            notes.append(
                f"This clone lacks {', '.join(unknown)}, so the merge base of HEAD is used."
            )
        if any(each.dirty for each in results):
            notes.append("The results include changes that were not committed.")
        head = heads[0] if len(heads) == 1 else None
        return Comparison(
            boards,
            self.base.commit,
            head,
            missing_boards(self.history, self.policy, results, boards, expected),
            [],
            notes,
        )

    def board(
        self,
        name: str,
        results: Sequence[Result],
        judged: Collection[str],
        window: HistoryWindow | None = None,
    ) -> BoardComparison:
        """Return the comparison of one board. `results` share one `Place`, and are oldest first."""
        last, found = results[-1], defaultdict[str, list[tuple[Result, Metric]]](list)
        for result in (each for each in results if each.task not in UNJUDGED_TASKS):
            for key, metric in result.metrics.items():
                found[key].append((result, metric))
        window = window or self.window(last, found, judged)
        board = BoardComparison(name, baseline=window.baseline_source(last), emulated=last.emulated)
        board.label, board.failed = self.limits.devices.get(name, ""), rows.failures(results)
        board.target, board.uncounted = last.target, coverage.uncounted_benches(results)
        board.budgets = check_budgets(results) + self._weakened_budgets(window, results)
        board.skipped, lost = rows.skipped_and_lost(results)
        board.lost = [
            self._with_acceptance(each, last, self.base.commit, self.base.day) for each in lost
        ]
        for key, given in found.items():
            if not self.limits.ignores(key):
                self._add(board, window, key, given)
            elif self.limits.newly_ignores(key) and is_speed(key, given[-1][1].unit):
                ignored = BenchProblem(key, rows.IGNORED)
                board.lost.append(
                    self._with_acceptance(ignored, last, self.base.commit, self.base.day)
                )
        breakdowns.add_histograms(board, lambda row: _histograms(row, found[row.metric], window))
        if not (board.failed or any(each.metrics for each in results)):
            board.failed.append(BenchProblem(last.task, "it measured nothing"))
        self._add_lost_since_last_run(board, window, results, found)
        if last.emulated and {row.evidence for row in board.rows if row.is_speed} == {PAIRS}:
            board.baseline = None  # The pairs decided everything, so its age does not matter.
        board.notes = list(dict.fromkeys(board.notes)) + _stale_series(board, window, found)
        board.notes += throttling_notes(results)
        if last.emulated:
            board.notes += [rows.emulated_note(last), *_counts_of_older_commit(board)]
        is_judged = not last.emulated or coverage.has_counts(last)
        if is_judged and not window.days and found and not board.compared:
            board.notes.append(self._why_no_history(window, last))
        return board

    def _add(
        self, board: BoardComparison, window: HistoryWindow, key: str, given: Sequence[Given]
    ) -> None:
        """Add one metric to the board, as a row, or as new, lost or failed."""
        unpaired = [each for each in given if each[0].task != "ab"]
        result, metric = (unpaired or given)[-1]
        if rows.is_emulated_time(result, key, metric) or is_circumstance(key):
            return
        if len(unpaired) > 1 and result.mode == OTHER_TOOL_MODE:
            advice = "Put each board's files in a folder of their own, and give each bench one name"
            board.failed.append(BenchProblem(key, f"it is in {len(unpaired)} files. {advice}"))
            return
        if len(unpaired) > 1 and not is_secondary(key):
            board.notes.append(
                "Some metrics are in more than one result. The latest value is used."
            )
        run, earlier = window.latest(key) or (None, None)
        since = (run.commit, run.day) if run else (self.base.commit, self.base.day)
        verdict = self.verdict(window, result, key, metric)
        is_used_up = self.policy.accepted.is_used_up(board.target, key, *since)
        if earlier and is_used_up and verdict.status == UNJUDGED and verdict.baseline is not None:
            # The rule treats a jump in one run as a possible outlier. This jump was accepted, so it
            # is the baseline at once.
            of_paced = tails.judge_against(key, earlier, metric, self.limits, days=1)
            against_last_run = (
                of_paced
                or best_figures.against_history(key, [earlier], metric, self.limits)
                or rule.judge(
                    key, [earlier.value], metric.value, metric.better, self.limits, metric.unit
                )
            )
            verdict = verdict if rows.is_disturbed(result, metric) else against_last_run
        row = rows.row_of(key, metric, verdict, earlier=earlier)
        if paired := self._paired(board, key, given, row):
            row, since = paired, (self.base.commit, self.base.day)
        elif earlier and row.before is None and (lost := rows.unit_change(key, earlier, metric)):
            board.lost.append(self._with_acceptance(lost[0], result, *since))
            return
        elif verdict.reason == rule.NO_HISTORY:
            board.new += [] if is_secondary(key) else [key]
            return
        board.rows.append(self.policy.accepted.marked(row, board.target, *since))

    def _paired(
        self, board: BoardComparison, key: str, given: Sequence[Given], from_history: Row
    ) -> Row | None:
        """Return the row from A/B pairs, or None if the row `from_history` should be used."""
        for _, metric in reversed(given):
            if paired := rows.paired_row(key, metric):
                if (other := rows.paired_with(metric)) not in (None, self.base.commit):
                    board.notes.append(
                        f"Its A/B pairs were against {str(other)[:10]}{str(other)[40:]}, not the "
                        "merge base, so they cannot clear what the history finds slower."
                    )
                    may_use_pairs = from_history.status == UNJUDGED or gate.concern(paired)
                    return paired if may_use_pairs and not gate.concern(from_history) else None
                return None if _history_decides(paired, from_history) else paired
        return None

    def _add_lost_since_last_run(
        self,
        board: BoardComparison,
        window: HistoryWindow,
        results: Sequence[Result],
        measured: Collection[str],
    ) -> None:
        """Add the speed metrics that their suites' last runs had, but these results lack."""
        lost: dict[str, BenchProblem] = {}
        for result in results:
            if (expected := self._expected_of(window, result)) is None:
                continue
            required, run = expected.required_of(result), expected.run
            board.failed += coverage.counting_failure(required, result)
            required = coverage.still_required(required, result)
            for each in coverage.lost_speeds(required, measured, results, self.limits):
                lost[each.name] = self._with_acceptance(each, result, run.commit, run.day)
        board.lost += lost.values()

    def _expected_of(
        self, window: HistoryWindow, result: Result
    ) -> coverage.ExpectedMetrics | None:
        """Return what the last run of a result's suite had, if the result is held to that."""
        suite = None if result.task in UNJUDGED_TASKS else suite_of(result)
        # The base's own bundle lists its benches more reliably than an older run does.
        has_base = self.base.commit and result.settings.get("base_bundle") == self.base.commit
        return None if suite is None or has_base else window.expected.get(suite)

    def _weakened_budgets(
        self, window: HistoryWindow, results: Sequence[Result]
    ) -> list[BudgetCheck]:
        """Return the budgets of the base that these results have loosened or removed."""
        found: list[BudgetCheck] = []
        for result in results:
            sources = [(list(result.base_budgets), self.base.commit, self.base.day)]
            if expected := self._expected_of(window, result):
                run = expected.run
                sources.append((expected.budgets_for(result), run.commit, run.day))
            found += (
                self.policy.accepted.marked_budget(each, result.target, commit, day)
                for earlier, commit, day in sources
                for each in weakened_budgets(earlier, result, self.policy.renames)
            )
        return list(dict.fromkeys(found))

    def _with_acceptance(
        self, lost: BenchProblem, result: Result, commit: str | None, day: str
    ) -> BenchProblem:
        """Return the lost bench with the user's reason, if its loss has been accepted."""
        reason = self.policy.accepted.reason(result.target, lost.name, commit, day)
        return BenchProblem(lost.name, lost.reason, accepted=reason)

    def _why_no_history(self, window: HistoryWindow, result: Result) -> str:
        """Return a note that explains why a board has no baseline."""
        place = place_of(result)
        if window.others:
            other = min(window.others, key=lambda each: len(differences(each, place)))
            if other.mode == OTHER_TOOL_MODE != place.mode:
                return (
                    f"Its history was imported, as {other.triple}/{other.board}. To continue it, "
                    "name it under `continues` in the target's file."
                )
            return f"Its history is of another series: {'; '.join(differences(other, place))}."
        if window.unusable:
            kinds = "; ".join(f"{count} {kind}" for kind, count in window.unusable.most_common())
            which = "latest" if window.is_cut_short else "recorded"
            return f"None of its {which} runs can be a baseline: {kinds}."
        known = [each for each in self.history.targets() if each != result.target]
        others = f" It has runs of: {', '.join(known[:12])}." if known else ""
        return f"{self.history.branch.name} has no earlier run of it.{others}"


def _histograms(row: Row, given: Sequence[Given], window: HistoryWindow) -> breakdowns.Histograms:
    """Return the histograms behind a row: those of its pairs, or of the last run and this one."""
    if row.evidence == PAIRS:
        result = next(run for run, metric in reversed(given) if "ab" in metric.labels)
        return breakdowns.paired_histograms(result.metrics, row.metric)
    result = ([run for run, _ in given if run.task != "ab"] or [given[-1][0]])[-1]
    run, _ = window.latest(row.metric) or (None, None)
    earlier = histogram_of(run.metrics, row.metric) if run else None
    return earlier, histogram_of(result.metrics, row.metric)


def _history_decides(paired: Row, from_history: Row) -> bool:
    """Return whether to use the history's row, as the pairs are undecided and agree with it."""
    if not paired.is_speed:  # for memory, sizes and load times, the history says more than pairs
        return not (gate.concern(paired) or gate.concern(from_history))
    if paired.status != UNJUDGED or from_history.status == UNJUDGED:
        return False
    if from_history.status == SIMILAR:
        return not gate.concern(paired)
    paired_change = -paired.harm if from_history.status == IMPROVED else paired.harm
    return paired_change >= math.log1p(from_history.threshold or 0)


def _counts_of_older_commit(board: BoardComparison) -> list[str]:
    """Return a note if a count rose since a run that is older than the base.

    Counts show changes so small that any commit in between may have caused them.
    """
    baseline = board.baseline
    if not (baseline and baseline.unmeasured) or baseline.is_stale:
        return []
    if not any(row.is_count and row.evidence != PAIRS and gate.concern(row) for row in board.rows):
        return []
    return [
        f"Its last counts are from {counted(baseline.unmeasured, 'commit')} before the base, so an "
        "earlier commit may have caused a change. `benchkit ab` counts the base itself."
    ]


def _stale_series(
    board: BoardComparison, window: HistoryWindow, found: Mapping[str, Sequence[Given]]
) -> list[str]:
    """Return notes on metrics whose own baseline is stale, though the board's is not.

    The board's baseline is its newest run, and a filter may have left some benches out of that run.
    """
    old: dict[Baseline, list[str]] = defaultdict(list)
    for row in board.rows if board.baseline and not board.baseline.is_stale else ():
        result, metric = found[row.metric][-1]
        if (
            row.is_speed
            and row.evidence != PAIRS
            and (last := window.last_run_with(row.metric, metric))
        ):
            own = window.baseline_source(result, last)
            if own and own.is_stale:
                old[own].append(row.metric)
    return [
        f"The baseline of {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)} is stale: "
        f"it is from {own.day}{f', at {own.commit[:10]}' if own.commit else ''}."
        for own, names in old.items()
    ]
