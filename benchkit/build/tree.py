"""Building maps a source tree to a bundle: the working tree here, any other in a subprocess.

`python -m benchkit.build.tree` is that subprocess: a request on stdin, a bundle on stdout.
Revisions of benchkit call each other through it, so both formats only ever gain fields.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchkit import __version__, console
from benchkit.build import aot, jit, programs, sources
from benchkit.build.bundle import Bundle
from benchkit.config.benches import Bench, Llm, Net
from benchkit.config.manifest import load_suite
from benchkit.config.project import Project
from benchkit.config.target import Recipe
from benchkit.dispatch.dispatcher import Tuning
from benchkit.errors import BenchkitError, InputError, Status
from benchkit.git import Repository
from benchkit.models.download import DownloadError
from benchkit.result import Problem

_SECONDS = 3600


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    manifest: Path | None = None
    pattern: str | None = None
    ladder: Sequence[int] = ()
    tuning: Tuning = field(default_factory=dict)


def build_tree(project: Project, request: Request) -> Bundle:
    return build_benches(
        load_suite(project, request.manifest, request.pattern, request.ladder), request
    )


def build_benches(wanted: Sequence[Bench], request: Request) -> Bundle:
    """A bench that cannot be built is listed in the bundle, and the rest go on."""
    recipe = request.recipe
    benches, skipped, failed = [], [], []
    for bench in wanted:
        if bench.threads != 1 and recipe.platform.is_wasm:
            skipped.append(Problem(str(bench.name), "wasm32-wasip1 has no threads."))
            continue
        try:
            benches.append(programs.build_program(bench, recipe.platform, request.tuning))
        except InputError as fault:
            manifest = request.manifest or "the default manifest"
            raise InputError(f"{manifest}: {bench.name}: {fault}") from None
        except BenchkitError as fault:
            is_optional = isinstance(bench, Net | Llm) and bench.optional
            if isinstance(fault, DownloadError) and is_optional:
                console.warn(f"skipping {bench.name}: {fault}")
                skipped.append(Problem(str(bench.name), str(fault)))
            else:
                failed.append(Problem(str(bench.name), str(fault)))
    is_aot, units = recipe.mode == "aot", {unit for each in benches for unit in each.units}
    tools = sources.versions(*(aot.TOOLS if is_aot else jit.TOOLS), *programs.TOOLS)
    return Bundle(
        triple=recipe.triple,
        mode=recipe.mode,
        runner=aot.build_binary(recipe, units) if is_aot else jit.pack_source(units),
        benches=tuple(benches),
        skipped=tuple(skipped),
        failed=tuple(failed),
        tools={"benchkit": __version__, **tools},
    )


def build_commit(repository: Repository, commit: str, request: Request) -> Bundle:
    """Build with that commit's own code; otherwise benchkit would be compared with itself."""
    manifest = request.manifest and str(request.manifest.resolve())
    message = json.dumps({**asdict(request), "manifest": manifest})
    with tempfile.TemporaryDirectory() as scratch:
        tree = repository.export(commit, Path(scratch))
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", "benchkit.build.tree"],
                cwd=tree,
                env=sources.child_environment(tree),
                input=message,
                stdout=subprocess.PIPE,
                text=True,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise BenchkitError(f"building {commit[:12]} took over {_SECONDS} s.") from None
    if done.returncode:
        kind = InputError if done.returncode == Status.BAD_INPUT else BenchkitError
        raise kind(f"commit {commit[:12]} does not build; its own message is above.")
    return Bundle.from_json(done.stdout, f"the bundle of {commit[:12]}")


def _serve() -> Status:
    message = json.load(sys.stdin)
    given = message["recipe"]
    recipe = Recipe(
        given["triple"],
        given["mode"],
        given["cpu"],
        tuple(given["kernels"]),
        tuple(given["requires"]),
    )
    manifest = Path(message["manifest"]) if message["manifest"] else None
    request = Request(recipe, manifest, message["pattern"], message["ladder"], message["tuning"])
    try:
        print(build_tree(Project(Path.cwd()), request).to_json())
    except BenchkitError as fault:
        console.error(str(fault))
        return fault.status
    except KeyboardInterrupt:
        return Status.FAILED
    return Status.OK


if __name__ == "__main__":
    sys.exit(_serve())
