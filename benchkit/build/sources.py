"""What a build's result depends on: benchkit's own source files, and the tools' versions."""

import functools
import hashlib
import os
from importlib import metadata
from pathlib import Path

from benchkit.config.project import PACKAGE

_COMPILER = ("build/__init__.py", "build/machine_code.py", "build/numba_ir.py")
_RUNNER = ("__init__.py", "kernels", "runner", *_COMPILER)
AOT = (*_RUNNER, "build/aot.py", "config/platforms.py")
JIT = (*_RUNNER, "build/on_board.py")
LOWERING = (
    "models",
    "dispatch",
    "kernels/matmul/pool.py",
    "kernels/codes.py",
    "kernels/families.py",
    "runner/layout.py",
)


def files(parts: tuple[str, ...]) -> dict[str, bytes]:
    """Their contents, by path within the package."""
    found: list[Path] = []
    for path in (PACKAGE / part for part in parts):
        found += path.rglob("[!.]*") if path.is_dir() else [path]
    wanted = sorted(path for path in found if path.suffix in (".py", ".c", ".h"))
    return {path.relative_to(PACKAGE).as_posix(): path.read_bytes() for path in wanted}


@functools.cache
def digest(parts: tuple[str, ...]) -> str:
    return hashlib.sha256(repr(files(parts)).encode()).hexdigest()


def versions(*packages: str) -> dict[str, str]:
    return {name: _version(name) for name in packages}


@functools.cache
def _version(package: str) -> str:
    return metadata.version(package)


def child_environment(*first: Path) -> dict[str, str]:
    """For `python -P`: import this very benchkit, unless a folder in `first` has another."""
    paths = [*map(str, first), str(PACKAGE.parent), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
