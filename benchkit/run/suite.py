"""The experiment of `bench`: one deployed bundle, with every bench sampled in rounds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchkit.benches.long_runs import is_sustained, meter_failure, meter_for, take_long_run
from benchkit.benches.metrics import SUITE_TIME, bench_metrics, clash, suite_metrics
from benchkit.benches.paced import for_bench, period_of
from benchkit.benches.sampling import take_monitored_sample
from benchkit.benches.sustained import duration_of
from benchkit.build.bundle import BuiltBench
from benchkit.common import console
from benchkit.common.errors import BenchkitError
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample, SkippedSample, TimeLimits
from benchkit.results.figures import elapsed
from benchkit.results.result import Metric, Problem
from benchkit.run.collected_files import bring_back
from benchkit.run.experiment import Subject
from benchkit.run.recorder import Recorder, has_unreadable_metric

_ENOUGH_CERTAINTY = 0.02  # a power that is known to within this share needs no second long run


@dataclass
class _DeployedSuite(Subject[BuiltBench, Sample]):
    """The main subject of `bench`: a bundle on a board."""

    deployment: Deployment
    time_limits: TimeLimits
    rounds: int
    output: Path | None  # the folder for the files that commands leave
    target: str
    emulated: bool
    name = "suite"
    sample_type = Sample

    def samples_wanted(self, bench: BuiltBench) -> int:
        return 1 if bench.is_gate else self.rounds

    def wants(self, bench: BuiltBench, sample_count: int) -> bool:
        return sample_count < self.samples_wanted(bench)

    def is_reusable(self, sample: Sample) -> bool:
        return not has_unreadable_metric(sample)

    def sample(self, bench: BuiltBench, number: int) -> Sample | Problem:
        if number <= (wanted := self.samples_wanted(bench)):
            console.progress(f"measuring {bench.name} (sample {number} of {wanted})")
        time_limits = for_bench(bench, self.time_limits, self.rounds, emulated=self.emulated)
        # If --timeout ran out instead, the other benches would lose their samples too.
        needed = max(wanted - number + 1, 1) * time_limits.paced_evaluations * period_of(bench)
        if needed and (left := self.deployment.board.clock.for_work(needed)) < needed:
            reason = f"its paced samples need {elapsed(needed)}, and --timeout leaves"
            return Problem(str(bench.name), f"{reason} {elapsed(left)}. Raise that.")
        return bring_back(
            self.deployment,
            bench,
            self.output,
            self.target,
            lambda: take_monitored_sample(self.deployment, bench, time_limits),
            lambda outcome: number == wanted or isinstance(outcome, Problem),
        )


@dataclass
class _LongRuns(Subject[BuiltBench, Sample]):
    """The runs of the same bundle during which the board's sensors are read."""

    deployment: Deployment
    timeout_seconds: int
    name = "long runs"
    sample_type = Sample

    def sample(self, bench: BuiltBench, number: int) -> Sample | Problem:
        if duration := duration_of(bench):
            console.progress(f"running {bench.name} for {elapsed(duration)}")
        else:
            console.progress(f"measuring the energy of {bench.name} (run {number})")
        return take_long_run(self.deployment, bench, self.timeout_seconds)


def _shows_power_well(sample: Sample) -> bool:
    uses = sample.long_run.energy.values() if sample.long_run else ()
    is_certain = bool(uses) and all(each.uncertainty <= _ENOUGH_CERTAINTY for each in uses)
    return is_certain and not sample.disturbance


class SuiteExperiment:
    """Samples the benches of the recorder's deployment, and keeps their metrics up to date.

    With `only`, it samples just those benches.
    """

    def __init__(
        self,
        recorder: Recorder,
        time_limits: TimeLimits,
        rounds: int,
        output: Path | None = None,
        only: Sequence[BuiltBench] = (),
    ) -> None:
        self.recorder, self._experiment = recorder, recorder.experiment
        header = recorder.header
        self._subject = _DeployedSuite(
            recorder.deployment, time_limits, rounds, output, header.target, header.emulated
        )
        self._long_runs = _LongRuns(recorder.deployment, time_limits.timeout_seconds)
        self._benches = only or recorder.deployment.bundle.benches
        self._sources: dict[str, BuiltBench] = {}  # the bench that gives each metric
        self._labels: dict[BuiltBench, dict[str, Mapping[str, Any]]] = {}  # as given to `label`
        recorder.totals = suite_metrics(recorder.deployment, 0)

    def run(self) -> Iterator[BuiltBench]:
        """Take the samples, and yield each bench as soon as it has all of them."""
        subject, unfinished = self._subject, dict.fromkeys(self._benches)
        try:
            for taken in self._experiment.rounds([subject], self._benches, subject.rounds):
                self._update(bench := taken.bench, taken.outcome)
                if len(self.samples(bench)) == subject.samples_wanted(bench):
                    del unfinished[bench]
                    yield bench
        except BenchkitError as error:
            for bench in unfinished:
                reason = f"stopped after {len(self.samples(bench))} of {subject.rounds} samples"
                self._experiment.fail(Problem(str(bench.name), f"{reason}: {error}"))
            raise

    def take_long_runs(self, benches: Sequence[BuiltBench]) -> None:
        """Measure the benches' energy, and then take the sustained runs, which heat the board."""
        deployment = self.recorder.deployment
        if deployment.board.emulator and any(map(duration_of, benches)):
            console.notice("sustained runs are left out, because an emulator's times mean nothing")
        metered = [
            each
            for each in benches
            if meter_for(deployment, each, self.samples(each)[0]) and not duration_of(each)
        ]
        if failure := meter_failure(deployment):
            self._experiment.fail(failure)
        for bench in metered * self._subject.rounds:
            runs = self.long_runs(bench)
            if 2 * sum(map(_shows_power_well, runs)) <= len(runs):  # until most of them are good
                self.run_long(bench)
        for bench in benches:
            if is_sustained(deployment, bench):
                self.run_long(bench)

    def run_long(self, bench: BuiltBench) -> None:
        """Take one more long run of a bench, unless it has failed or has been skipped."""
        if self.samples(bench) and self._experiment.is_going(self._long_runs, bench):
            outcome = self._experiment.take(self._long_runs, bench)
            if isinstance(outcome, Sample):
                self.recorder.note_sample(outcome)
                self._update(bench, self.samples(bench)[-1])
                for key, values in self._labels.get(bench, {}).items():
                    self.label(bench, key, values)
            elif not isinstance(outcome, SkippedSample):
                self.fail(bench, outcome)

    def long_runs(self, bench: BuiltBench) -> Sequence[Sample]:
        return self._experiment.samples(self._long_runs, bench)

    def samples(self, bench: BuiltBench) -> Sequence[Sample]:
        return self._experiment.samples(self._subject, bench)

    def measured(self) -> list[BuiltBench]:
        """Return the benches that have samples and have not failed."""
        return [bench for bench in self._benches if self.samples(bench)]

    def repeat(self, bench: BuiltBench) -> None:
        """Take one more sample of a bench, unless it has failed."""
        if self.samples(bench):
            self._labels.pop(bench, None)
            self._update(bench, self._experiment.take(self._subject, bench))

    def label(self, bench: BuiltBench, key: str, values: Mapping[str, Any]) -> None:
        """Give the label `key` to the metrics named in `values`, until `repeat` is called."""
        self._labels.setdefault(bench, {})[key] = values
        metrics = dict(self.recorder.metrics_of(bench))
        for name in values.keys() & metrics.keys():
            metrics[name] = replace(
                metrics[name], labels={**metrics[name].labels, key: values[name]}
            )
        self.recorder.set_metrics(bench, metrics)

    def fail(self, bench: BuiltBench, problem: Problem) -> None:
        """Record that a bench has failed, and remove its metrics."""
        self._experiment.reject(self._subject, bench, problem)
        self._update(bench, problem)

    def _update(self, bench: BuiltBench, outcome: Sample | Problem) -> None:
        """Compute the bench's metrics again, after a new sample or a failure."""
        recorder, metrics = self.recorder, {}
        if isinstance(outcome, Sample):
            if conflict := self._conflict(bench, bench_metrics(bench, [outcome])):
                self._experiment.reject(self._subject, bench, conflict)
            else:
                recorder.note_sample(outcome)
                metrics = bench_metrics(bench, [*self.samples(bench), *self.long_runs(bench)])
        for name in recorder.metrics_of(bench):
            self._sources.pop(name, None)
        self._sources |= dict.fromkeys(metrics, bench)
        recorder.set_metrics(bench, metrics)
        recorder.totals[SUITE_TIME] = Metric(seconds := recorder.seconds, "s", "lower", (seconds,))
        recorder.save_if_due()

    def _conflict(self, bench: BuiltBench, new: Mapping[str, Metric]) -> Problem | None:
        """Return a failure if a command bench changed a unit, or printed another's metric."""
        earlier = self.recorder.metrics_of(bench)
        for name in new.keys() & earlier.keys():
            if len(units := {new[name].unit, earlier[name].unit}) > 1:
                reason = f"it printed {name} in {' and in '.join(sorted(units))}. Keep to one unit."
                return Problem(str(bench.name), reason)
        others = {self._sources[name] for name in new.keys() & self._sources.keys()}
        return clash(bench, new, {each: self.recorder.metrics_of(each) for each in others})
