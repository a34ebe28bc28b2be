"""Manifests: which benches a suite holds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchkit.config.catalog import SHA256, URL, Download, load_catalog, read_dims
from benchkit.config.project import Project
from benchkit.config.toml import Table
from benchkit.errors import InputError, suggest
from benchkit.names import BenchName

DEFAULT_FILE = "default.toml"
MAX_BENCHES = 1000
MAX_MATMUL_BYTES = 2**30


@dataclass(frozen=True)
class Matmul:
    m: int
    k: int
    n: int
    dtype: str = "f32"

    @property
    def name(self) -> BenchName:
        return BenchName("matmul", f"{self.m}x{self.k}x{self.n}", self.dtype)


@dataclass(frozen=True)
class Net:
    name: BenchName
    model: Path | Download
    dims: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, float] = field(default_factory=dict)
    tolerance: float = 1e-4
    optional: bool = False


Bench = Matmul | Net


def load_suite(project: Project, manifest: Path | None, pattern: str | None) -> list[Bench]:
    """The benches of a manifest, or of the default one, whose names match `pattern`."""
    defaults = [folder / DEFAULT_FILE for folder in project.layers("manifests")]
    path = manifest or next(each for each in reversed(defaults) if each.exists())
    benches = _read(project, Table.read(path))
    try:
        wanted = re.compile(pattern or "")
    except re.error as fault:
        raise InputError(f"--filter {pattern!r} is not a regular expression: {fault}.") from None
    if chosen := [bench for bench in benches if bench.name.matches(wanted)]:
        return chosen
    names = ", ".join(str(bench.name) for bench in benches[:20])
    raise InputError(f"--filter {pattern!r} matches no bench in {path}. It has: {names}.")


def _read(project: Project, document: Table) -> list[Bench]:
    document.allow("bench")
    benches: dict[BenchName, Bench] = {}
    for table in document.tables("bench"):
        if "kind" not in table.values:
            table.allow(*_MATMUL_KEYS, *_NET_KEYS)  # a misspelt `kind` deserves its suggestion
        is_net = table.choice("kind", ("matmul", "net")) == "net"
        found: list[Bench] = [_net(project, table)] if is_net else _matmuls(table)
        for bench in found:
            if bench.name in benches:
                raise table.error(
                    "name" if is_net else "shapes",
                    f"an earlier bench is also called {bench.name}. Remove or rename one; "
                    "all but letters, digits and _ counts as _.",
                )
            benches[bench.name] = bench
    if not 0 < len(benches) <= MAX_BENCHES:
        raise document.error("bench", f"found {len(benches)}. Give 1 to {MAX_BENCHES} [[bench]].")
    return list(benches.values())


_MATMUL_KEYS = ("kind", "shapes")
_NET_KEYS = (
    "kind",
    "name",
    "model",
    "sha256",
    "variant",
    "dims",
    "inputs",
    "tolerance",
    "optional",
)


def _matmuls(table: Table) -> list[Bench]:
    table.allow(*_MATMUL_KEYS)
    if not (shapes := table.strings("shapes")):
        raise table.error("shapes", 'give at least one, such as ["256,256,256"].')
    try:
        return [parse_shape(shape) for shape in shapes]
    except ValueError as fault:
        raise table.error("shapes", str(fault)) from None


def parse_shape(shape: str) -> Matmul:
    parts = [part.strip() for part in shape.split(",")]
    if len(parts) not in (3, 4) or not all(re.fullmatch(r"[0-9]{1,12}", p) for p in parts[:3]):
        raise ValueError(f'{shape!r} is not "M,K,N" or "M,K,N,dtype", such as "512,512,120".')
    m, k, n = map(int, parts[:3])
    dtype = parts[3].lower() if parts[3:] else "f32"
    if dtype != "f32":
        raise ValueError(f"{shape!r}: there are no {dtype!r} kernels. Use f32.")
    if 0 in (m, k, n):
        raise ValueError(f"{shape!r} has nothing to time. Make every side at least 1.")
    if (size := 4 * (m * k + k * n + m * n)) > MAX_MATMUL_BYTES:
        raise ValueError(f"{shape!r} takes {size >> 20} MiB, and the limit is 1024. Shrink it.")
    return Matmul(m, k, n, dtype)


def _net(project: Project, table: Table) -> Net:
    table.allow(*_NET_KEYS)
    name = BenchName("net", table.require("name", str), table.get("variant", str) or "pass")
    model, dims = _model(project, table, name)
    inputs = table.table("inputs")
    has_tolerance = "tolerance" in table.values
    return Net(
        name=name,
        model=model,
        dims={**dims, **read_dims(table)},
        inputs={key: inputs.between(key, float, -(2**31), 2**31) for key in inputs.values},
        tolerance=table.between("tolerance", float, 0, 0.1) if has_tolerance else Net.tolerance,
        optional=bool(table.get("optional", bool)),
    )


def _model(
    project: Project, table: Table, name: BenchName
) -> tuple[Path | Download, Mapping[str, int]]:
    """The model, and the dimensions that the catalog gives it."""
    model, pinned = table.require("model", str).strip(), "sha256" in table.values
    if re.fullmatch(URL, model):
        digest = table.matching("sha256", *SHA256).lower() if pinned else None
        return Download(f"the model of {name}", model, sha256=digest), {}
    if pinned:
        raise table.error("sha256", "applies only when `model` is a URL. Remove it.")
    if model in (catalog := load_catalog(project)):
        return catalog[model].file, catalog[model].dims
    places = [base / Path(model).expanduser() for base in (table.path.parent, project.root)]
    if path := next((place for place in places if place.is_file()), None):
        return path, {}
    raise table.error(
        "model",
        f"{model!r} is not a URL, a file beside the manifest or in the project, or a catalog id. "
        + suggest(model, catalog),
    )
