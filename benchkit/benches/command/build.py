"""Builds a command bench: gathers its files, and records how it is run."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import msgspec

from benchkit.benches.command.bench import Command
from benchkit.benches.net.external_data import data_files_of
from benchkit.benches.request import BuildRequest
from benchkit.build import clang, stopwatch
from benchkit.build.bundle import BuiltBench
from benchkit.build.toolchain import Toolchain
from benchkit.build.tools import build_tool, machine_of
from benchkit.common import cache, console, placeholders
from benchkit.common.cache import Blob
from benchkit.common.console import amount
from benchkit.common.errors import (
    BenchkitError,
    InputError,
    NoMemoryError,
    UnsupportedError,
    suggest,
)
from benchkit.config.catalog import Source
from benchkit.config.programs import MAX_FILES, Program
from benchkit.config.project import Project
from benchkit.config.target import THIS_MACHINE
from benchkit.models import model_files
from benchkit.models.download import fetch
from benchkit.results.long_runs import ENERGY

_MODEL_FOLDER = "model"
_LARGEST_COPY = 16 * 2**20  # in bytes; a larger input is linked for each sample, and not copied
# Files with these endings count as code. Code is left out of the workload's hash, so that changed
# code is compared with earlier results. A changed input starts a new series instead.
_CODE = r"\.(py[cz]?|sh|bash|[mc]?js|ts|rb|pl|lua|php|r|jl|jar|class|wasm|dylib|dll|so(\.\d+)*)$"


class CommandBuilder:
    """Builds the commands of one bundle. A tool is built once, however many benches share it."""

    def __init__(self, project: Project, request: BuildRequest) -> None:
        self._project, self._recipe = project, request.recipe
        self._target = request.target[-1] if request.target else THIS_MACHINE
        self._is_native, self._free_memory = request.is_native, request.free_memory
        self._built: dict[Program, dict[str, Blob] | BenchkitError] = {}
        self._warned: set[str] = set()

    def build(self, bench: Command) -> BuiltBench:
        """Return the built bench, with its tool, its files and its model in the cache."""
        chain = Toolchain(self._recipe, bench.tool.libc if bench.tool else None, self._is_native)
        values = {"target": self._target, "triple": chain.triple, "cpu": self._recipe.cpu}
        values |= {"variant": bench.variant, "series": bench.name.variant, "runtime": bench.runtime}
        model, identity = dict[str, Path](), None
        if bench.model:
            source = model_files.as_source(bench.model)
            _require_memory(bench, _declared_size(source), self._free_memory)
            model, identity = _model_files(source), model_files.identity(source)
            values["model"] = f"./{next(iter(model))}"
        if bench.tool and not (bench.tool.build or bench.tool.binary):
            raise UnsupportedError(
                f"{bench.tool.name} has no `build` or `binary` for {self._target}."
            )
        made = self._tool(bench.tool, chain) if bench.tool else {}
        given = {name: cache.adopt(model_files.checked(p)) for name, p in bench.files.items()}
        weights = {name: cache.adopt(path) for name, path in model.items()}
        files = _merged(made, given, weights)
        self._check_program(placeholders.fill(bench.invocation.run[0], values), files)
        inputs = {name: blob for name, blob in given.items() if not _is_code(bench.files[name])}
        self._warn_of_uncommitted({n: p for n, p in bench.files.items() if n not in inputs})
        copied = tuple(name for name, blob in inputs.items() if blob.size <= _LARGEST_COPY)
        invocation = replace(bench.invocation, values=values, inputs=copied)
        contents = {name: blob.sha256 for name, blob in inputs.items()}
        # The runtime and the thread count are part of the workload's hash, because a metric name
        # that the program prints might not include them.
        work = invocation.run, dict(invocation.env), contents, identity
        series = bench.runtime, bench.threads
        needed = (bench.memory_mb or 0) * 10**6 or sum(blob.size for blob in weights.values())
        sizes = {bench.size_name: sum(e.size for e in made.values())} if bench.tool else {}
        facts: dict[str, object] = {"memory_bytes": needed, "sizes": sizes, "gate": invocation.gate}
        facts["checked"] = bool(invocation.expect)
        if bench.energy is not None:
            facts[ENERGY] = bench.energy
        if bench.tool and bench.tool.build and not bench.tool.image:
            facts[clang.TOOLCHAIN] = clang.version()
        return BuiltBench(
            name=bench.name,
            workload=cache.key_of(work, series)[:16],
            flops=0,
            program=cache.store([msgspec.json.encode(invocation)]),
            weights=cache.store([]),
            threads=bench.threads,
            facts=facts,
            runtime=bench.runtime,
            stopwatch=stopwatch.build_stopwatch(self._recipe),
            files=files,
        )

    def _tool(self, tool: Program, chain: Toolchain) -> dict[str, Blob]:
        """Return the files of the built tool, or raise the error that its build raised."""
        if tool not in self._built:
            try:
                self._built[tool] = build_tool(self._project, tool, chain, self._target)
            except BenchkitError as error:
                self._built[tool] = error
        if isinstance(found := self._built[tool], BenchkitError):
            raise found
        return found

    def _warn_of_uncommitted(self, code: dict[str, Path]) -> None:
        """Warn of code that comes from the working tree because the commit lacks it.

        `ab` would compare such code with itself, and find no change.
        """
        root = self._project.root
        uncommitted = {name for name, path in code.items() if not path.is_relative_to(root)}
        if self._project.home != root and (new := uncommitted - self._warned):
            self._warned |= new
            console.warn(
                f"that commit has no {min(new)}, so the working tree's copy is used, and a change "
                "to it cannot be measured. Commit it, or make it with `build`."
            )

    def _check_program(self, word: str, files: dict[str, Blob]) -> None:
        """Raise if the first word of `run` names a file that the board could not start.

        A word that is not one of `files` or a relative path names a program on the board.
        """
        name, platform = str(PurePosixPath(word)), self._recipe.platform
        if name not in files and "/" in word and not word.startswith(("/", "~/")):
            raise InputError(
                f"`run` starts with {word}, which neither the build nor `files` gives. "
                + suggest(word, [f"./{each}" for each in files][:20])
            )
        if name in files and (cause := _why_script_cannot_start(files[name])):
            raise InputError(f"{name} cannot be started: {cause}")
        found = machine_of(files[name]) if name in files else None
        # A 32-bit and a 64-bit version of one architecture are accepted together.
        if found and {found, platform.arch} not in (
            {platform.arch},
            {"arm", "aarch64"},
            {"x86", "x86_64"},
        ):
            raise InputError(
                f"{name} is a program for {found}, and {self._target} is {platform.arch}. "
                "Build it with {cc}, or give that target a `binary` of its own."
            )


def _why_script_cannot_start(blob: Blob) -> str | None:
    """Return why the file cannot be executed, or None. The board would not give the reason."""
    with blob.path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"#!"):
        has_crlf = start.partition(b"\n")[0].endswith(b"\r")
        return "its lines end in CRLF. Save it with LF." if has_crlf else None
    if b"\0" in start:
        return None
    return "it does not begin with #!. Add that line, with no BOM, or put its interpreter in `run`."


def _is_code(path: Path) -> bool:
    """Return whether a file is a program, a script or a library, rather than an input."""
    with path.open("rb") as file:
        start = file.read(4)
    # These bytes start a script, a Linux binary (ELF) and a macOS binary (Mach-O).
    is_program = start.startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))
    return is_program or bool(re.search(_CODE, path.name, re.IGNORECASE))


def _merged(*groups: dict[str, Blob]) -> dict[str, Blob]:
    """Return the groups of files as one, and raise if names collide or there are too many."""
    files = {name: blob for group in groups for name, blob in group.items()}
    names = Counter(name for group in groups for name in group)
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    if twice := [name for name in names if name in folders or names[name] > 1]:
        raise InputError(f"two of its files would be called {twice[0]}. Rename one.")
    if len(files) > MAX_FILES:
        raise InputError(f"it has {len(files)} files, and the limit is {MAX_FILES}. List fewer.")
    return files


def _declared_size(source: Source) -> int:
    """Return the model's size as far as it is known without a download, or else 0."""
    if isinstance(source.files, Path):
        return 0
    return 0 if source.conversion or source.member else sum(e.size or 0 for e in source.files)


def _require_memory(bench: Command, size: int, free_memory: tuple[int, str] | None) -> None:
    if free_memory and (needed := (bench.memory_mb or 0) * 10**6 or size) > free_memory[0]:
        raise NoMemoryError.of(f"{amount(needed)} of memory", free_memory[1])


def _model_files(source: Source) -> dict[str, Path]:
    """Return a model's files by their paths on the board, with the main file first.

    The main file keeps its name, because programs recognise the format by it. An archive stays
    packed unless `member` is given.
    """
    if isinstance(source.files, Path) and not source.member:
        found = [source.files]
        if source.files.suffix == ".onnx":
            found += _external_data(source)
    elif isinstance(source.files, Path) or source.conversion or source.member or source.files[1:]:
        main = model_files.locate(source)
        found = [main, *(p for p in sorted(main.parent.rglob("[!.]*")) if p.is_file())]
    else:
        (file,) = source.files
        name = PurePosixPath(file.path or unquote(urlsplit(file.url).path)).name.strip(".")
        return {f"{_MODEL_FOLDER}/{name or 'file'}": fetch(file, digest=cache.known_digest)}
    names = (Path(os.path.relpath(each, found[0].parent)).as_posix() for each in found)
    return {f"{_MODEL_FOLDER}/{name}": path for name, path in zip(names, found, strict=True)}


def _external_data(source: Source) -> list[Path]:
    """Return an ONNX file's data files, or [] if benchkit cannot parse the ONNX file."""
    try:
        return data_files_of(source)
    except BenchkitError:
        return []
