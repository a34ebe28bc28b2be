"""Gives a task the bundle that its options ask for: built now, or read from a file."""

import tempfile
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from benchkit.benches.bundle_builder import build_tree, is_due, uses_kernels
from benchkit.benches.commit_builder import build_commit
from benchkit.benches.gpu_match import capability_of, matched_to_gpu
from benchkit.benches.hwbench.probes import refuse_too_large
from benchkit.benches.kind import Bench
from benchkit.benches.kinds import kind_of
from benchkit.benches.manifest import Suite, find_manifest, read_suite, wants_hwbench
from benchkit.benches.memory_fit import without_too_large
from benchkit.benches.request import BuildRequest
from benchkit.boards.probe import Probe, recipe_for
from benchkit.build import jit
from benchkit.build.bundle import Bundle
from benchkit.common.errors import BenchkitError, InputError
from benchkit.config.project import Project
from benchkit.config.runtimes import CUDA
from benchkit.config.target import THIS_MACHINE, Target
from benchkit.measure.deployment import Deployment
from benchkit.results.result import Problem
from benchkit.run.bundle_files import archive_for, narrowed
from benchkit.run.options.shared import SuiteOptions
from benchkit.run.session import Session

# `nightly` has a thread for each board. Only one builds at a time, as one build uses every core.
_BUILDING = threading.Lock()


@dataclass(frozen=True)
class Builder:
    """Builds a suite from the working tree or from a commit, or reads it from a bundle's file."""

    project: Project
    manifest: Path | None = None  # None for the default one
    pattern: str | None = None  # from --filter
    thread_counts: tuple[int, ...] = ()
    commit: str | None = None  # None for the working tree
    bundle: Path | None = None  # a bundle's file or folder, to use instead of building
    origin: str | None = None  # if set, benches whose `when` does not list it are skipped
    layouts: bool = False  # whether to link each program in several layouts, for pairs
    _built: dict[str, Bundle] = field(default_factory=dict)  # reused for boards that are alike

    @classmethod
    def of(
        cls,
        project: Project,
        options: SuiteOptions,
        ref: str | None = None,
        bundle: Path | None = None,
    ) -> Self:
        """Return the builder for these options. A mistake in the manifest raises InputError now."""
        if bundle and (options.manifest or ref or options.threads_ladder):
            raise InputError(
                "give --manifest, --ref and --threads-ladder to `build`, not with --bundle."
            )
        manifest = options.manifest and find_manifest(project, options.manifest)
        commit = None
        if ref is not None:
            if project.repository is None:
                raise InputError("building a revision needs a git repository. Run this inside one.")
            commit = project.repository.require_commit(ref)
        builder = cls(project, manifest, options.filter, options.threads_ladder, commit, bundle)
        if not (commit or bundle):
            read_suite(project, manifest, options.filter, options.threads_ladder)
        return builder

    def deploy(self, session: Session) -> Deployment:
        """Build the suite for the session's board, then lock the board and put the suite on it."""
        target = session.target
        compiles_here = (
            target.recipe.mode == "jit"
            and session.board.shares_host_files
            and not (self.bundle or self.commit)
            and any(map(uses_kernels, self.benches(target)))
        )
        with jit.compiling_core(target.recipe) if compiles_here else nullcontext():
            bundle = self.build_for(session)
            # If another run held the lock, its memory is free again, and skipped benches may fit.
            if session.lock() and bundle.skipped:
                bundle = self.build_for(session)
            return session.deploy(bundle)

    def build_for(self, session: Session, *, hardware: bool = False) -> Bundle:
        """Return the bundle for the session's board. Building does not count towards --timeout."""
        probe = session.probe()
        with session.board.clock.paused():
            return self.build(session.target, probe, hardware=hardware)

    def build(
        self, target: Target, probe: Probe | None = None, *, hardware: bool = False
    ) -> Bundle:
        """Return the suite's bundle, or with `hardware` the bundle for the gate of `hwbench`.

        If a probe is given, benches are skipped that need more memory than the board has, or a GPU
        that it lacks.
        """
        if self.bundle:
            bundle = narrowed(archive_for(target, self.bundle).suite, target, self.pattern)
        else:
            bundle = self._build_once(target, probe, hardware)
        bundle = matched_to_gpu(self._for_origin(bundle), probe)
        return without_too_large(bundle, probe.free_memory if probe else None)

    def settings(self, target: Target) -> dict[str, Any]:
        """Return the settings that chose the benches, as they are stored with a run."""
        built = archive_for(target, self.bundle).configuration if self.bundle else {}
        return {
            "filter": self.pattern or built.get("filter"),
            "manifest": built.get("manifest", self.manifest and self.manifest.name),
            "threads_ladder": built.get("threads_ladder", list(self.thread_counts)),
            "stream_weights": target.stream_weights,
            **asdict(target.choice),
        }

    def benches(self, target: Target) -> Sequence[Bench]:
        """Return the benches that the working tree's manifest lists for the target."""
        return self._suite(target).benches

    def _suite(self, target: Target) -> Suite:
        scope = self.thread_counts, target.choice, target.labels
        return read_suite(self.project, self.manifest, self.pattern, *scope)

    def names_at(self, target: Target, commit: str) -> list[str]:
        """Return the names of a commit's benches, or none if its manifest cannot be read."""
        assert self.project.repository
        with tempfile.TemporaryDirectory() as scratch:
            tree = self.project.repository.export(commit, Path(scratch))
            try:
                return [str(e.name) for e in replace(self, project=Project(tree)).benches(target)]
            except InputError:
                return []

    def wants_hwbench(self, target: Target) -> bool:
        """Return whether the manifest leaves the gate of `hwbench` turned on."""
        if self.bundle:
            return archive_for(target, self.bundle).suite.hwbench
        return wants_hwbench(self.project, self.manifest)

    def revision(self) -> str | None:
        """Return the commit that would be built, with +dirty if tracked files differ from it."""
        if self.commit or (repository := self.project.repository) is None:
            return self.commit
        return (commit := repository.commit("HEAD")) and commit + "+dirty" * repository.is_dirty()

    def _build_once(self, target: Target, probe: Probe | None, hardware: bool) -> Bundle:
        """Build the bundle, or return the one that was built for an equal request."""
        # Another commit's manifest is read by the process that builds that commit.
        suite = None if hardware or self.commit else self._suite(target)
        benches = suite.benches if suite else ()
        runtimes = target.choice.usual if hardware else [each.runtime for each in benches]
        memory = probe.free_memory if probe else None
        request = BuildRequest(
            recipe=recipe_for(target),
            manifest=self.manifest,
            pattern=self.pattern,
            ladder=self.thread_counts,
            tuning=target.tuning,
            choice=target.choice.for_hwbench if hardware else target.choice,
            free_memory=memory,
            hardware=hardware,
            gpu=self._gpu(target, probe, is_needed=CUDA in runtimes),
            target=target.labels,
            is_native=target.name == target.host == THIS_MACHINE and not target.emulator,
            origin=self.origin,
            layouts=self.layouts and not hardware,
        )
        # A command bench may have settings for one target, so its bundle is not shared with other
        # targets. Nor is another commit's bundle, as its benches are not known here.
        is_per_target = self.commit or any(kind_of(each).is_built_per_target for each in benches)
        comparable = replace(
            request, free_memory=None, target=target.labels if is_per_target else ()
        )
        key = repr((self.commit, suite, comparable))
        with _BUILDING:
            if probe:
                refuse_too_large(benches, probe)
            if (bundle := self._built.get(key)) is None:
                bundle = self._build(request)
                # The bundle is not reused if a model was too large, as it may fit the next board.
                if not (memory and any(memory.why in each.reason for each in bundle.skipped)):
                    self._built[key] = bundle
        return bundle

    def _build(self, request: BuildRequest) -> Bundle:
        revision = self.revision()  # This is read first, as files may be edited during the build.
        if self.commit and self.project.repository:
            bundle = build_commit(self.project.repository, self.commit, request)
        else:
            bundle = build_tree(self.project, request)
        return replace(bundle, revision=revision)

    def _gpu(self, target: Target, probe: Probe | None, *, is_needed: bool) -> int | str:
        """Return the GPU's compute capability, or the reason why there is none to build for."""
        try:
            # The board is asked only if a bench may need its GPU. For another commit that is
            # always assumed, because its benches are not known here.
            return capability_of(target, probe if is_needed or self.commit else None)
        except BenchkitError as error:
            if is_needed or isinstance(error, InputError):
                raise
            return str(error)

    def _for_origin(self, bundle: Bundle) -> Bundle:
        """Return the bundle in which a bench is skipped if its `when` does not list this origin."""
        skipped = [
            Problem(name, f"it is only for {' and '.join(when)} runs; --origin says which this is.")
            for name, when in bundle.when.items()
            if not is_due(when, self.origin)
        ]
        names = {each.name for each in skipped}
        due = tuple(each for each in bundle.benches if str(each.name) not in names)
        failed = tuple(each for each in bundle.failed if each.name not in names)
        budgets = tuple(each for each in bundle.budgets if each.bench not in names)
        all_skipped = (*bundle.skipped, *skipped)
        return replace(bundle, benches=due, failed=failed, skipped=all_skipped, budgets=budgets)
