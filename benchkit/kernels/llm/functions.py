"""Cheap arithmetic, as exact as quantised weights and an f16 cache call for."""

from benchkit.kernels.lang import inlined
from benchkit.kernels.simd import Vector, clamp, fma, power_of_two

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in a float's low bits
LOG2_E = 1.4426950408889634
_LIMIT = 60.0  # so that no product of the result is subnormal, which some CPUs take long over


@inlined
def exp2(x: Vector) -> Vector:
    """To 4e-6, by Taylor's series, with `x` held within 60 of 0."""
    x = clamp(x, -_LIMIT, _LIMIT)
    whole = (x + ROUNDER) - ROUNDER
    r = x - whole
    series = fma(fma(fma(r, 1.3333558e-3, 9.6181291e-3), r, 5.5504109e-2), r, 0.24022651)
    return fma(fma(series, r, 0.69314718), r, 1.0) * power_of_two(whole)
