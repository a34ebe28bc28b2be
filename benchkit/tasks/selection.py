"""The flags that choose targets and benches, checked before any work starts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchkit import console
from benchkit.boards.access import Access, plan_access
from benchkit.build.bundle import Bundle
from benchkit.build.tree import Request, build_commit, build_tree
from benchkit.config.manifest import load_suite
from benchkit.config.project import Project
from benchkit.config.target import MODES, THIS_MACHINE, Target, load_target
from benchkit.errors import BenchkitError, InputError, Status, suggest, worst

Item = TypeVar("Item", Target, Access)


def one_of(flag: str, value: str, valid: Sequence[str]) -> str:
    if value not in valid:
        raise InputError(f"{flag}: {value!r} is not known. {suggest(value, valid)}")
    return value


@dataclass(frozen=True)
class Selection:
    project: Project
    targets: tuple[Target, ...]
    manifest: Path | None
    pattern: str | None
    commit: str | None  # None for the working tree

    @classmethod
    def parse(
        cls,
        names: Sequence[str] | None,
        host: str | None,
        mode: str | None,
        manifest: str | None,
        pattern: str | None,
        ref: str | None,
    ) -> "Selection":
        project, names = Project.here(), list(dict.fromkeys(names or [THIS_MACHINE]))
        if host is not None and not host.strip():
            # An unset CI secret must not turn into an emulated run.
            raise InputError("--host is empty. Give the board's address, or leave the flag out.")
        if host and len(names) > 1:
            raise InputError("--host takes one --target. For several, set BENCHKIT_HOST_<TARGET>.")
        if mode is not None:
            one_of("--mode", mode, MODES)
        targets = tuple(
            load_target(project, each).overridden(host=host, mode=mode) for each in names
        )
        path = None if manifest is None else Path(manifest).expanduser()
        if ref is None:
            load_suite(project, path, pattern)
            return cls(project, targets, path, pattern, None)
        if project.repository is None:
            raise InputError("--ref needs a git repository. Run this inside one.")
        return cls(project, targets, path, pattern, project.repository.require_commit(ref))

    def accesses(self, emulate: bool, ssh_config: str | None) -> list[Access]:
        config = None if ssh_config is None else Path(ssh_config).expanduser()
        if config and (not config.exists() or config.is_dir()):
            raise InputError(f"--ssh-config: there is no file {config}. Check the path.")
        return [plan_access(each, emulate=emulate, ssh_config=config) for each in self.targets]

    def build(self, target: Target) -> Bundle:
        request = Request(target.recipe, self.manifest, self.pattern)
        if self.commit and self.project.repository:
            return build_commit(self.project.repository, self.commit, request)
        return build_tree(self.project, request)


def for_each(items: Iterable[Item], work: Callable[[Item], Status]) -> Status:
    """One target's failure does not stop the next."""
    statuses = []
    for item in items:
        try:
            statuses.append(work(item))
        except BenchkitError as fault:
            name = item.name if isinstance(item, Target) else item.target.name
            console.error(str(fault) if str(fault).startswith(name) else f"{name}: {fault}")
            statuses.append(fault.status)
    return worst(statuses)
