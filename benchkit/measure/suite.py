"""Measures one bundle on one board."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from benchkit import console
from benchkit.build.bundle import BuiltBench
from benchkit.errors import BenchkitError
from benchkit.measure import metrics
from benchkit.measure.deployment import Deployment
from benchkit.measure.rounds import run_rounds
from benchkit.measure.sample import Budget, Sample, take_sample
from benchkit.result import Metric, Problem, Result


class Suite:
    """`blank` is the run's record before anything is measured."""

    def __init__(self, blank: Result, deployment: Deployment) -> None:
        self._blank, self._deployment = blank, deployment
        self._samples: dict[BuiltBench, list[Sample]] = {}
        self._failed = {problem.name: problem for problem in deployment.bundle.failed}
        self._seconds = 0.0

    def run(
        self, rounds: int, core: int | None, budget: Budget, save: Callable[[Result], None]
    ) -> Result:
        """`save` gets the incomplete record after every sample."""
        benches, started = self._deployment.bundle.benches, time.monotonic()

        def measure(deployment: Deployment, bench: BuiltBench) -> Sample | Problem:
            number = len(self._samples.get(bench, ())) + 1
            console.progress(f"measuring {bench.name} (sample {number} of {rounds})")
            return take_sample(deployment, bench, core, budget)

        try:
            for turn in run_rounds([self._deployment], benches, rounds, measure):
                self._seconds = time.monotonic() - started
                if isinstance(turn.outcome, Problem):
                    self._fail(turn.bench, turn.outcome)
                else:
                    self._samples.setdefault(turn.bench, []).append(turn.outcome)
                save(self._result(complete=False))
        except BenchkitError as fault:
            console.error(f"{self._blank.target}: {fault}")
            for bench in benches:
                if (taken := len(self._samples.get(bench, ()))) < rounds:
                    reason = f"stopped after {taken} of {rounds} samples: {fault}"
                    self._failed.setdefault(str(bench.name), Problem(str(bench.name), reason))
            return self._result(complete=False)
        return self._result(complete=True)

    def _fail(self, bench: BuiltBench, problem: Problem) -> None:
        # Code that fails now and then has no time worth keeping, whatever it did before.
        self._samples.pop(bench, None)
        self._failed[problem.name] = problem

    def _result(self, *, complete: bool) -> Result:
        found: dict[str, Metric] = {}
        board = dict(self._blank.board)
        for bench, samples in self._samples.items():
            found |= metrics.bench_metrics(bench, samples)
            board |= {"kernels": samples[0].kernels, "pinned_core": samples[0].core}
        if found:
            found |= metrics.suite_metrics(self._deployment, self._seconds)
        return replace(
            self._blank,
            complete=complete,
            board=board,
            metrics=found,
            skipped=self._anonymous(self._deployment.bundle.skipped),
            failed=self._anonymous(self._failed.values()),
        )

    def _anonymous(self, problems: Iterable[Problem]) -> tuple[Problem, ...]:
        words = sorted(self._deployment.board.private_words(), key=len, reverse=True)
        private = "|".join(re.escape(word) for word in words if word.strip("/"))
        pattern = re.compile(rf"\w+://\S+|(?<![\w-])(?:{private or '(?!)'})(?![\w-])")
        return tuple(
            replace(each, reason=pattern.sub("<hidden>", each.reason)) for each in problems
        )
