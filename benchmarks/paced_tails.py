"""Scores the verdicts on paced benches in a seeded simulation of quiet and noisy boards.

    python -m benchmarks.paced_tails [--trials 100]

The simulated board has interruptions at random times, which delay a wake-up or lengthen an
evaluation, whichever they meet. They come in bursts, and their rate differs from day to day. Each
board is simulated twice. In one simulation the interruptions count as the bench's CPU time, which
stands for a bench on several threads, or for one that blocks. The slower build stalls for 5 ms in
2% of its evaluations. The verdicts come from benchkit's own code.
"""

import argparse
import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from benchkit.analysis import gate, tails
from benchkit.analysis.latencies import SMALLEST_CHANGE, Evaluation, Latencies, noise_of, value_of
from benchkit.analysis.paired_tails import PairedTail
from benchkit.analysis.tails import PacedValue
from benchkit.analysis.verdict import SIMILAR, UNJUDGED, Verdict
from benchkit.benches.paced import bench_seconds, seconds_for
from benchkit.config.thresholds import shipped_thresholds
from benchkit.history.rows import row_of
from benchkit.report.tables import print_table
from benchkit.results.latencies import percentile
from benchkit.results.readings import unit_of
from benchkit.results.result import Metric
from benchkit.run import paced_pairs
from benchkit.run.bench import SAMPLES
from benchkit.run.options.shared import DEADLINE
from benchkit.run.pairs import ALPHA

STALL_SECONDS, STALL_SHARE = 0.005, 0.02
NAMES = {reading: f"net.simulated.{reading}.pass" for reading in SMALLEST_CHANGE}
_START_SECONDS = 0.7  # for the processes of one pair to start and to time their batches
_SLEEP_CPU_SECONDS = 50e-6
LENGTH_SPREAD = 0.8  # of an interruption's length
_DAYS = 20  # of history
_BURST_SECONDS, _BURST_FACTOR = 1.0, 10
_LIMITS = shipped_thresholds()
Day = dict[str, PacedValue]  # by metric


@dataclass(frozen=True)
class Board:
    """How noisy a simulated board is. A spread is the standard deviation of a logarithm."""

    interruptions: float  # in a second, on a typical day and outside of bursts
    length: float  # the median seconds of an interruption
    bursts: float  # the share of the time in which interruptions are ten times as common
    process_spread: float  # of the speed of a process
    day_spread: float  # of the speed on a day; that of the interruptions' rate is 0.7
    jitter: float  # the spread of one evaluation's time

    @property
    def mean_interruptions(self) -> float:
        """The interruptions in a second, with those of the bursts."""
        return self.interruptions * (1 + self.bursts * (_BURST_FACTOR - 1))


BOARDS = {
    "quiet": Board(0.2, 0.0003, 0.0, 0.01, 0.005, 0.02),
    "shared": Board(1, 0.001, 0.05, 0.05, 0.02, 0.05),
    "noisy": Board(4, 0.003, 0.1, 0.1, 0.03, 0.1),
}
# The period and the time of an evaluation, in seconds.
WORK = {"0.2 ms in 32 ms": (0.032, 0.0002), "2 ms in 20 ms": (0.02, 0.002)}
WORK |= {"1 ms in 4 ms": (0.004, 0.001), "12 ms in 20 ms": (0.02, 0.012)}
WORK |= {"25 ms in 33 ms": (0.033, 0.025), "10 ms in 500 ms": (0.5, 0.01)}


class Simulation:
    """One bench on one board, with a clock that runs on from process to process."""

    def __init__(
        self, board: Board, period: float, seconds: float, seed: object, known: float = 0.0
    ) -> None:
        """`known` is the share of the interruptions that the bench's CPU time leaves out."""
        self._known = known
        self._board, self.period, self._seconds = board, period, seconds
        self._dice = random.Random(str(seed))
        self.now = self._burst_ends = 0.0
        self._is_burst = False
        self.next_day()

    def next_day(self) -> None:
        self._rate = self._board.interruptions * self._dice.lognormvariate(0, 0.7)
        self._speed = self._dice.lognormvariate(0, self._board.day_spread)
        self._draw_interruption(self.now)

    def _draw_interruption(self, after: float) -> None:
        """Draw the next one at the rate of a burst, and thin them out between bursts."""
        dice = self._dice
        while True:
            after += dice.expovariate(self._rate * _BURST_FACTOR)
            while after >= self._burst_ends:
                self._burst_ends += dice.expovariate(1 / _BURST_SECONDS)
                self._is_burst = dice.random() < self._board.bursts
            if self._is_burst or dice.random() < 1 / _BURST_FACTOR:
                break
        self._next = after, after + self._board.length * dice.lognormvariate(0, LENGTH_SPREAD)

    def _after_work(self, start: float, seconds: float) -> float:
        """Return when this much work ends, if it can start at `start`."""
        while (interruption := self._next)[0] < start + seconds:
            seconds -= max(interruption[0] - start, 0)
            start = max(start, interruption[1])
            self._draw_interruption(interruption[1])
        return start + seconds

    def process(self, seconds: float, stall_share: float) -> Latencies:
        """Return the evaluations of one paced process."""
        dice, due, evaluations = self._dice, self.now, []
        usual = self._seconds * self._speed * dice.lognormvariate(0, self._board.process_spread)
        for _ in range(round(seconds / self.period)):
            due += self.period
            if self.now < due:
                self.now = self._after_work(due, 50e-6 + dice.expovariate(1 / 20e-6))
            work = usual * math.exp(dice.gauss(0, self._board.jitter))
            work += STALL_SECONDS * (dice.random() < stall_share)
            started, self.now = self.now, self._after_work(self.now, work)
            run_time = self.now - started
            cpu_time = (work if dice.random() < self._known else run_time) + _SLEEP_CPU_SECONDS
            evaluations.append(Evaluation(self.now - due, run_time, cpu_time))
        return Latencies.of(self.period, evaluations)

    def pair(self, stall_share: float) -> tuple[Latencies, Latencies]:
        """Return a short process of the base and one of the head, which ran in a random order."""
        seconds = seconds_for(self.period, paced_pairs.EVALUATIONS, paced_pairs.LEAST_SECONDS)
        order = self._dice.choice((1, -1))
        # Two random warm-ups take as long as the longest one, on average.
        self.now += _START_SECONDS + paced_pairs.longest_warm_up(self._seconds)
        base, head = [self.process(seconds, each) for each in (0, stall_share)[::order]][::order]
        return base, head

    def run(self, stall_share: float = 0.0, samples: int = SAMPLES) -> list[Latencies]:
        """Return the samples of one `benchkit bench`."""
        seconds = bench_seconds(self.period, SAMPLES)
        return [self.process(seconds, stall_share) for _ in range(samples)]


def values_of(samples: Sequence[Latencies]) -> Day:
    """Return the judged metrics of a run."""
    whole = Latencies.joined(samples)
    return {
        name: PacedValue(value_of(whole.latencies, reading, whole.period), noise_of(whole, reading))
        for reading, name in NAMES.items()
    }


def fails(name: str, value: float, verdict: Verdict) -> bool:
    """Return whether the gate fails on this verdict."""
    return bool(gate.concern(row_of(name, Metric(value, unit_of(name), "lower", (), "w"), verdict)))


def ab_fails(simulation: Simulation, stall_share: float) -> tuple[bool, float]:
    """Return whether `ab` fails with its default deadline, and the seconds that it takes."""
    found = {name: PairedTail(name, ALPHA / len(NAMES)) for name in NAMES.values()}
    started, deadline = simulation.now, paced_pairs.deadline_for(DEADLINE, [(simulation.period, 1)])
    while simulation.now - started < deadline and not all(e.status for e in found.values()):
        pair = simulation.pair(stall_share)
        for each in found.values():
            each.add(*pair)
    verdicts = {name: each.verdict("") for name, each in found.items() if each.has_values}
    return any(fails(n, each.value, each) for n, each in verdicts.items()), simulation.now - started


def history_fails(simulation: Simulation, days: Sequence[Day], stall_share: float) -> bool:
    """Return whether `bench --compare` fails. As there, a changed bench gets six more samples."""

    def verdicts(now: Day) -> dict[str, Verdict]:
        return {n: tails.judge(n, [day[n] for day in days], now[n], _LIMITS) for n in now}

    found = verdicts(now := values_of(samples := simulation.run(stall_share)))
    if {each.status for each in found.values()} - {SIMILAR, UNJUDGED}:
        found = verdicts(now := values_of(samples + simulation.run(stall_share, 2 * SAMPLES)))
    return any(fails(name, now[name].value, each) for name, each in found.items())


def true_rise(board: str, work: str) -> float:
    """Return the fraction by which the stall raises the p99 of very many own latencies."""
    simulation = Simulation(BOARDS[board], *WORK[work], seed=0, known=1)
    runs = (
        Latencies.joined([simulation.process(50 * simulation.period, each) for _ in range(400)])
        for each in (0, STALL_SHARE)
    )
    before, after = (percentile(each.own, 0.99) for each in runs)
    return after / before - 1


def score(board: str, work: str, trials: int, known: float) -> dict[str, str]:
    """Return a row of the table. Each trial is a new day, which then joins the history."""
    simulation = Simulation(BOARDS[board], *WORK[work], seed=(board, work), known=known)
    days, outcomes, seconds = list[Day](), list[tuple[bool, ...]](), list[tuple[float, ...]]()
    for day in range(_DAYS + trials):
        simulation.next_day()
        if day >= _DAYS:
            in_ab, took = zip(*(ab_fails(simulation, e) for e in (STALL_SHARE, 0)), strict=True)
            by_history = [history_fails(simulation, days, each) for each in (STALL_SHARE, 0)]
            lasts = any(tails.lasting_rise(n, [e[n] for e in days], _LIMITS) for n in days[0])
            outcomes.append((*in_ab, *by_history, lasts))
            seconds.append(took)
        days.append(values_of(simulation.run()))
    columns = ("ab: caught", "ab: false", "history: caught", "history: false", "lasting: false")
    counts = (str(sum(each)) for each in zip(*outcomes, strict=True))
    medians = " / ".join(f"{sorted(e)[trials // 2]:.0f}" for e in zip(*seconds, strict=True))
    row = {"board": board, "work": work, "interruptions known": f"{known:.0%}"}
    row["true rise"] = f"{true_rise(board, work):+.0%}"
    return row | dict(zip(columns, counts, strict=True)) | {"ab's seconds": medians}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    cases = itertools.product(BOARDS, WORK, (1, 0))
    print_table([score(board, work, trials, known) for board, work, known in cases], left=3)


if __name__ == "__main__":
    main()
