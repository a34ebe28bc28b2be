"""Writes the history out: in tract's layout, or as one CSV file."""

import csv
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchkit import cache
from benchkit.history.ancestry import MainLine
from benchkit.history.formats.outside import MODE
from benchkit.history.layout import target_for
from benchkit.history.series import Place, place_of
from benchkit.history.stored import History, Run

_COLUMNS = ("started", "target", "board", "triple", "mode", "emulated", "task", "origin")
_COLUMNS_AFTER = ("commit", "dirty", "complete", "id", "metric", "value", "unit", "workload")
Days = dict[str, dict[str, list[float]]]  # values by day, then by metric


def _runs(history: History, *, with_future: bool = False) -> Iterator[Run]:
    for target in history.targets():
        yield from history.read(reversed(list(history.files(target, with_future=with_future))))


def _tidy(value: float) -> float:
    """Sizes and counts were whole numbers when they came."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def export_csv(history: History, folder: Path) -> list[Path]:
    """Every value of every run."""
    with cache.scratch_file(folder) as partial:
        with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            table = csv.writer(file)
            table.writerow(_COLUMNS + _COLUMNS_AFTER)
            for run in _runs(history, with_future=True):
                facts = (run.started, run.target, place_of(run).board, run.triple, run.mode)
                kind = (run.emulated, run.task, run.origin, run.commit, run.dirty, run.complete)
                cells = [_cell(each) for each in (*facts, *kind, run.id)]
                table.writerows(
                    (*cells, _cell(name), _tidy(each.value), _cell(each.unit), _cell(each.workload))
                    for name, each in run.readings().items()
                )
        return [partial.replace(folder / "history.csv")]


def _cell(value: str | bool | None) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    # A spreadsheet would run it as a formula.
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


def export_tract(history: History, folder: Path) -> list[Path]:
    """The layout has no flags, so it gets only clean runs on real boards, and one value a day."""
    places: dict[Place, Days] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    line = MainLine(history.branch.repository, history.branch.remote)
    for run in _runs(history):
        if not (run.emulated or line.why_unusable(run)):
            place = _place(run)
            for name, each in run.readings().items():
                if not each.is_disturbed:
                    places[place][run.day][name].append(each.value)
    written = []
    for place, name in _file_names(list(places)).items():
        path = folder / _safe(place.triple) / f"{_safe(name)}.json"
        path.parent.mkdir(exist_ok=True)
        cache.write_atomically(path, _document(places[place]))
        written.append(path)
    return written


def _place(run: Run) -> Place:
    if run.continues and {"device", "triple"} <= set(run.continues):
        device = run.continues["device"]
        return Place(target_for(device), device, MODE, run.continues["triple"], False)
    return place_of(run)


def _file_names(places: list[Place]) -> dict[Place, str]:
    """A target's name, with its mode and board where that alone would join two series."""
    shared = Counter((place.triple, place.target) for place in places)
    return {
        place: place.board
        if place.mode == MODE
        else place.target
        if shared[place.triple, place.target] == 1
        else f"{place.target}_{place.mode}_{target_for(place.board)}"
        for place in places
    }


def _safe(name: str) -> str:
    is_plain = re.fullmatch(r"[^./\\\0][^/\\\0]*", name) and len(name.encode()) < 240
    return name if is_plain else target_for(name)


def _document(days: Days) -> bytes:
    first, last = date.fromisoformat(min(days)), date.fromisoformat(max(days))
    each_day = [days.get(str(first + timedelta(n)), {}) for n in range((last - first).days + 1)]
    metrics = {
        name: [_tidy(median(day[name])) if name in day else None for day in each_day]
        for name in sorted({name for day in days.values() for name in day})
    }
    return json.dumps({"start_day": str(first), "metrics": metrics}, indent=0).encode() + b"\n"
