"""The model catalog: models by id, each pinned to a revision, a size and a SHA-256."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from benchkit.config.project import Project
from benchkit.config.toml import Table

FILE_NAME = "models.toml"
MAX_MODEL_BYTES = 2**31 - 1  # protobuf's limit, and so ONNX's
SHA256 = (r"[0-9a-fA-F]{64}", "a SHA-256 of 64 hex digits")
URL = r"https?://\S+"


@dataclass(frozen=True)
class Download:
    label: str  # shown instead of the URL, which may hold a token
    url: str
    size: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class CatalogEntry:
    id: str
    licence: str
    file: Download
    dims: Mapping[str, int]


def read_dims(table: Table) -> dict[str, int]:
    dims = table.table("dims")
    return {name: dims.between(name, int, 1, 2**24) for name in dims.values}


def load_catalog(project: Project) -> dict[str, CatalogEntry]:
    catalog: dict[str, CatalogEntry] = {}
    for path in (folder / FILE_NAME for folder in project.layers("manifests")):
        if not path.exists():
            continue
        document = Table.read(path)
        document.allow("model")
        seen = set()
        for table in document.tables("model"):
            entry = _entry(table)
            if entry.id in seen:
                raise table.error("id", f"{entry.id!r} is in this file twice. Rename one.")
            seen.add(entry.id)
            catalog[entry.id] = entry
    return catalog


def _entry(table: Table) -> CatalogEntry:
    table.allow("id", "licence", "source", "revision", "dims", "file")
    name = table.matching("id", r"[A-Za-z0-9][\w.-]*", "an id of letters, digits, _ . and -")
    source = table.matching("source", URL, "an http or https URL").rstrip("/")
    revision = table.matching("revision", r"[0-9a-f]{40}", "a full commit hash of 40 hex digits")
    if len(files := table.tables("file")) != 1:
        raise table.error("file", "give one [[model.file]], with its path, size and sha256.")
    file = files[0]
    file.allow("path", "size", "sha256")
    download = Download(
        label=name,
        url=f"{source}/resolve/{revision}/{quote(file.require('path', str))}",
        size=file.between("size", int, 1, MAX_MODEL_BYTES),
        sha256=file.matching("sha256", *SHA256).lower(),
    )
    return CatalogEntry(name, table.require("licence", str), download, read_dims(table))
