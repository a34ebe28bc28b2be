"""hwbench's probes as programs, with outputs that are checked like any other."""

import math

import numpy as np

from benchkit.cache import key_of
from benchkit.config.benches import Bandwidth, Peak
from benchkit.kernels.codes import Kernel
from benchkit.models import calls, seeded
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import I32

# Both divide evenly among any family's sums and lanes, and among the usual counts of threads.
_PEAK_STEPS = 3 * 2**17
_CHUNKS = 120
_PATTERN = 1024


def lower_peak(_: Peak, program: ProgramBuilder) -> str:
    # Each sum starts at 1 and grows by 1/n of itself n times, which tends to e.
    result = program.empty((1,))
    program.call(Kernel.PEAK, [result, program.constant(np.ones(64, np.float32))], _PEAK_STEPS)
    program.flops = 2 * _PEAK_STEPS
    program.output(result, np.array([math.e]), 5e-3, 0)
    return key_of("peak")


def lower_bandwidth(bench: Bandwidth, program: ProgramBuilder) -> str:
    """In L1 every chunk is the same small buffer, read again and again."""
    in_l1 = bench.level == "l1"
    copies = max(1, bench.size // 4 // _PATTERN // (1 if in_l1 else _CHUNKS))
    repeats = 8 if in_l1 else 1
    pattern = seeded.indices("pattern", (_PATTERN,), 16).astype(I32) + 1
    # Written first, because untouched pages would all be the one page of zeros.
    rows = copies * (1 if in_l1 else _CHUNKS)
    data = calls.copy(program, program.constant(pattern).broadcast((rows, _PATTERN)))
    program.end_setup()
    sums, words = program.empty((_CHUNKS,), I32), copies * _PATTERN
    program.call(
        Kernel.READ, [sums, data], _CHUNKS, words, 0 if in_l1 else words, repeats, parts=_CHUNKS
    )
    program.moved_bytes = 4 * words * repeats * _CHUNKS
    program.output(sums, np.full(_CHUNKS, int(pattern.sum()) * copies * repeats), 0, 0)
    return key_of("bandwidth", bench.level, bench.size)
