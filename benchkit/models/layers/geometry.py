"""How a window slides over an image of any number of axes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchkit.models.tensor import Array, Shape

MAX_PIXELS = 2**26


@dataclass(frozen=True)
class Geometry:
    image: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape  # padding
    after: Shape
    rounds_up: bool = False  # a last window may hang over the padding

    def __post_init__(self) -> None:
        sizes = self.kernel, self.strides, self.dilations
        if {len(each) for each in (*sizes, self.before, self.after)} != {len(self.image)}:
            raise ValueError(f"its settings are not for {len(self.image)} axes")
        if min(min(each) for each in sizes) < 1 or min(self.before + self.after) < 0:
            raise ValueError("its sizes must be positive, and its padding not negative")
        if min(self.output) < 1:
            raise ValueError(f"its window does not fit an input of {list(self.image)}")
        if max(math.prod(self.output), math.prod(self.kernel)) > MAX_PIXELS:
            raise ValueError("its output or its window has more than 2^26 pixels")

    @cached_property
    def output(self) -> Shape:
        lengths = []
        for axis, (n, stride) in enumerate(zip(self.image, self.strides, strict=True)):
            reach = (self.kernel[axis] - 1) * self.dilations[axis] + 1
            room = n + self.before[axis] + self.after[axis] - reach
            steps = room // stride
            starts_inside = (steps + 1) * stride < n + self.before[axis]
            lengths.append(steps + 1 + (self.rounds_up and room % stride > 0 and starts_inside))
        return tuple(lengths)

    def starts(self, axis: int) -> Array:
        """Of each window, in the image. One in the padding is negative."""
        return np.arange(self.output[axis]) * self.strides[axis] - self.before[axis]

    def taps(self, axis: int) -> Array:
        """From a window's start."""
        return np.arange(self.kernel[axis]) * self.dilations[axis]


def grid(*steps: Array) -> Array:
    """Every sum of one from each, with the last varying fastest."""
    return np.ravel(sum(np.ix_(*steps)))
