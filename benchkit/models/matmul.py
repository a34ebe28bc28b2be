"""The matmul bench as a program."""

import math

import numpy as np

from benchkit.cache import key_of
from benchkit.config.manifest import Matmul
from benchkit.models import calls, seeded
from benchkit.models.program import ProgramBuilder

_TOLERANCE = 1e-4


def lower_matmul(bench: Matmul, program: ProgramBuilder) -> str:
    """Add the bench to `program`, and return the id of its workload."""
    a, b = seeded.floats("A", (bench.m, bench.k)), seeded.floats("B", (bench.k, bench.n))
    # As tensors, not arrays, so that both are packed inside the timed call, as a BLAS must.
    product = calls.matmul(program, program.constant(a), program.constant(b))
    typical = math.sqrt(bench.k) / 12  # the standard deviation of an element of the product
    program.output(product, a.astype(np.float64) @ b.astype(np.float64), _TOLERANCE, typical)
    return key_of("matmul", bench.m, bench.k, bench.n, bench.dtype)
