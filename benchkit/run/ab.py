"""`ab`: builds two revisions, and alternates them on each target until each bench is decided."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchkit.analysis.verdict import REGRESSED
from benchkit.benches.memory_fit import without_too_large
from benchkit.benches.metrics import bench_metrics, clash, size_metrics
from benchkit.benches.sampling import take_sample
from benchkit.boards.access import Access
from benchkit.build.archive import SUFFIX
from benchkit.build.bundle import Bundle
from benchkit.common import console
from benchkit.common.errors import InputError
from benchkit.common.paths import user_path
from benchkit.config.project import Project
from benchkit.config.renames import Renames
from benchkit.history.paired_runs import judge_pairs
from benchkit.history.policy import read_policy
from benchkit.measure.deployment import deploy
from benchkit.measure.sample import EMULATED, NATIVE, SkippedSample
from benchkit.results.latencies import paced_reading
from benchkit.results.result import Problem, Result
from benchkit.run import pairs
from benchkit.run.bench import SAMPLES
from benchkit.run.builder import Builder
from benchkit.run.bundle_files import archive_for, chosen_like
from benchkit.run.collected_files import run_and_bring_back
from benchkit.run.experiment import Experiment
from benchkit.run.options.measuring import AbOptions
from benchkit.run.options.shared import DEADLINE
from benchkit.run.outcome import Outcome
from benchkit.run.paced_pairs import default_deadline
from benchkit.run.paired_bench import PairedBench, lost_coverage, match
from benchkit.run.paired_metric import Bounds
from benchkit.run.recorder import Recorder, bundle_identity
from benchkit.run.result_store import ResultStore
from benchkit.run.session import Session
from benchkit.run.suite import SuiteExperiment
from benchkit.run.targets import TargetFailure, load_accesses, on_each

_Base = str | Path  # a commit, or a bundle's file


def ab(options: AbOptions) -> Iterator[Outcome | TargetFailure]:
    """Compare the two revisions on each target in turn, and yield its outcome."""
    project = Project.here()
    builder, base = Builder.of(project, options, options.head), _find_base(project, options.base)
    accesses = load_accesses(project, options)
    store = ResultStore.open("ab", project, accesses, options)
    policy = read_policy(project, None, builder.commit)

    def ab_target(access: Access) -> Outcome:
        with Session(access, "ab") as session:
            old, new = _build_both(session, builder, base)
            # If another run held the lock, its memory is free again, and skipped benches may fit.
            if session.lock() and (old.skipped or new.skipped):
                old, new = _build_both(session, builder, base)
            result = _measure(session, builder, store, options, base, old, new, policy.renames)
        receipt = store.record(result)
        comparison = judge_pairs(result, project, builder.commit, old.revision)
        return Outcome(result, receipt, comparison, gate=not options.no_gate)

    return on_each(accesses, ab_target)


def _find_base(project: Project, given: str | None) -> _Base:
    """Return the commit or the bundle's file that `--base` names."""
    if not given:
        raise InputError("give --base REV, the revision to compare with, such as main.")
    if given.endswith(SUFFIX):
        return user_path(given)
    if project.repository is None:
        raise InputError("--base needs a git repository. Run this inside one.")
    return project.repository.require_commit(given)


def _build_both(session: Session, builder: Builder, base: _Base) -> tuple[Bundle, Bundle]:
    """Return the base's bundle and the head's bundle."""
    target, memory = session.target, session.probe().free_memory
    builder = replace(builder, layouts=not session.access.emulated)
    if isinstance(base, Path):
        with session.board.clock.paused():
            old = chosen_like(archive_for(target, base).suite, target, builder.pattern, None)
        old = without_too_large(old, memory)
    else:
        console.progress(f"building the base, {base[:10]}")
        old = replace(builder, commit=base).build_for(session)
    console.progress(f"building the head, {(builder.commit or 'the working tree')[:16]}")
    return old, builder.build_for(session)


def _measure(
    session: Session,
    builder: Builder,
    store: ResultStore,
    options: AbOptions,
    base: _Base,
    old: Bundle,
    new: Bundle,
    renames: Renames,
) -> Result:
    access, target = session.access, session.target
    time_limits = (EMULATED if access.emulated else pairs.TIME_LIMITS).within(target.bench_timeout)
    # Under an emulator, one pair checks the outputs and gives the counts.
    default = default_deadline(DEADLINE * max(len(new.benches), 1), new.benches)
    deadline = 0 if access.emulated else options.deadline or default
    settings = {
        "base": base.name if isinstance(base, Path) else base,
        "deadline_seconds": deadline,
        **builder.settings(target),
        **time_limits.settings,
    }
    identity = {"base": bundle_identity(old), "resolution": options.resolution}
    head = session.deploy(new)
    recorder = Recorder.start("ab", session, head, store, settings, identity)
    if not recorder.has_ended:
        with recorder.measuring():
            recorder.note_base(old, renames)
            _measure_budgets(recorder, access)
            revisions = pairs.TwoRevisions(
                access, deploy(access, head.board, head.probe, old), head, time_limits
            )
            _alternate(recorder, revisions, Bounds.resolving(options.resolution), deadline, renames)
            for side, deployment in (("base", revisions.base), ("head", head)):
                for bench in deployment.bundle.benches:
                    prefix = f"{target.name}.{side}"
                    run_and_bring_back(deployment, bench, time_limits, store.folder, prefix)
    return recorder.result


def _measure_budgets(recorder: Recorder, access: Access) -> None:
    """Sample the head's benches that have budgets, in the way that `bench` does.

    The samples of a pair are short and may share a core, so only their ratios can be trusted.
    """
    budgets = recorder.header.budgets
    names = {each.bench for each in budgets}
    if benches := [e for e in recorder.deployment.bundle.benches if str(e.name) in names]:
        times, rounds = (EMULATED, 1) if access.emulated else (NATIVE, SAMPLES)
        times = times.within(access.target.bench_timeout)
        list((suite := SuiteExperiment(recorder, times, rounds, only=benches)).run())
        # A long run may take hours. It gives its own readings, and adds to a paced bench's tail.
        given = recorder.result.metrics
        waiting = {e.bench for e in budgets if e.metric not in given or paced_reading(e.metric)}
        suite.take_long_runs([each for each in suite.measured() if str(each.name) in waiting])
        limited = {each.metric for each in budgets}
        recorder.totals = {name: e for name, e in recorder.totals.items() if name in limited}


def _alternate(
    recorder: Recorder,
    revisions: pairs.TwoRevisions,
    bounds: Bounds,
    deadline: float,
    renames: Renames,
) -> None:
    """Take the pairs of every bench that both revisions have, and give the recorder the metrics."""
    experiment, benches = recorder.experiment, _paired_benches(recorder, revisions, renames)
    count = console.counted(len(benches), "bench", "benches")
    console.progress(
        f"alternating {count} for up to {deadline:g} s"
        if deadline
        else f"running {count} at the base and at the head"
    )
    why_undecided, bench_by_metric = "the run was cut short", dict[str, PairedBench]()
    try:
        for bench in pairs.run_pairs(experiment, revisions, benches, lambda *_: bounds, deadline):
            if bench.pair_count == 1 and not bench.head_failure:
                # The first pair shows the bench's metrics. Another bench must not have their names.
                others = {bench_by_metric.setdefault(name, bench) for name in bench.metrics}
                names = {each.head: each.metrics for each in others if not each.head_failure}
                bench.head_failure = clash(bench.head, bench.metrics, names)
            _note_failures(experiment, revisions, bench)
            if bench.head_samples and not bench.head_failure:
                recorder.note_sample(bench.head_samples[-1])
            if recorder.is_save_due():
                _set_metrics(recorder, benches, why_undecided)
                recorder.save()
        why_undecided = pairs.undecided_reason(deadline)
        for bench in benches:
            pairs.find_causes(revisions, bench)
    finally:
        for bench in benches:
            for problem in bench.problems():
                if not problem.lost:
                    experiment.skip(problem)
        base = revisions.base.bundle.benches
        for problem in lost_coverage(base, benches, recorder.result, renames):
            experiment.skip(problem)
        _set_metrics(recorder, benches, why_undecided)


def _note_failures(
    experiment: Experiment, revisions: pairs.TwoRevisions, bench: PairedBench
) -> None:
    """Record a bench whose pair gave no samples, as either failed or skipped but never both."""
    base, head = bench.base_failure, bench.head_failure
    is_base_skipped = isinstance(base, SkippedSample)
    if base and not (is_base_skipped and head):
        problem = Problem(base.name, f"at the base: {base.reason}")
        (experiment.skip if _is_repaired(revisions, bench) else experiment.fail)(problem)
        head = None if isinstance(head, SkippedSample) else head
    if head:
        experiment.fail(head)


def _is_repaired(revisions: pairs.TwoRevisions, bench: PairedBench) -> bool:
    """Return whether a bench that has failed at the base never works there, and works at the head.

    The base runs once more, because one chance failure must not let the head pass unmeasured.
    """
    if bench.pair_count or bench.head_failure:
        return False
    return isinstance(take_sample(revisions.base, bench.base, revisions.time_limits), Problem)


def _paired_benches(
    recorder: Recorder, revisions: pairs.TwoRevisions, renames: Renames
) -> list[PairedBench]:
    """Return the benches that both revisions can time, and record the other timed ones as skipped.

    Those run once at the head, as do the benches that only pass or fail (`is_gate`).
    """
    head, paired = revisions.head, []
    timed = [each for each in head.bundle.benches if not each.is_gate]
    for bench, found in match(revisions.base.bundle, timed, renames).items():
        if isinstance(found, PairedBench):
            paired.append(found)
        elif isinstance(outcome := take_sample(head, bench, revisions.time_limits), Problem):
            recorder.experiment.fail(outcome)
        else:
            recorder.note_sample(outcome)
            recorder.experiment.skip(Problem(str(bench.name), found))
    for gate in (each for each in head.bundle.benches if each.is_gate):
        if isinstance(outcome := take_sample(head, gate, revisions.time_limits), Problem):
            recorder.experiment.fail(outcome)
    return paired


def _set_metrics(recorder: Recorder, benches: Sequence[PairedBench], why_undecided: str) -> None:
    """Record each paired speed metric, and any memory or size that has grown too much."""
    for bench in benches:
        found = {}
        if labels := bench.labels(why_undecided):
            head_metrics = bench_metrics(bench.head, bench.head_samples) | size_metrics(bench.head)
            for name, metric in head_metrics.items():
                is_paired = name in bench.metrics or (name in labels and paced_reading(name))
                if is_paired or labels.get(name, {}).get("status") == REGRESSED:
                    # A bench with budgets keeps the values that those are checked against.
                    kept = recorder.metrics_of(bench.head).get(name, metric)
                    found[name] = replace(kept, labels={**kept.labels, "ab": labels[name]})
        recorder.set_metrics(bench, found)
