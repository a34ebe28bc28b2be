"""`bench`: from each target's flags to its recorded result."""

import platform
import re
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from benchkit import console
from benchkit.boards.access import Access
from benchkit.errors import InputError, Status, worst
from benchkit.measure.sample import EMULATED, NATIVE
from benchkit.measure.suite import Suite
from benchkit.result import Result, timestamp
from benchkit.tasks.outlets import Outlets
from benchkit.tasks.selection import Selection, for_each, one_of
from benchkit.tasks.stages import prepared

MAX_SAMPLES = 1000


@dataclass(frozen=True)
class Sampling:
    samples: int | None
    origin: str

    @classmethod
    def parse(cls, samples: str | None, origin: str | None) -> "Sampling":
        origin = one_of("--origin", origin or "manual", ("manual", "nightly", "pr"))
        if samples is None:
            return cls(None, origin)
        if not (re.fullmatch(r"[0-9]{1,9}", samples) and 1 <= int(samples) <= MAX_SAMPLES):
            raise InputError(
                f"--samples: {samples!r} is not a whole number from 1 to {MAX_SAMPLES}."
            )
        return cls(int(samples), origin)


def bench_targets(
    selection: Selection, accesses: Sequence[Access], sampling: Sampling, outlets: Outlets
) -> Status:
    return for_each(accesses, lambda access: _bench(selection, access, sampling, outlets))


def _bench(selection: Selection, access: Access, sampling: Sampling, outlets: Outlets) -> Status:
    target = access.target
    rounds = sampling.samples or (1 if access.emulated else 3)
    budget = EMULATED if access.emulated else NATIVE
    budget = replace(budget, timeout_seconds=target.bench_timeout or budget.timeout_seconds)
    # Before the build, so that it describes the source that was built.
    commit, dirty = _revision(selection)
    with prepared(selection, access) as (deployment, found):
        blank = Result(
            id=uuid.uuid4().hex,
            task="bench",
            origin=sampling.origin,
            complete=False,
            target=target.name,
            triple=deployment.bundle.triple,
            mode=deployment.bundle.mode,
            commit=commit,
            dirty=dirty,
            started=timestamp(datetime.now(UTC)),
            emulated=access.emulated,
            board=found.facts,
            settings={
                "samples": rounds,
                "filter": selection.pattern,
                "manifest": selection.manifest and selection.manifest.name,
                "cpu": target.recipe.cpu if target.recipe.mode == "aot" else "native",
                **asdict(budget),
            },
            metrics={},
            tools={
                "python": platform.python_version(),
                **deployment.bundle.tools,
                **deployment.tools,
            },
            continues=target.continues,
        )
        try:
            result = Suite(blank, deployment).run(rounds, found.core, budget, outlets.save)
        except KeyboardInterrupt:
            if (kept := outlets.unfinished_file(blank)).exists():
                console.notice(f"the finished samples are kept in {kept}")
            raise
    return worst([outlets.deliver(result), _status(result)])


def _revision(selection: Selection) -> tuple[str | None, bool]:
    repository = selection.project.repository
    if selection.commit or repository is None:
        return selection.commit, False
    return repository.commit("HEAD"), repository.is_dirty()


def _status(result: Result) -> Status:
    if any(problem.wrong_output for problem in result.failed):
        return Status.GATE_FAILED
    # Measuring nothing is no success, even when every bench had its excuse.
    return Status.FAILED if result.failed or not result.metrics else Status.OK
