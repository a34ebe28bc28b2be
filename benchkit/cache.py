"""The cache on the host: files named by their content, and build records named by their inputs."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from benchkit.errors import BenchkitError
from benchkit.paths import user_path


def folder(*parts: str) -> Path:
    root = os.environ.get("BENCHKIT_CACHE_DIR") or platformdirs.user_cache_dir("benchkit")
    path = user_path(root).joinpath(*parts).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise BenchkitError(
            f"cannot make the cache folder {path}: {fault.strerror}. "
            "Set BENCHKIT_CACHE_DIR to a folder that you can write to."
        ) from None
    return path


@contextmanager
def scratch_file(directory: Path) -> Iterator[Path]:
    """A name to write under before renaming, so that no reader sees half a file."""
    path = directory / f".{uuid.uuid4().hex}.part"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with scratch_file(path.parent) as partial:
        partial.write_bytes(content)
        partial.replace(path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Blob:
    """A file in the cache. It has the same name on every board."""

    sha256: str
    size: int

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise ValueError(f"{self.sha256!r} is not a SHA-256")

    @property
    def path(self) -> Path:
        return folder("files") / self.sha256

    def is_present(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self.size

    def discard_if_damaged(self) -> bool:
        if self.is_present() and file_digest(self.path) == self.sha256:
            return False
        self.path.unlink(missing_ok=True)
        return True


def store(chunks: Iterable[bytes | memoryview], *, executable: bool = False) -> Blob:
    digest = hashlib.sha256()
    with scratch_file(folder("files")) as partial:
        with partial.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
        if executable:
            partial.chmod(0o755)
        blob = Blob(digest.hexdigest(), partial.stat().st_size)
        partial.replace(blob.path)
    return blob


Entry = tuple[list[Blob], dict[str, Any]]  # a build's files, and its notes on them


def recall(key: str) -> Entry | None:
    """What `remember` saved, unless any of it has since been lost."""
    try:
        record = json.loads((folder("builds") / f"{key}.json").read_bytes())
        blobs, notes = [Blob(**blob) for blob in record["blobs"]], record["notes"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return (blobs, notes) if all(blob.is_present() for blob in blobs) else None


def remember(key: str, blobs: list[Blob], notes: dict[str, Any]) -> Entry:
    record = {"blobs": [vars(blob) for blob in blobs], "notes": notes}
    write_atomically(folder("builds") / f"{key}.json", json.dumps(record).encode())
    return blobs, notes
