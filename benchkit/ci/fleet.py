"""The fleet: the targets that a CI system measures, and the CI machines that run their jobs.

It is read from fleet.toml, which does not hold the boards' addresses. A [[board]] is reached from
a CI machine. The other two kinds of entry are *hosted jobs*, which need no board: [[emulated]]
counts instructions under qemu, and [[native]] times the CI machine itself.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from benchkit.benches.command.bench import BY_TARGET
from benchkit.common.errors import InputError
from benchkit.common.paths import user_path
from benchkit.config.project import Project
from benchkit.config.target import (
    MAX_BOARDS,
    THIS_MACHINE,
    Target,
    load_target,
    suggest_target,
    target_names,
)
from benchkit.config.toml import Table
from benchkit.config.tools import for_target
from benchkit.measure.counter import can_be_counted

FILE_NAME = "fleet.toml"
BOARD, EMULATED, NATIVE = "board", "emulated", "native"
_LINUX, _ARM_LINUX = "ubuntu-24.04", "ubuntu-24.04-arm"  # labels of GitHub's own runners
BUILD_QUEUE = "benchkit-build"
CI_SYSTEMS = ("github", "gitlab", "buildkite")
_SPARE_MINUTES = 3  # the part of a job's time limit that is kept for installing and uploading
# Names are written into YAML and into flags without escaping, so only these characters may occur.
_WORD = r"\w[\w./-]{0,99}"
_WORD_RULE = "made of letters, digits, _ . / and -"


@dataclass(frozen=True)
class FleetBoard:
    """One entry of the fleet."""

    target: Target
    labels: tuple[str, ...]  # the GitHub labels of the CI machine that measures this board
    queue: str  # the Buildkite queue or the GitLab tag of that CI machine
    manifest: str  # the name or path of the suite to measure
    minutes: int  # the time limit of the job that measures
    builder: str | None = None  # the label or queue of the CI machine that builds for this board
    how: str = BOARD  # the kind of entry: BOARD, EMULATED or NATIVE

    @property
    def is_hosted(self) -> bool:
        """Return whether one job builds and measures this entry, with no board."""
        return self.how != BOARD


def matrix_entry(board: FleetBoard) -> dict[str, object]:
    """Return a board's entry in the CI job matrix."""
    entry: dict[str, object] = {
        "target": board.target.name,
        "runner": list(board.labels),
        "queue": board.queue,
        "builder": board.builder or _LINUX,
        "manifest": board.manifest,
        "minutes": board.minutes,
        # benchkit's own limit is shorter than the job's, so that it can still save its results.
        "seconds": (board.minutes - _SPARE_MINUTES) * 60,
    }
    return entry | {"how": board.how} if board.is_hosted else entry


def queue_key(label: str) -> str:
    """Return a name as a Buildkite key, which may have only letters, digits, - and _."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", label)


def default_fleet_file(project: Project) -> Path:
    return project.root / "manifests" / FILE_NAME


def load_fleet(project: Project, given: str | None) -> list[FleetBoard]:
    """Read the entries of the file `given`, or else of manifests/fleet.toml."""
    path = default_fleet_file(project) if given is None else user_path(given)
    if given is None and not path.exists():
        raise InputError(
            f"there is no {path}. `benchkit ci --format github` writes one that needs no board. "
            "For CI, commit it."
        )
    table = Table.read(path)
    table.allow(BOARD, EMULATED, NATIVE)
    entries = [(how, each) for how in (BOARD, EMULATED, NATIVE) for each in table.tables(how)]
    if not 0 < len(entries) <= MAX_BOARDS:
        raise table.error(
            BOARD, f"a fleet has 1 to {MAX_BOARDS} entries: [[board]], [[emulated]] or [[native]]."
        )
    # A target may be both emulated and timed, because those two results can be told apart.
    boards: dict[tuple[str, bool], FleetBoard] = {}
    known = target_names(project)
    for how, entry in entries:
        entry.allow("target", "runner", "queue", "manifest", "timeout_minutes")
        if (name := entry.require("target", str).strip()) not in known:
            raise entry.error("target", f"{name!r} is not known. {suggest_target(project, name)}")
        if (key := (name, how == EMULATED)) in boards:
            raise entry.error(
                "target", f"{name} is listed twice. A second board needs its own target."
            )
        boards[key] = _read_entry(project, entry, load_target(project, name), how)
    return list(boards.values())


def _read_entry(project: Project, entry: Table, target: Target, how: str) -> FleetBoard:
    manifest, has_timeout = _word(entry, "manifest", "default"), "timeout_minutes" in entry.values
    builder, labels = _builder(project, target, manifest), _labels(entry)
    is_x86 = target.name != THIS_MACHINE and target.recipe.platform.arch == "x86_64"
    if how == BOARD:
        labels, queue = labels or ("self-hosted", target.name), target.name
    elif how == EMULATED:
        labels, queue = labels or (builder or _LINUX,), builder or BUILD_QUEUE
    else:
        labels = labels or (_LINUX if is_x86 else _ARM_LINUX,)
        queue = labels[0]
    if how == EMULATED and not can_be_counted(target):
        raise entry.error(
            "target",
            f"the instructions of {target.name} cannot be counted. Choose an Arm or RISC-V target "
            "that has an `emulator`, such as cortex-a53, or list this one as [[native]].",
        )
    if how != BOARD and "self-hosted" in labels:
        raise entry.error(
            "runner",
            "this job runs a pull request's code, so it needs one of GitHub's own runners, such as "
            f"{_ARM_LINUX}. List a machine of your own as a [[board]].",
        )
    return FleetBoard(
        target=target,
        labels=labels,
        queue=_word(entry, "queue", queue_key(queue)),
        manifest=manifest,
        minutes=entry.between("timeout_minutes", int, 5, 7200) if has_timeout else 60,
        builder=builder,
        how=how,
    )


def _builder(project: Project, target: Target, manifest: str) -> str | None:
    """Return the manifest's `builder` for the target: the CI machine that builds, or None.

    Only the TOML is read. Loading the suite would need its models and files, which the `plan` job
    does not have.
    """
    path = project.root / manifest
    found = path if path.is_file() else project.manifest(f"{path.name.removesuffix('.toml')}.toml")
    if found is None:
        return None
    document, builders = Table.read(found), set[str]()
    for entry in (*document.tables("tool"), *document.tables("bench")):
        settings = for_target(project, entry, target.labels, *BY_TARGET)
        applies = set(target.labels) & set(entry.strings("targets") or target.labels)
        if applies and "builder" in settings.values:
            builders.add(_word(settings, "builder", ""))
    if len(builders) > 1:
        names = " and ".join(sorted(builders))
        raise document.error(
            "builder", f"a single job builds everything for {target.name}. Choose one of {names}."
        )
    return next(iter(builders), None)


def _word(entry: Table, key: str, default: str) -> str:
    """Return a key's value, checked to be safe in YAML and in flags, or else the default."""
    return entry.matching(key, f"(?a){_WORD}", _WORD_RULE) if key in entry.values else default


def _labels(entry: Table) -> tuple[str, ...]:
    """Return the GitHub labels under the key `runner`, which is one string or a list."""
    is_single = isinstance(entry.values.get("runner"), str)
    labels = (entry.require("runner", str),) if is_single else entry.strings("runner")
    for label in labels:
        if not re.fullmatch(_WORD, label, re.ASCII):
            raise entry.error("runner", f"{label!r} is not {_WORD_RULE}.")
    return labels
