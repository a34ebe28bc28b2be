"""Scores the verdicts on the runs of real tools that `harness_runs.py` has recorded.

    python -m benchmarks.two_files FOLDER [--by-values]

Each figure is the percentage of comparisons of one benchmark that fail the gate: for equal builds,
for 20% more work, and for doubled work. `diff` compares every two runs of one load. `compare`
takes a history of other runs of the same load, which are drawn at random, as its days. A command
bench is five runs in a row. With `--by-values`, the runs' best figures are ignored.
"""

import argparse
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

from benchkit.analysis import best_figures, gate, rule
from benchkit.analysis.best_figures import BEST
from benchkit.analysis.samples import judge_samples
from benchkit.analysis.verdict import Verdict
from benchkit.config.thresholds import shipped_thresholds
from benchkit.history.formats.result_files import Labels, gather
from benchkit.history.rows import row_of
from benchkit.report.tables import print_table
from benchkit.results.result import Metric
from benchkit.run.bench import SAMPLES
from benchkit.run.paired_metric import Bounds, PairedMetric
from benchkit.run.pairs import ALPHA

_LIMITS = shipped_thresholds()
_NAME, _TRIALS, _PAIRS = "a benchmark", 300, 7
_CHANGES = {"equal": 1, "+20%": 1.2, "doubled": 2}
Run = tuple[int, Metric]  # the work, and what the tool measured for it
Trial = tuple[Verdict, Metric]


def scaled(run: Run, work: float) -> Metric:
    """Return a run's metric as if it had done another amount of work, with the same noise."""
    factor, metric = work / run[0], run[1]
    factor = factor if metric.better == "lower" else 1 / factor
    labels = {key: each * factor for key, each in metric.labels.items() if key == BEST}
    samples = tuple(each * factor for each in metric.samples)
    return replace(metric, value=metric.value * factor, samples=samples, labels=labels)


def as_bench(runs: Sequence[Run], work: float) -> Metric:
    """Return the metric of a command bench whose samples are these runs."""
    metrics = [scaled(each, work) for each in runs]
    values, labels = tuple(each.value for each in metrics), dict[str, object](bench=_NAME)
    if bests := [e.labels[BEST] for e in metrics if BEST in e.labels]:
        labels[BEST] = median(bests)
    return replace(metrics[0], value=median(values), samples=values, labels=labels)


def by_diff(runs: Sequence[Run], change: float) -> Iterator[Trial]:
    for before, after in itertools.permutations(runs, 2):
        if after[0] == round(before[0] * change):
            yield judge_samples(_NAME, before[1], after[1], _LIMITS), after[1]


def by_diff_of_benches(runs: Sequence[Run], change: float) -> Iterator[Trial]:
    for first, second in itertools.permutations(range(len(runs) - SAMPLES + 1), 2):
        if abs(first - second) >= SAMPLES:
            after = as_bench(runs[second : second + SAMPLES], change)
            before = as_bench(runs[first : first + SAMPLES], 1)
            yield judge_samples(_NAME, before, after, _LIMITS), after


def by_few_pairs(runs: Sequence[Run], change: float) -> Iterator[Trial]:
    """Yield the verdicts of an `ab` that reaches its deadline, and that has no lockstep."""
    for start in range(len(runs) - 2 * _PAIRS + 1):
        paired = PairedMetric(runs[0][1].better, Bounds.resolving(2), ALPHA)
        for first in range(start, start + 2 * _PAIRS, 2):
            base, head = runs[first : first + 2][:: 1 if first % 4 < 2 else -1]
            paired.add(scaled(base, 1), scaled(head, change), alone=True)
            paired.decide()
        label = paired.label("")
        verdict = Verdict(label["status"], label["base"], label["threshold"], "")
        yield verdict, replace(runs[0][1], value=label["head"])


def by_history(days: int) -> Callable[[Sequence[Run], float], Iterator[Trial]]:
    def trials(runs: Sequence[Run], change: float) -> Iterator[Trial]:
        dice = random.Random(0)
        for _ in range(_TRIALS if len(runs) > days else 0):
            *earlier, last = dice.sample(runs, days + 1)
            past, now = [scaled(each, 1) for each in earlier], scaled(last, change)
            verdict = rule.judge(_NAME, [e.value for e in past], now.value, now.better, _LIMITS)
            yield best_figures.against_history(_NAME, past, now, _LIMITS) or verdict, now

    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--by-values", action="store_true")
    options = parser.parse_args()
    found = defaultdict[tuple[str, str], dict[str, list[Run]]](lambda: defaultdict(list))
    for path in sorted(options.folder.glob("[!.]*/*/*/*.txt"), key=lambda e: e.name):
        load, tool, work = path.parts[-4:-1]
        for name, metric in gather(path, Labels()).results[0].metrics.items():
            kept = replace(metric, labels={}) if options.by_values else metric
            found[load, tool][name].append((int(work), kept))
    methods = {
        "diff": by_diff,
        "compare, 3 days": by_history(3),
        "compare, 12 days": by_history(12),
        "diff of benches": by_diff_of_benches,
        f"ab, {_PAIRS} pairs": by_few_pairs,
    }
    rows = []
    for (method, trials), (load, tool) in itertools.product(methods.items(), sorted(found)):
        benchmarks = list(found[load, tool].values())
        rows.append({"method": method, "load": load, "tool": tool, "runs": str(len(benchmarks[0]))})
        for column, change in _CHANGES.items():
            fails = [
                bool(gate.concern(row_of(_NAME, metric, verdict)))
                for runs in benchmarks
                for verdict, metric in trials(runs, change)
            ]
            rows[-1][column] = f"{fmean(fails):.0%}" if fails else ""
    print_table(rows, left=3)


if __name__ == "__main__":
    main()
