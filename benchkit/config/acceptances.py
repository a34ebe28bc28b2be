"""Reads and writes manifests/accepted/, where each file says that one change is intended.

Each acceptance has a file of its own, so that two pull requests never conflict over one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import tomlkit

from benchkit import cache
from benchkit.config.toml import Table

FOLDER = Path("manifests", "accepted")
EVERYTHING = "*"
MAX_REASON = 500


@dataclass(frozen=True)
class Acceptance:
    file: str  # its name in FOLDER
    day: str
    reason: str
    names: tuple[str, ...]  # none where it retires its targets
    targets: tuple[str, ...]  # none for all of them

    def is_about(self, target: str, names: Sequence[str]) -> bool:
        """Return whether it names this metric, given with its bench. No names mean the board."""
        if self.targets and target not in self.targets:
            return False
        if not names:
            return not self.names
        return any(
            own == EVERYTHING or f"{name}.".startswith(f"{own}.")
            for own in self.names
            for name in names
        )


def read_acceptances(root: Path) -> list[Acceptance]:
    """Return those of the project in this folder, oldest first."""
    found = (_read(path) for path in (root / FOLDER).glob("*.toml"))
    return sorted(found, key=lambda each: (each.day, each.file))


def _read(path: Path) -> Acceptance:
    table = Table.read(path)
    table.allow("date", "reason", "names", "targets")
    try:
        day = date.fromisoformat(str(table.values.get("date")))
    except ValueError:
        raise table.error("date", "give the day, such as 2026-12-25.") from None
    names, targets = table.strings("names"), table.strings("targets")
    if not (names or targets):
        raise table.error("names", "missing. Name benches, or under `targets` boards to retire.")
    reason = table.require("reason", str).strip()
    return Acceptance(path.name, str(day), reason[:MAX_REASON], names, targets)


def write_acceptance(
    root: Path, day: date, reason: str, names: Sequence[str], targets: Sequence[str], commit: str
) -> Path:
    """Write a new acceptance, and return its path.

    `commit` is part of the file's name, so that the same words can accept a later change too.
    """
    values = {"date": day, "reason": reason, "names": list(names), "targets": list(targets)}
    text = tomlkit.dumps({key: value for key, value in values.items() if value})
    subject = re.sub(r"\W+", "-", [*names, *targets][0], flags=re.ASCII).strip("-")[:60] or "all"
    path = root / FOLDER / f"{day}-{subject}-{cache.key_of(text, commit)[:6]}.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    cache.write_atomically(path, text.encode())
    return path
