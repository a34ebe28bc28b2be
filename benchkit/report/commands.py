"""The terminal's tables for command benches, which run a user's own program."""

from collections.abc import Mapping

from benchkit.report.counts import counter_cells
from benchkit.report.long_runs import is_judged_long_run
from benchkit.results.figures import quantity
from benchkit.results.long_runs import is_circumstance
from benchkit.results.result import Metric, Result

Rows = list[dict[str, str]]
_COLUMNS = {"wall_time": "wall", "cpu_time": "CPU", "peak_memory": "peak memory"}


def of_commands(result: Result) -> dict[str, Metric]:
    """Return the metrics that belong to command benches."""
    return {
        name: metric
        for name, metric in result.metrics.items()
        if str(metric.labels.get("bench")).startswith("command.")
    }


def command_tables(result: Result, previous: Mapping[str, float]) -> tuple[Rows, Rows]:
    """Return two tables: a row for each metric that a program printed, and one for each bench."""
    printed, processes, emulated = [], dict[str, dict[str, str]](), "emulated " * result.emulated
    for name, metric in of_commands(result).items():
        if is_judged_long_run(metric) or is_circumstance(name):
            continue  # These have tables of their own.
        bench, labels = metric.labels["bench"], metric.labels
        kind, own, variant = bench.split(".")
        reading = name.removeprefix(f"{kind}.{own}.").removesuffix(f".{variant}")
        value = quantity(metric.value, metric.unit)
        noise = {
            "spread": f"±{labels['spread']:.1%}" if "spread" in labels else "",
            "last run": quantity(previous.get(name), metric.unit),
        }
        headings = "gate", f"{emulated}wall", *noise, *counter_cells(None), "CPU", "peak memory"
        row = processes.setdefault(bench, {"command": bench, **dict.fromkeys(headings, "")})
        row |= {heading: cell for heading, cell in counter_cells(metric).items() if cell}
        if reading == "passed":
            row["gate"] = "passed"
        elif reading == "wall_time":
            row |= {f"{emulated}wall": value, **noise}
        elif reading in _COLUMNS:
            row[_COLUMNS[reading]] = "" if emulated else value
        elif reading != "evaltime" or metric.samples != _wall(result, name):
            printed.append({"metric": name, f"{emulated}value": value, **noise})
    return printed, list(processes.values())


def _wall(result: Result, evaltime: str) -> tuple[float, ...]:
    """Return the wall-time samples of the bench that an `evaltime` metric belongs to."""
    found = result.metrics.get(evaltime.replace(".evaltime.", ".wall_time."))
    return found.samples if found else ()
