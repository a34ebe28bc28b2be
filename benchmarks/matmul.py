"""benchkit's matmul against OpenBLAS and the CPU's limits: `python -m benchmarks.matmul`.

The two sides take turns on the same cores, pack inside the timed call, and have their outputs
checked. Each side's time is its best batch, as noise only ever slows it.
"""

import argparse
import os
import random
import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace

from benchkit import console
from benchkit.boards.probe import Probe
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.build.tree import Request, build_benches
from benchkit.config.benches import Bench, Matmul, Peak
from benchkit.dispatch.fitting import seeded_sides
from benchkit.measure import battery
from benchkit.measure.deployment import Deployment
from benchkit.measure.pool import PoolTimes
from benchkit.measure.rounds import run_rounds
from benchkit.measure.sample import Budget, Sample, take_sample
from benchkit.report.terminal import print_table
from benchkit.result import Problem
from benchkit.tasks.selection import Selection
from benchkit.tasks.stages import prepared

BUDGET = Budget(warm_up_seconds=0.01, measure_seconds=0.05, least_batches=2, timeout_seconds=600)
LARGE_FROM = 2**22  # M·K·N
CUBE, F32, I8 = Matmul(1024, 1024, 1024), Matmul(512, 512, 512), Matmul(512, 512, 512, "i8")
GATED = [Matmul(*sides) for sides in battery.GATED]
BATTERY = [*GATED, *(Matmul(*sides) for sides in battery.REPORTED)]


def random_shapes(seed: int) -> list[Matmul]:
    """Half are uniform in 1 to 2048, which are nearly all large; half in the logarithm."""
    rng = random.Random(seed)
    uniform = [
        (rng.randint(1, 2048), rng.randint(1, 2048), rng.randint(1, 2048)) for _ in range(15)
    ]
    return [Matmul(*sides) for sides in (*seeded_sides(seed, 15, 2048), *uniform)]


def insist(outcome: Sample | Problem) -> Sample:
    if isinstance(outcome, Problem):
        sys.exit(f"{outcome.name}: {outcome.reason}")
    return outcome


class Contest:
    def __init__(self, deployment: Deployment, rounds: int) -> None:
        # Only now, once the environment is set.
        from benchmarks.openblas import OpenBlas

        self.deployment, self.rounds, self.peer = (
            deployment,
            rounds,
            OpenBlas(deployment.probe.cores),
        )
        self.built = {bench.name: bench for bench in deployment.bundle.benches}
        self.ours: dict[Bench, float] = {}
        self.theirs: dict[Bench, float] = {}

    def run(self, benches: Sequence[Bench]) -> None:
        def measure(side: str, bench: Bench) -> float | None:
            if side == "ours":
                return min(
                    insist(take_sample(self.deployment, self.built[bench.name], BUDGET)).batches
                )
            is_shared = isinstance(bench, Matmul) and bench.dtype == "f32"
            return (
                self.peer.seconds(bench, BUDGET)
                if isinstance(bench, Matmul) and is_shared
                else None
            )

        for turn in run_rounds(("ours", "theirs"), benches, self.rounds, measure):
            if turn.bench is benches[0] and turn.subject == "ours":
                console.progress(f"round {turn.round + 1} of {self.rounds}")
            if isinstance(turn.outcome, float):
                best = self.ours if turn.subject == "ours" else self.theirs
                best[turn.bench] = min(turn.outcome, best.get(turn.bench, turn.outcome))

    def rate(self, bench: Bench) -> float:
        built = self.built[bench.name]
        return (built.flops or built.moved_bytes) / self.ours[bench]

    def ratio(self, shape: Matmul) -> float:
        return self.theirs[shape] / self.ours[shape]

    def geometric_mean(self, shapes: Sequence[Matmul], threads: int = 1) -> str:
        ratios = [self.ratio(replace(shape, threads=threads)) for shape in shapes]
        return f"{statistics.geometric_mean(ratios):.2f}x"


def lags(contest: Contest, shapes: Sequence[Matmul]) -> dict[Matmul, float]:
    """Of the untuned dispatcher's picks. A lag over 5% is measured again, as the gate does."""
    deployment = contest.deployment
    family = insist(take_sample(deployment, contest.built[Peak().name], BUDGET)).kernels
    times = PoolTimes(deployment, family, BUDGET, insist)
    benches: dict[Matmul, BuiltBench] = {shape: contest.built[shape.name] for shape in shapes}
    for bench in benches.values():
        kernels = times.kernels(bench)
        times.measure(
            bench, [k for k in kernels if k != "generic" or k == kernels[0]], 3, kernels[0]
        )
    for bench in (*benches.values(), *benches.values()):
        lag, fastest = times.lag(bench, pick := times.kernels(bench)[0])
        if lag > 0.05:
            times.measure(bench, [pick, fastest], 5, pick)
    return {shape: times.lag(bench, times.kernels(bench)[0])[0] for shape, bench in benches.items()}


def summary(
    contest: Contest, shapes: list[Matmul], threads: int, lag: dict[Matmul, float]
) -> dict[str, str]:
    small = [each for each in shapes if each.m * each.k * each.n < LARGE_FROM]
    groups = {"all shapes": shapes, "small": small, "large": [s for s in shapes if s not in small]}
    found = {"gated shapes, 1 thread": contest.geometric_mean(GATED)}
    for count in sorted({1, threads}):
        on = f"{count} thread{'s' * (count > 1)}"
        for name, group in groups.items():
            found[f"{name} ({len(group)}), {on}"] = contest.geometric_mean(group, count)
        worst = min((replace(shape, threads=count) for shape in shapes), key=contest.ratio)
        found[f"worst shape, {on}"] = f"{contest.ratio(worst):.2f}x at {worst.name.name}"
    peak = contest.rate(Peak())
    found["1024^3, 1 thread"] = f"{contest.rate(CUBE) / peak:.0%} of {peak / 1e9:.1f} GFLOP/s"
    found["i8 against f32, 512^3"] = f"{contest.rate(I8) / contest.rate(F32):.2f}x"
    if lag:
        slowest = max(lag, key=lag.__getitem__)
        found[f"largest lag of {len(lag)} picks"] = f"{lag[slowest]:.0%} at {slowest.name.name}"
    return found


def shape_row(contest: Contest, shape: Matmul, threads: int, lag: float | None) -> dict[str, str]:
    speed, threaded = contest.rate(shape), replace(shape, threads=threads)
    return {
        "M,K,N": f"{shape.m},{shape.k},{shape.n}",
        "GFLOP/s": f"{speed / 1e9:.1f}",
        "of peak": f"{speed / contest.rate(Peak()):.0%}",
        "OpenBLAS": f"{speed / contest.ratio(shape) / 1e9:.1f}",
        "ratio": f"{contest.ratio(shape):.2f}",
        f"ratio, {threads} threads": f"{contest.ratio(threaded):.2f}" if threads > 1 else "",
        "pick's lag": "" if lag is None else f"{lag:.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=2026, help="for the random shapes")
    parser.add_argument("--mode", choices=("aot", "jit"), default="aot")
    parser.add_argument("--no-picks", action="store_true", help="skip timing the whole pool")
    options = parser.parse_args()
    # Read when NumPy loads: any of them could hold OpenBLAS below its best.
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS"):
        os.environ.pop(setting, None)

    drawn = random_shapes(options.seed)
    shapes = list(dict.fromkeys([*BATTERY, *drawn]))
    (access,) = Selection.parse([], None, options.mode).accesses(False, None)
    benches: list[Bench] = [Peak(), CUBE, I8]

    def build(probe: Probe) -> Bundle:
        counts = sorted({1, min(2, probe.physical_cores)})
        benches.extend(replace(shape, threads=count) for shape in shapes for count in counts)
        pools = [
            replace(each, whole_pool=True) if isinstance(each, Matmul) else each for each in benches
        ]
        return build_benches(pools, Request(access.target.recipe))  # with no tuning

    with prepared(access, build) as deployment:
        contest = Contest(deployment, options.rounds)
        contest.run(benches)
        lag = {} if options.no_picks else lags(contest, [*GATED, *drawn])

    threads = max(bench.threads for bench in benches)
    print(f"{deployment.probe.facts['cpu']}, {options.mode}, against {contest.peer.name}\n")
    print_table([shape_row(contest, shape, threads, lag.get(shape)) for shape in shapes], left=1)
    print()
    found = summary(contest, shapes, threads, lag)
    print_table([{"work": work, "measured": figure} for work, figure in found.items()], left=2)


if __name__ == "__main__":
    main()
