"""Turns an experiment into a `Result`, and saves that regularly during the run."""

import platform
import time
import uuid
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

from benchkit.benches.sustained import duration_of
from benchkit.build.bundle import Bundle
from benchkit.common import console
from benchkit.common.errors import BenchkitError
from benchkit.common.program_output import without_output
from benchkit.config.renames import Renames
from benchkit.config.runtimes import CUDA
from benchkit.history.budget_changes import renamed_budgets
from benchkit.measure.counter import can_be_counted
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample
from benchkit.results.result import Metric, Problem, Result, timestamp
from benchkit.run.experiment import Experiment
from benchkit.run.journal import Journal
from benchkit.run.result_store import ResultStore
from benchkit.run.session import Session

# A save writes the whole result, so saving after each of N samples would take time that grows as N
# squared. All saves together get 0.5 s plus 2% of the run's time. The journal has every sample.
_FREE_SAVE_SECONDS, _SAVE_SHARE = 0.5, 0.02
_BUDGETED_TASKS = ("bench", "ab")  # the other tasks do not take the readings that budgets limit


class Recorder:
    """Collects the metrics and failures of a run in progress, and saves them as a result."""

    def __init__(
        self, header: Result, deployment: Deployment, store: ResultStore, experiment: Experiment
    ) -> None:
        self.header = header  # the result without its metrics, failures and skips
        self.deployment, self.experiment, self._store = deployment, experiment, store
        self.totals: dict[str, Metric] = {}  # the whole suite's metrics, listed after the benches'
        self._metrics: dict[Hashable, Mapping[str, Metric]] = {}
        self._started = self._save_began = time.monotonic()
        self._save_seconds = 0.0
        self._ended = experiment.journal.finished if experiment.journal else None
        for problem in deployment.bundle.skipped:
            experiment.skip(problem)
        for problem in deployment.bundle.failed:
            experiment.fail(problem)

    @classmethod
    def start(
        cls,
        task: str,
        session: Session,
        deployment: Deployment,
        store: ResultStore,
        settings: Mapping[str, Any],
        identity: Mapping[str, object] | None = None,
    ) -> Self:
        """Begin a run, or resume the last one if the options ask for that and nothing has changed.

        `settings` are stored in the result. `identity` holds other values that must match for a
        run to be resumed. Its keys complete the message "the last run had another ...".
        """
        header = _header(task, session, deployment, store.origin, settings)
        stored_settings = [header.settings, header.mode, header.emulated, header.origin]
        budgets = {"set of budgets": repr(header.budgets)}
        identity = {"set of settings": stored_settings, **budgets, **(identity or {})}
        journal = open_journal(task, session, deployment, store, identity)
        if journal.finished:
            console.notice(f"nothing is missing from the {task} of {journal.finished.started}")
            store.save(journal.finished)
        return cls(header, deployment, store, Experiment(journal))

    @classmethod
    def without_journal(
        cls,
        task: str,
        session: Session,
        deployment: Deployment,
        store: ResultStore,
        settings: Mapping[str, Any],
    ) -> Self:
        """Begin a run that will only record an error. The last run's journal stays resumable."""
        header = _header(task, session, deployment, store.origin, settings)
        return cls(header, deployment, store, Experiment())

    @property
    def has_ended(self) -> bool:
        """True once the run has ended, or from the start if the resumed run was complete."""
        return self._ended is not None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def result(self) -> Result:
        """The result so far. Building it takes time in proportion to the number of metrics."""
        if self._ended:
            return self._ended
        metrics = {name: each for group in self._metrics.values() for name, each in group.items()}
        if metrics:
            metrics |= {name: each for name, each in self.totals.items() if name not in metrics}
        failed, skipped = tuple(self.experiment.failed.values()), tuple(self.experiment.skipped)
        return replace(self.header, metrics=metrics, failed=failed, skipped=skipped)

    def metrics_of(self, source: Hashable) -> Mapping[str, Metric]:
        return self._metrics.get(source, {})

    def set_metrics(self, source: Hashable, metrics: Mapping[str, Metric]) -> None:
        """Replace the metrics that come from one source, such as a bench."""
        self._metrics[source] = metrics

    def note_base(self, base: Bundle, renames: Renames) -> None:
        """Record the base's budgets, except those of benches that this run's flags leave out.

        They get the head's names, so that the result can be judged without the project's renames.
        """
        own = self.deployment.bundle
        names = {str(each.name) for each in (*base.benches, *own.benches)}
        names |= {each.name for each in base.skipped} & {each.name for each in own.skipped}
        due = (each for each in base.budgets if each.bench in names)
        budgets = tuple(renamed_budgets(due, self.header, renames))
        self.header = replace(self.header, base_budgets=budgets)

    def note_sample(self, sample: Sample) -> None:
        """Record a sample's kernel family, engine and core, and fail each unreadable metric."""
        for reading in sample.readings:
            if reading.failure:
                self.experiment.fail(Problem(reading.metric, reading.failure))
        if sample.engine:
            self._note_engine(*sample.engine.split(" ", 1))
        # The CPU's kernel family is preferred, so a GPU's sample does not replace it.
        if sample.kernels and (sample.kernels != CUDA or "kernels" not in self.header.board):
            self._describe_board(kernels=sample.kernels, pinned_core=sample.core)

    def _note_engine(self, runtime: str, version: str) -> None:
        """Add a version of an engine to the run's tools. Two benches may use different ones."""
        tools, key = self.header.tools, f"{runtime} engine"
        versions = ", ".join(sorted({version, *filter(None, tools.get(key, "").split(", "))}))
        self.header = replace(self.header, tools={**tools, key: versions})

    def is_save_due(self) -> bool:
        """Return whether the time limit allows another save. This starts that save's timer."""
        self._save_began = time.monotonic()
        return self._save_seconds <= _FREE_SAVE_SECONDS + _SAVE_SHARE * self.seconds

    def save(self) -> None:
        self._store.save(self.result)
        self._save_seconds += time.monotonic() - self._save_began

    def save_if_due(self) -> None:
        if self.is_save_due():
            self.save()

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Run the block that takes the samples, then end the run and save its result.

        A BenchkitError, such as a lost board, is not raised. It leaves a result that has the
        finished samples and is marked as incomplete.
        """
        try:
            self._note_conditions("before")
            try:
                yield
            except BenchkitError as error:
                console.error(f"{self.header.target}: {error}")
                self._note_interruption(without_output(str(error)))
            else:
                self.header = replace(self.header, complete=True)
                self._note_conditions("after")
            self._ended = self.result
            self._store.save(self._ended)
            if self.experiment.journal:
                self.experiment.journal.end(self._ended)
        except (KeyboardInterrupt, OSError):
            if self._metrics:
                with suppress(OSError):
                    self._store.save(self.result)
            if (kept := self._store.unfinished_file(self.header)).exists():
                console.notice(f"the finished samples are kept in {kept}")
            raise

    def _note_interruption(self, cause: str) -> None:
        if not any(cause in each.reason for each in self.experiment.failed.values()):
            reason = f"cut short: {self.deployment.board.hide(cause)}"
            self.experiment.fail(Problem(self.header.task, reason))

    def _note_conditions(self, moment: str) -> None:
        """Record the board's temperature, frequency and load, if they can be read.

        A lost connection is ignored here. The next sample reports it, if there is one.
        """
        if monitor := self.deployment.monitor:
            with suppress(BenchkitError):
                self._describe_board(**{moment: monitor.read().stored()})

    def _describe_board(self, **facts: object) -> None:
        self.header = replace(self.header, board={**self.header.board, **facts})


def open_journal(
    task: str,
    session: Session,
    deployment: Deployment,
    store: ResultStore,
    identity: Mapping[str, object],
) -> Journal:
    """Return the journal of a task on this target. Another build or board starts a new one."""
    target, facts = session.target, deployment.probe.facts
    full_identity = {
        "commit": deployment.bundle.revision,
        **identity,
        "build": bundle_identity(deployment.bundle),
        "board": [target.core, target.cpu_governor, facts.get("cpu")],
        "duration": [duration_of(each) for each in deployment.bundle.benches],
        "power sensor": repr(target.energy),
    }
    if "gpu" in facts:
        full_identity["GPU"] = [target.gpu, facts["gpu"]]
    owner = str(store.project.home), target.name, target.host, store.origin
    return Journal.open(task, owner, full_identity, resume=store.resume)


def bundle_identity(bundle: Bundle) -> list[object]:
    """Return values that differ between two bundles if measuring them could give other results."""
    return [
        [blob.sha256 for blob in bundle.files],
        [(str(each.name), each.workload, each.program.sha256) for each in bundle.benches],
        [each.name for each in bundle.failed],
        [each.name for each in bundle.skipped],
    ]


def has_unreadable_metric(sample: Sample) -> bool:
    """Return whether a command printed a metric that could not be read, which fails the run."""
    return any(each.failure for each in sample.readings)


def _counting_settings(deployment: Deployment) -> dict[str, object]:
    """Return the settings that say whether instructions were counted, and if not then why."""
    if deployment.board.emulator and deployment.why_no_counts:
        return {"counted": False, "why_no_counts": deployment.why_no_counts}
    return {"counted": deployment.why_no_counts is None}


def _header(
    task: str, session: Session, deployment: Deployment, origin: str, settings: Mapping[str, Any]
) -> Result:
    target, recipe, bundle = session.target, session.target.recipe, deployment.bundle
    commit, _, dirty = (bundle.revision or "").partition("+")
    budgets = bundle.due_budgets if task in _BUDGETED_TASKS else ()
    return Result(
        id=uuid.uuid4().hex,
        task=task,
        origin=origin,
        complete=False,
        target=target.name,
        triple=bundle.triple,
        mode=bundle.mode,
        commit=commit or None,
        dirty=bool(dirty),
        started=timestamp(datetime.now(UTC)),
        emulated=session.access.emulated,
        board=deployment.probe.facts,
        settings={
            **settings,
            "cpu": recipe.cpu if recipe.mode == "aot" else "native",
            **_counting_settings(deployment),
            **({"countable": can_be_counted(target)} if budgets else {}),
            "tuned": sorted(target.tuning),
            "when": {name: list(origins) for name, origins in bundle.when.items()},
        },
        metrics={},
        budgets=budgets,
        tools={"python": platform.python_version(), **bundle.tools, **deployment.tools},
        continues=target.continues,
    )
