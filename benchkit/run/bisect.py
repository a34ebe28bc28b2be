"""`bisect`: finds the first slow commit by a binary search, with `ab`'s pairs at each step."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchkit.analysis import counts
from benchkit.analysis.bisection import FAST, SKIPPED, SLOW, Bisection
from benchkit.analysis.verdict import REGRESSED
from benchkit.benches.manifest import manifest_path
from benchkit.boards.access import Access
from benchkit.common import cache, console
from benchkit.common.errors import BenchkitError, InputError, Status, suggest
from benchkit.common.git import GitError, Repository
from benchkit.config.project import Project
from benchkit.config.target import Target
from benchkit.results.latencies import MISSED, P99, WORST, paced_reading, with_reading
from benchkit.results.long_runs import is_circumstance
from benchkit.results.readings import INSTRUCTIONS, count_name, names_count
from benchkit.run.builder import Builder
from benchkit.run.commit_pairs import ENDS, PROOF, STEP, BisectStep, CommitPair, MetricOnBoard
from benchkit.run.experiment import Experiment
from benchkit.run.journal import Journal
from benchkit.run.options.measuring import BisectOptions
from benchkit.run.paired_metric import Bounds
from benchkit.run.targets import TargetFailure, load_accesses, on_each


@dataclass(frozen=True)
class BisectOutcome:
    """The findings of one search."""

    target: str
    metric: str
    resolution: float  # in percent
    repository: Repository
    ends: BisectStep  # the bad commit compared with the good one
    steps: Sequence[tuple[BisectStep, str]] = ()  # each with whether it was fast, slow or skipped
    # The commits that may have caused the slowdown. The last is the first commit that was found
    # slow. Any others come just before that commit, and could not be measured.
    suspects: Sequence[str] = ()
    proof: BisectStep | None = None  # the last suspect compared with the last fast commit

    @property
    def status(self) -> Status:
        return Status.OK if self.proof and self.proof.status == REGRESSED else Status.FAILED


def bisect(options: BisectOptions) -> Iterator[BisectOutcome | TargetFailure]:
    """Search between the good and the bad commit on one target, and yield what was found."""
    project = Project.here()
    if (repository := project.repository) is None:
        raise InputError("bisect needs a git repository. Run this inside one.")
    commits = _commits_between(repository, options.good, options.bad)
    builder = Builder.of(project, options, commits[-1])
    accesses = load_accesses(project, options)
    if not (metric := options.metric):
        raise InputError("give --metric NAME, such as net.minilm.evaltime.pass.")
    if paced_reading(metric) in (WORST, MISSED):
        raise InputError(
            f"--metric: bisect needs a steady ratio, which {metric} does not give. Search by "
            f"{with_reading(metric, P99)}."
        )
    if is_circumstance(metric):
        raise InputError(
            f"--metric: {metric} depends on how warm the board was, and gets no verdict. Search by "
            f"the speed at the end, as in {with_reading(metric, 'evaltime_at_end')}."
        )
    if len(accesses) > 1:
        raise InputError("bisect takes one --target. Run it once for each.")

    def bisect_target(access: Access) -> BisectOutcome:
        if access.emulated and not names_count(metric):
            count = count_name(metric) or f"KIND.NAME.{INSTRUCTIONS}.VARIANT"
            raise InputError(
                "an emulated time is not the board's speed. Search by the instruction count, with "
                f"--metric {count}, or give the target a host."
            )
        target = access.target
        resolution = 100 * counts.THRESHOLD if access.emulated else options.resolution
        manifest = manifest_path(project, builder.manifest)
        identity = {
            "set of settings": [builder.settings(target), target.recipe.mode],
            "manifest": manifest.is_file() and cache.file_digest(manifest),
            "board": [target.core, target.cpu_governor, target.gpu],
        }
        search_key = target.name, target.host, metric, commits[0], commits[-1], resolution
        journal = Journal.open(
            "bisect", search_key, identity, resume=options.resume, hours=math.inf
        )
        filtered = replace(
            builder, pattern=builder.pattern or _pattern_for(builder, target, metric)
        )
        subject = MetricOnBoard(metric, access, filtered, Experiment(journal), options.deadline)
        # If there is no commit between the ends, their comparison is the last one.
        bounds, is_last = _bounds(access, resolution), len(commits) == 2
        ends = _compare(subject, CommitPair(ENDS, commits[0], commits[-1], bounds, is_last))
        outcome = BisectOutcome(target.name, metric, resolution, repository, ends)
        try:
            return _search(subject, commits, outcome) if ends.status == REGRESSED else outcome
        except (KeyboardInterrupt, BenchkitError):
            console.notice("--resume goes on from the commits that have been measured")
            raise

    return on_each(accesses, bisect_target)


def describe_commit(repository: Repository, commit: str) -> str:
    """Return a commit's short hash and its subject line."""
    return f"{commit[:10]} {repository.text('show', '-s', '--format=%s', commit, '--')}"


def _commits_between(repository: Repository, good: str | None, bad: str | None) -> list[str]:
    """Return the commits from the good one to the bad one, along first parents."""
    if not good:
        raise InputError("give --good REV, a commit that was still fast.")
    first, last = map(repository.require_commit, (good, bad or "HEAD"))
    try:
        repository.run("merge-base", "--is-ancestor", first, last)
    except GitError:
        last = first
    if first == last:
        raise InputError(
            f"--good {good} is not before --bad {bad or 'HEAD'}. Check their order; "
            "in a shallow clone, run `git fetch --unshallow`."
        )
    later = repository.text("rev-list", "--first-parent", "--reverse", f"{first}..{last}")
    return [first, *later.split()]


def _pattern_for(builder: Builder, target: Target, metric: str) -> str:
    """Return a filter for the benches that may give the metric, so that no others are built."""
    assert builder.commit
    # The metric net.minilm.evaltime.pass, for example, comes from the bench net.minilm.pass.
    parts, names = metric.split("."), builder.names_at(target, builder.commit)
    name = ".".join([*parts[:2], *parts[3:]])
    if name in names:
        return f"^{re.escape(name)}$"
    # A command bench may print a metric of any name.
    if not names:
        return rf"^{re.escape(name)}$|^command\."
    if any(each.startswith("command.") for each in names):
        return r"^command\."
    others = suggest(name, names[:200])
    raise InputError(f"--metric: {builder.commit[:10]} has no bench {name}. {others}")


def _bounds(access: Access, resolution: float) -> Bounds:
    """Return the bounds that find a change of this size, in percent."""
    if access.emulated:  # A count is exact, so it needs no margin for noise.
        return Bounds(counts.THRESHOLD, counts.THRESHOLD)
    return Bounds.resolving(resolution)


def _compare(subject: MetricOnBoard, commits: CommitPair) -> BisectStep:
    step = subject.experiment.take(subject, commits)
    assert isinstance(step, BisectStep)
    return step


def _search(subject: MetricOnBoard, commits: list[str], found: BisectOutcome) -> BisectOutcome:
    """Return `found` with the steps of the search, and the commit that it ended at."""
    # A commit counts as slow if it is nearer to the bad commit than to the good one. If the bad
    # commit is 21% slower, the limit is 10%, which is halfway on a logarithmic scale.
    good, log_halfway = commits[0], found.ends.harm / 2
    halfway_fraction, speed_by_commit, steps = math.expm1(log_halfway), dict[str, str](), []
    while commit := (state := Bisection(commits, speed_by_commit)).next():
        described = describe_commit(found.repository, commit)
        console.notice(f"{len(state.suspects)} commits left; trying {described}")
        step = _compare(
            subject, CommitPair(STEP, good, commit, Bounds(halfway_fraction, halfway_fraction))
        )
        # A count or a long run can pass halfway and still be under its threshold, so its change is
        # used.
        by_value = not step.status or subject.access.emulated or step.threshold
        is_slow = step.harm > log_halfway if by_value else step.status == REGRESSED
        speed_by_commit[commit] = SKIPPED if step.skipped else SLOW if is_slow else FAST
        steps.append((step, speed_by_commit[commit]))
    proof = found.ends
    if steps:
        # The proof takes fresh pairs, so that one wrong step cannot lead to the wrong commit.
        # The suspect has to show at least about a quarter of the whole slowdown.
        requested = _bounds(subject.access, found.resolution)
        margin = max(requested.margin, halfway_fraction / 2)
        bounds = Bounds(margin, max(margin, requested.resolution))
        last = CommitPair(PROOF, state.last_fast, state.suspects[-1], bounds, explains=True)
        proof = _compare(subject, last)
    return replace(found, steps=steps, suspects=state.suspects, proof=proof)
