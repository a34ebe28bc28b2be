"""`bench --compare`: compares one target's metrics with its history, while they are measured."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from benchkit.analysis.best_figures import BEST
from benchkit.analysis.comparison import Comparison
from benchkit.analysis.latencies import NOISE
from benchkit.boards.access import Access
from benchkit.common.errors import InputError
from benchkit.config.target import Target
from benchkit.history.comparer import Comparer
from benchkit.history.window import HistoryWindow
from benchkit.results.result import Metric, Result
from benchkit.run.builder import Builder
from benchkit.run.bundle_files import archive_for
from benchkit.run.compare import open_comparer
from benchkit.run.options.measuring import BenchOptions
from benchkit.run.result_store import ResultStore


def comparer_for(
    options: BenchOptions, builder: Builder, store: ResultStore, accesses: Sequence[Access]
) -> Comparer:
    """Fetch the history, and return the comparer for the commit that is about to be measured."""
    if store.branch is None:
        raise InputError("--compare needs the history on a git branch. Run it in a repository.")
    head = builder.commit
    if builder.bundle and accesses:
        revision = archive_for(accesses[0].target, builder.bundle).suite.revision
        head = revision and revision.removesuffix("+dirty")
    return open_comparer(store.branch, options.base, head, options.thresholds, options.offline)


class HistoryCheck:
    """The history of one target, and the base's bundle if one was given."""

    def __init__(
        self,
        comparer: Comparer,
        target: Target,
        base_bundle: Path | None = None,
        deadline: int | None = None,
    ) -> None:
        self.comparer, self.deadline = comparer, deadline
        self.base = archive_for(target, base_bundle).suite if base_bundle else None
        self._window: HistoryWindow | None = None
        self._names: set[str] = set()  # the metrics that the window was read for

    @property
    def settings(self) -> dict[str, object]:
        """The base's commit and bundle. The result stores them, as they decide what is repeated."""
        bundle = self.base and (self.base.revision or self.base.runner.file.sha256)
        return {"compared_with": self.comparer.base.commit, "base_bundle": bundle}

    def has_read(self, names: Collection[str]) -> bool:
        return self._names.issuperset(names)

    def read(self, run: Result, names: Collection[str]) -> None:
        """Read the history of these metrics, and of those that were read before."""
        self._names.update(names)
        self._window = self.comparer.window(run, self._names, [run.id])

    def status(self, run: Result, name: str, metric: Metric) -> str:
        """Return the verdict on a metric whose history has been read."""
        assert self._window is not None
        # The other labels are left out. With them, a disturbed value (one from a hot or busy board)
        # would be unjudged and not be measured again, although it needs that most.
        labels = {key: each for key, each in metric.labels.items() if key in (NOISE, BEST)}
        metric = replace(metric, labels=labels)
        return self.comparer.verdict(self._window, run, name, metric).status

    def compare(self, result: Result) -> Comparison:
        """Return the verdicts on the finished run."""
        board = self.comparer.board(result.target, [result], [result.id], self._window)
        return Comparison([board], notes=[note] if (note := self.comparer.base.note) else [])
