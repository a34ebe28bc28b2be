"""exp, erf and tanh on vectors, to about 2e-7, so that no board needs a maths library."""

from benchkit.kernels.lang import inlined
from benchkit.kernels.simd import Vector, absolute, copysign, fma, power_of_two, where_less

_ROUNDER = 1.5 * 2**23  # a float this large has no fraction bits


@inlined
def exp(x: Vector) -> Vector:
    x = where_less(x, -104.0, -104.0, where_less(89.0, x, 89.0, x))
    n = fma(x, 1.44269504089, _ROUNDER) - _ROUNDER
    # ln 2 in two parts (Cody and Waite), so that the first product is exact.
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))
    taylor = fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24)
    taylor = fma(fma(fma(fma(taylor, r, 1 / 6), r, 0.5), r, 1.0), r, 1.0)
    # Two factors, because 2**n alone leaves the range of a float at both ends.
    half = fma(n, 0.5, _ROUNDER) - _ROUNDER
    return taylor * power_of_two(half) * power_of_two(n - half)


@inlined
def erf(x: Vector) -> Vector:
    """Abramowitz and Stegun 7.1.26, and the Taylor series near 0, where that one cancels."""
    size, square = absolute(x), x * x
    t = 1.0 / fma(size, 0.3275911, 1.0)
    tail = fma(fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741), t, -0.284496736)
    far = 1.0 - fma(tail, t, 0.254829592) * t * exp(0.0 - square)
    near = fma(fma(fma(square, 1 / 216, -1 / 42), square, 0.1), square, -1 / 3)
    near = fma(near, square, 1.0) * size * 1.1283791671
    return copysign(where_less(size, 0.375, near, far), x)


@inlined
def tanh(x: Vector) -> Vector:
    size, square = absolute(x), x * x
    far = 1.0 - 2.0 / (exp(size + size) + 1.0)
    near = fma(fma(fma(square, 62 / 2835, -17 / 315), square, 2 / 15), square, -1 / 3)
    return copysign(where_less(size, 0.3, fma(near, square, 1.0) * size, far), x)
