"""The record of a command bench, and how it is read from a manifest's entry."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from benchkit.benches.kind import Bench, ManifestEntry
from benchkit.benches.model_kind import MODEL_KEYS, read_model
from benchkit.common import placeholders
from benchkit.common.errors import suggest
from benchkit.common.paths import user_path
from benchkit.common.placeholders import RUN, TOOL_BUILD, valid_in
from benchkit.config import tools
from benchkit.config.catalog import Model
from benchkit.config.fetch_settings import read_optional
from benchkit.config.programs import MAX_FILES, Program, checked, read_env, read_secrets, text_of
from benchkit.config.project import Project
from benchkit.config.toml import Table
from benchkit.config.tools import MAX_TEXT
from benchkit.results.names import BenchName

KIND, PLAIN = "command", "pass"  # PLAIN is the default variant
AUTO, LINES, GOOGLE, NONE = FORMATS = ("auto", "lines", "google-benchmark", "none")
# The placeholders that `run` and `env` may use.
IN_A_RUN = valid_in(RUN)
BY_TARGET = (*tools.KEYS, "run", "files", "env")  # the keys that may differ by target
_OUTPUT_KEYS = ("metrics", "metric", "harness", "expect")
_OTHER_KEYS = ("target", "tool", "secrets", "gate", "memory_mb", "exclusive", "collect")
KEYS = (*MODEL_KEYS, *BY_TARGET, *_OUTPUT_KEYS, *_OTHER_KEYS, "duration", "energy")
MOST_PATTERNS, _LONGEST_PATH = 20, 500  # for `collect`


@dataclass(frozen=True)
class MetricRule:
    """One [[bench.metric]] table: how to find or describe a metric in the program's output."""

    name: str
    pattern: str | None = None  # None if the rule only describes a metric that the program names
    unit: str | None = None
    better: str | None = None


@dataclass(frozen=True)
class Invocation:
    """How to run a command and read its output. A bundle holds this record as JSON."""

    run: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()  # the names of the host's variables that the program is given
    metrics: str = AUTO  # the format of the program's output, one of FORMATS
    rules: tuple[MetricRule, ...] = ()
    expect: str | None = None  # a regular expression that the output must match
    gate: bool = False  # whether the bench only passes or fails, by its exit status
    has_threads: bool = False  # if False, the program gets every core of one type, such as big
    values: Mapping[str, str] = field(default_factory=dict)  # the placeholders' values, once built
    inputs: tuple[str, ...] = ()  # the files that each sample gets a fresh copy of
    harness: bool | None = None  # whether the program times itself; None to detect it from output
    exclusive: bool = False  # whether two copies of the program must never run at once
    collect: tuple[str, ...] = ()  # the shell patterns of the files to bring back from its folder

    @property
    def placeholders(self) -> set[str]:
        """The names of the placeholders in `run` and `env`."""
        return {name for e in (*self.run, *self.env.values()) for name in placeholders.names_in(e)}


@dataclass(frozen=True)
class Command(Bench):
    """A bench that runs any program, with its arguments, its files and its model."""

    serial_name: BenchName  # its name on the CPU with one thread
    variant: str  # as the manifest spells it
    invocation: Invocation
    files: Mapping[str, Path]  # each file on the host, by its path on the board
    tool: Program | None = None
    is_shared: bool = False  # whether `tool` is a [[tool]], which other benches may use too
    model: Model | None = None
    memory_mb: int | None = None
    energy: bool | None = None  # whether to measure its energy; None if the manifest does not say

    @property
    def name(self) -> BenchName:
        return self.serial_name.on_runtime(self.runtime).on_threads(self.threads)

    @property
    def variables(self) -> Collection[str]:
        return self.invocation.placeholders & {"runtime", "threads"}

    @property
    def size_name(self) -> str | None:
        """The name under which the tool's size is reported, or None without a tool.

        The name includes the variant if each variant can have a build of its own.
        """
        if self.tool and not self.is_shared and self.variant != PLAIN:
            return f"{self.tool.name}_{self.variant}"
        return self.tool.name if self.tool else None


def read_command(entry: ManifestEntry) -> Command:
    """Return the command of a manifest's entry, with the keys that apply to the target."""
    project = entry.project
    table = tools.for_target(project, entry.table, entry.target, *BY_TARGET)
    given_name, variant = table.require("name", str), table.get("variant", str) or PLAIN
    name, call = BenchName(KIND, given_name, variant), _read_invocation(table)
    has_memory = "memory_mb" in table.values
    return Command(
        serial_name=name,
        variant=variant,
        invocation=replace(call, has_threads="threads" in {*call.placeholders, *table.values}),
        files=_read_files(project, table),
        tool=_read_tool(project, table, given_name, entry.tools),
        is_shared="tool" in table.values,
        model=read_model(project, table, name)[0] if "model" in table.values else None,
        memory_mb=table.between("memory_mb", int, 1, 10**7) if has_memory else None,
        energy=table.get("energy", bool),
        optional=read_optional(table),
    )


def _read_invocation(table: Table) -> Invocation:
    if isinstance(table.values.get("run"), str):
        raise table.error(
            "run", 'write a list of words, such as ["./app", "--fast"], or ["sh", "-c", "..."].'
        )
    known = (*IN_A_RUN, *(secrets := read_secrets(table)))
    words = (text_of(table, "run", each) for each in table.require("run", list))
    run = tuple(checked(table, "run", each, known) for each in words)
    if not (run and run[0].strip()) or run[0].startswith("-"):
        raise table.error("run", 'start it with the program, such as ["./app"].')
    env, rules = read_env(table, known), tuple(map(_rule, table.tables("metric")))
    if sum(map(len, (*run, *env.values()))) > MAX_TEXT:
        raise table.error("run", f"with `env` it is over {MAX_TEXT:,} characters. Use `files`.")
    if len({each.name for each in rules}) < len(rules):
        raise table.error("metric", "two have the same name. Rename one.")
    gate = bool(table.get("gate", bool))
    if gate and (extra := {*_OUTPUT_KEYS, "duration", "energy"} & table.values.keys()):
        raise table.error(min(extra), "a gate is judged by its exit status alone. Remove this.")
    default = NONE if gate or any(each.pattern for each in rules) else AUTO
    found = Invocation(
        run=run,
        env=env,
        secrets=secrets,
        metrics=table.choice("metrics", FORMATS) if "metrics" in table.values else default,
        rules=rules,
        expect=_pattern(table, "expect"),
        gate=gate,
        harness=table.get("harness", bool),
        exclusive=bool(table.get("exclusive", bool)),
        collect=_read_collect(table, secrets),
    )
    if found.harness and found.metrics == NONE and not any(each.pattern for each in rules):
        raise table.error("harness", 'with metrics = "none", nothing would be judged. Remove one.')
    if unusable := found.placeholders & set(valid_in(TOOL_BUILD)) - set(IN_A_RUN):
        raise table.error(
            "run", f"{{{min(unusable)}}} is only for `build`. What that leaves is in ./ here."
        )
    if ("model" in found.placeholders) != ("model" in table.values):
        raise table.error("model", "it goes with {model} in `run` or `env`. Give both, or neither.")
    if "model" not in table.values and (
        unused := {"sha256", "member", "optional"} & {*table.values}
    ):
        raise table.error(min(unused), "applies only with `model`. Remove it.")
    return found


def is_plain_path(path: str) -> bool:
    """Return whether a path or a pattern stays inside its folder, on any system.

    No part may be hidden, which rules out `..` and `.git`.
    """
    has_plain_parts = all(re.fullmatch(r"[^.\\:][^\\:]*", part) for part in path.split("/"))
    return has_plain_parts and path.isprintable() and len(path) <= _LONGEST_PATH


def _read_collect(table: Table, secrets: Collection[str]) -> tuple[str, ...]:
    patterns = tuple(e.removeprefix("./").removesuffix("/") for e in table.strings("collect"))
    if patterns and secrets:
        raise table.error(
            "collect",
            "a file could hold one of its `secrets` in any form, and CI publishes these files. "
            "Remove one of the two keys.",
        )
    if len(patterns) > MOST_PATTERNS:
        raise table.error("collect", f"there are over {MOST_PATTERNS} patterns. List a folder.")
    for each in patterns:
        if not is_plain_path(each):
            raise table.error(
                "collect",
                f"{each[:100]!r} is not a plain path in the program's folder. Write one such as "
                '"out/*.json", in which no part starts with a dot.',
            )
        if "**" in each:
            raise table.error("collect", "** is not supported. List the folder, to get all of it.")
    return patterns


def _pattern(table: Table, key: str) -> str | None:
    """Return the regular expression of that key, or None if the key is absent."""
    try:
        return re.compile(text).pattern if (text := table.get(key, str)) else None
    except (re.error, OverflowError, RecursionError) as error:
        raise table.error(key, f"is not a regular expression: {error}. Correct it.") from None


def _rule(table: Table) -> MetricRule:
    table.allow("name", "pattern", "unit", "better")
    if (pattern := _pattern(table, "pattern")) and re.compile(pattern).groups != 1:
        raise table.error("pattern", r"give it one group, around the number, as in '(\S+) fps'.")
    better = table.choice("better", ("lower", "higher")) if "better" in table.values else None
    return MetricRule(table.require("name", str).strip(), pattern, table.get("unit", str), better)


def _read_tool(
    project: Project, table: Table, name: str, shared: Mapping[str, Program]
) -> Program | None:
    """Return the [[tool]] that the entry names, or the tool that its own keys describe."""
    own_keys = [key for key in tools.KEYS if key in table.values]
    if "tool" not in table.values:
        return tools.read_tool(project, table, name, has_own_env=False) if own_keys else None
    if own_keys:
        raise table.error(own_keys[0], "this bench has a `tool`. Put the key in that [[tool]].")
    if (tool_name := table.require("tool", str)) not in shared:
        raise table.error(
            "tool", f"there is no [[tool]] {tool_name!r}. {suggest(tool_name, shared)}"
        )
    return shared[tool_name]


def _read_files(project: Project, table: Table) -> dict[str, Path]:
    """Return the files that `files` lists, by their paths on the board.

    A path that is absolute or contains ".." keeps only its last part: "../data/a.bin" is "a.bin" on
    the board.
    """
    found: dict[str, Path] = {}
    for entry in table.strings("files"):
        if not (matches := _matches(project, table, user_path(entry))):
            raise table.error(
                "files",
                f"{entry!r} gives no file beside the manifest or in the project. Correct it.",
            )
        for name, top in matches.items():
            for path in _files_in(top):
                inner = (PurePosixPath(name) / path.relative_to(top).as_posix()).as_posix()
                if found.setdefault(inner, path) != path:
                    raise table.error("files", f"two would be called {inner}. Rename one.")
                if len(found) > MAX_FILES:
                    raise table.error("files", f"there are over {MAX_FILES}. List fewer.")
    return found


def _matches(project: Project, table: Table, entry: Path) -> dict[str, Path]:
    """Return the files and folders that one item of `files` matches, by name on the board."""
    is_outside = entry.is_absolute() or ".." in entry.parts
    for base in project.places(table.path):
        start, pattern = (base / entry).parent, entry.name
        if not is_outside:
            start, pattern = base, str(entry)
        try:
            paths = [base / entry] if (base / entry).exists() else sorted(start.glob(pattern))
        except (ValueError, OSError):
            paths = []
        # An empty match does not count, as a commit's copy may have an empty submodule folder.
        if any(next(_files_in(each), None) for each in paths):
            return {(p.name if is_outside else p.relative_to(base).as_posix()): p for p in paths}
    return {}


def _files_in(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    for folder, inner, names in os.walk(top, followlinks=True):
        inner[:] = sorted(set(inner) - {".git"})
        paths = (Path(folder, name) for name in sorted(names) if name != ".git")
        yield from filter(Path.is_file, paths)
