"""An interval for the shift between paired times that stays valid however often it is looked at.

It is a confidence sequence by betting (Waudby-Smith and Ramdas, 2024). A coin decides which side
of each pair runs first, so the pair's log ratio is symmetric about the true shift. Betting on an
odd, bounded function of its distance from a candidate shift is then a fair game, and by Ville's
inequality the wealth ever reaches 1/alpha with a chance of at most alpha. Nothing is assumed of
the noise's shape, and a freak costs one bet.
"""

import math
from collections.abc import Sequence
from statistics import median

from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR

# The wealth is spread over bettors, as the noise's scale and the shift's size are not known.
_SCALES = (0.002, 0.01, 0.03, 0.1)
_STAKES = (0.15, 0.35, 0.65, 0.95)
_FARTHEST = 20.0
LARGEST_NOISE = 0.25  # as a share. No noise excuses a larger slowdown.
_UNKNOWN_NOISE, _ERRORS = 0.1, 3


def is_above(ratios: Sequence[float], shift: float, alpha: float) -> bool:
    """Whether the true log ratio is shown to exceed `shift`."""
    import numpy as np  # slow to import, and a plain `bench` never gets here

    gains = np.clip((np.asarray(ratios) - shift) / np.reshape(_SCALES, (-1, 1, 1)), -1, 1)
    wealths = np.log1p(np.reshape(_STAKES, (-1, 1)) * gains).sum(axis=2)
    return bool(np.logaddexp.reduce(wealths, axis=None) >= math.log(wealths.size / alpha))


def is_below(ratios: Sequence[float], shift: float, alpha: float) -> bool:
    return is_above([-each for each in ratios], -shift, alpha)


def interval(ratios: Sequence[float], alpha: float) -> tuple[float, float] | None:
    """Each end is wrong with a chance of `alpha`. None while there are too few pairs for any."""
    if not is_above(ratios, -_FARTHEST, alpha) or not is_below(ratios, _FARTHEST, alpha):
        return None
    return _lower_end(ratios, alpha), -_lower_end([-each for each in ratios], alpha)


def _lower_end(ratios: Sequence[float], alpha: float) -> float:
    low, high = -_FARTHEST, _FARTHEST
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if is_above(ratios, middle, alpha) else (low, middle)
    return low


def decide(costs: Sequence[float], margin: float, resolution: float, alpha: float) -> str | None:
    """A change is one shown to exceed `margin`; no change, one shown to be under `resolution`."""
    if is_above(costs, margin, alpha):
        return REGRESSED
    if is_below(costs, -margin, alpha):
        return IMPROVED
    if is_below(costs, resolution, alpha) and is_above(costs, -resolution, alpha):
        return SIMILAR
    return None


def median_noise(ratios: Sequence[float]) -> float:
    """Return the share by which chance alone may have moved the median of these log ratios.

    That is three standard errors, taken from the median absolute deviation.
    """
    if len(ratios) < 3:
        return _UNKNOWN_NOISE
    middle = median(ratios)
    deviation = 1.4826 * median(abs(each - middle) for each in ratios)
    error = math.sqrt(math.pi / 2 / len(ratios)) * deviation
    return min(math.expm1(min(_ERRORS * error, 1)), LARGEST_NOISE)
