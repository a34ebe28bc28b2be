"""`bench`: a suite on each target."""

from collections.abc import Sequence
from dataclasses import asdict

from benchkit.boards.access import Access
from benchkit.errors import Status
from benchkit.measure.sample import EMULATED, NATIVE
from benchkit.measure.suite import run_suite
from benchkit.tasks.outlets import Outlets
from benchkit.tasks.running import measure_target
from benchkit.tasks.selection import Selection, for_each

MAX_SAMPLES = 1000


def bench_targets(
    selection: Selection, accesses: Sequence[Access], samples: int | None, outlets: Outlets
) -> Status:
    def bench(access: Access) -> Status:
        target = access.target
        rounds = samples or (1 if access.emulated else 3)
        budget = (EMULATED if access.emulated else NATIVE).within(target.bench_timeout)
        settings = {"samples": rounds, **selection.settings(target), **asdict(budget)}
        return measure_target(
            selection,
            access,
            outlets,
            settings=settings,
            build=lambda probe: selection.build(target, probe),
            measure=lambda recorder: run_suite(recorder, rounds, budget),
        )

    return for_each(accesses, bench)
