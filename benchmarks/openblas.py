"""benchkit's f32 GEMM against NumPy's OpenBLAS: `python benchmarks/openblas.py [M,K,N ...]`.

Both sides run on one thread and the same core, pack both operands inside the timed call, and
have their output checked. They take turns, and the ratio is the median over those pairs.
"""

import argparse
import ctypes
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# Read when NumPy loads: either could hold OpenBLAS to a slower kernel than its best.
for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(setting, None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numba  # noqa: E402
import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402

from benchkit.config.manifest import Matmul, parse_shape  # noqa: E402
from benchkit.measure.rounds import run_rounds  # noqa: E402
from benchkit.measure.sample import Budget, take_sample  # noqa: E402
from benchkit.models import seeded  # noqa: E402
from benchkit.models.tensor import Array  # noqa: E402
from benchkit.report.terminal import print_table  # noqa: E402
from benchkit.result import Problem  # noqa: E402
from benchkit.tasks.selection import Selection  # noqa: E402
from benchkit.tasks.stages import prepared  # noqa: E402

GATED = ("512,512,120", "256,256,256", "192,288,1225", "64,64,64")
BUDGET = Budget(warm_up_seconds=0.05, measure_seconds=0.2, least_batches=3, timeout_seconds=600)
_ROW_MAJOR, _PLAIN = 101, 111


def find_openblas() -> tuple[Callable[..., None], str]:
    """A native loop over cblas_sgemm, so that Python's overhead is not charged to it."""
    found = [each for each in threadpoolctl.threadpool_info() if each["internal_api"] == "openblas"]
    if not found:
        sys.exit("This NumPy does not use OpenBLAS. Install NumPy's own Linux wheel.")
    library = ctypes.CDLL(found[0]["filepath"])
    names = ("scipy_cblas_sgemm64_", "cblas_sgemm64_", "scipy_cblas_sgemm", "cblas_sgemm")
    name = next(each for each in names if hasattr(library, each))
    size = ctypes.c_int64 if name.endswith("64_") else ctypes.c_int
    matrix, real = (ctypes.c_void_p, size), ctypes.c_float
    arguments = (*[ctypes.c_int] * 3, *[size] * 3, real, *matrix, *matrix, real, *matrix)
    sgemm = ctypes.CFUNCTYPE(None, *arguments)((name, library))

    def repeat(loops: int, a: Array, b: Array, c: Array) -> None:
        (m, k), n = a.shape, b.shape[1]
        x, y, z = a.ctypes.data, b.ctypes.data, c.ctypes.data
        for _ in range(loops):
            sgemm(_ROW_MAJOR, _PLAIN, _PLAIN, m, n, k, 1.0, x, k, y, n, 0.0, z, n)

    return numba.njit(repeat), f"OpenBLAS {found[0]['version']} ({found[0]['architecture']})"


def aligned(values: Array) -> Array:
    """On a cache line, like the runner's buffers."""
    room = np.empty(values.size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    result = room[start : start + values.size].reshape(values.shape)
    result[...] = values
    return result


def time_openblas(repeat: Callable[..., None], shape: Matmul) -> float:
    a = aligned(seeded.floats("A", (shape.m, shape.k)))
    b = aligned(seeded.floats("B", (shape.k, shape.n)))
    c = aligned(np.full((shape.m, shape.n), np.nan))

    def batches(loops: int, seconds: float) -> list[float]:
        times: list[float] = []
        while len(times) < BUDGET.least_batches or sum(times) * loops < seconds:
            started = time.perf_counter()
            repeat(loops, a, b, c)
            times.append((time.perf_counter() - started) / loops)
        return times

    once = min(batches(1, BUDGET.warm_up_seconds))
    times = batches(math.ceil(BUDGET.measure_seconds / 50 / once), BUDGET.measure_seconds)
    exact = np.einsum("mk,kn->mn", a[:8], b, dtype=np.float64)
    np.testing.assert_allclose(c[:8], exact, atol=1e-4 * math.sqrt(shape.k))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=GATED, metavar="M,K,N")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--mode", choices=("jit", "aot"), default="jit")
    options = parser.parse_args()
    repeat, peer = find_openblas()

    with tempfile.TemporaryDirectory() as scratch:
        manifest = Path(scratch, "shapes.toml")
        manifest.write_text(f'[[bench]]\nkind = "matmul"\nshapes = {list(options.shapes)}\n')
        selection = Selection.parse([], None, options.mode, str(manifest), None, None)
        with prepared(selection, selection.accesses(False, None)[0]) as (deployment, board):
            if board.core is not None and sys.platform == "linux":
                os.sched_setaffinity(0, {board.core})
            built = {bench.name: bench for bench in deployment.bundle.benches}

            def measure(subject: str, shape: Matmul) -> float | Problem:
                if subject == peer:
                    return time_openblas(repeat, shape)
                sample = take_sample(deployment, built[shape.name], board.core, BUDGET)
                return sample if isinstance(sample, Problem) else sample.seconds

            shapes = [parse_shape(shape) for shape in options.shapes]
            times: dict[tuple[str, Matmul], list[float]] = {}
            for turn in run_rounds(("benchkit", peer), shapes, options.rounds, measure):
                if isinstance(turn.outcome, Problem):
                    sys.exit(f"{turn.outcome.name}: {turn.outcome.reason}")
                times.setdefault((turn.subject, turn.bench), []).append(turn.outcome)

    rows, medians = [], []
    for shape in shapes:
        ours, theirs = times["benchkit", shape], times[peer, shape]
        ratios = sorted(their / our for our, their in zip(ours, theirs, strict=True))
        medians.append(statistics.median(ratios))
        gigaflops = 2 * shape.m * shape.k * shape.n / 1e9
        rows.append(
            {
                "M,K,N": f"{shape.m},{shape.k},{shape.n}",
                "benchkit GFLOP/s": f"{gigaflops / statistics.median(ours):.1f}",
                "OpenBLAS GFLOP/s": f"{gigaflops / statistics.median(theirs):.1f}",
                "ratio": f"{medians[-1]:.2f}",
                "range": f"{ratios[0]:.2f}-{ratios[-1]:.2f}",
            }
        )
    print(f"{board.facts['cpu']}, one thread, {options.mode}, {options.rounds} rounds, {peer}\n")
    print_table(rows, left=1)
    print(f"\ngeometric mean: {statistics.geometric_mean(medians):.2f}x OpenBLAS")


if __name__ == "__main__":
    main()
