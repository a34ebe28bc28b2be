"""Measures a bundle's benches on one board."""

from benchkit import console
from benchkit.build.bundle import BuiltBench
from benchkit.errors import BenchkitError
from benchkit.measure.deployment import Deployment
from benchkit.measure.metrics import bench_metrics, suite_metrics
from benchkit.measure.recorder import Recorder
from benchkit.measure.rounds import run_rounds
from benchkit.measure.sample import Budget, Sample, take_sample
from benchkit.result import Metric, Problem


def run_suite(recorder: Recorder, rounds: int, budget: Budget) -> None:
    deployment = recorder.deployment
    benches = deployment.bundle.benches
    samples: dict[BuiltBench, list[Sample]] = {bench: [] for bench in benches}
    metrics: dict[BuiltBench, dict[str, Metric]] = {}

    def measure(subject: Deployment, bench: BuiltBench) -> Sample | Problem:
        console.progress(f"measuring {bench.name} (sample {len(samples[bench]) + 1} of {rounds})")
        return take_sample(subject, bench, budget)

    try:
        for turn in run_rounds([deployment], benches, rounds, measure):
            recorder.note(turn.outcome)
            if isinstance(turn.outcome, Problem):
                # Code that fails now and then has no time worth keeping, whatever it did before.
                metrics.pop(turn.bench, None)
            else:
                samples[turn.bench].append(turn.outcome)
                metrics[turn.bench] = bench_metrics(turn.bench, samples[turn.bench])
            found = {name: metric for each in metrics.values() for name, metric in each.items()}
            recorder.save(found and found | suite_metrics(deployment, recorder.seconds))
    except BenchkitError as fault:
        for bench, taken in samples.items():
            if len(taken) < rounds:
                reason = f"stopped after {len(taken)} of {rounds} samples: {fault}"
                recorder.note(Problem(str(bench.name), reason))
        raise
