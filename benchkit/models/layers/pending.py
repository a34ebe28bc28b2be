"""A layer that is not written yet, so that it can still take in the operations that follow it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from benchkit.kernels.codes import Function
from benchkit.models import calls
from benchkit.models.calls import Value
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import F32, Array, Shape, Tensor

NO_LIMITS = (-math.inf, math.inf)


class Lazy(ABC):
    """A value that costs nothing until it is asked for."""

    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def value(self) -> Value:
        return self.compute()

    @abstractmethod
    def compute(self) -> Value: ...


def settled(value: Value | Lazy) -> Value:
    return value.value if isinstance(value, Lazy) else value


@dataclass(frozen=True)
class Finish:
    """clamp(result * scale + shift + residual). The first two have a value for each channel."""

    scale: Value | None = None
    shift: Array | None = None
    residual: Tensor | None = None  # with its channels last, like the output that it goes with
    limits: tuple[float, float] = NO_LIMITS

    def bias(self, channels: int) -> Array:
        return np.zeros(channels, F32) if self.shift is None else self.shift

    def folded(self, weights: Array) -> Array:
        """Those weights, whose last axis is the channels, times a constant scale."""
        assert not isinstance(self.scale, Tensor)
        return weights.astype(F32, copy=False) if self.scale is None else weights * self.scale


@dataclass(eq=False)
class Pending(Lazy):
    program: ProgramBuilder
    shape: Shape
    axis: int  # of the channels
    # Is given the output with its channels last, and its other axes evenly spaced.
    write: Callable[[Tensor, Finish], None]
    finish: Finish = field(default_factory=Finish)
    takes_residual: bool = True
    takes_limits: bool = True
    takes_computed_scale: bool = False
    takes_gaps: bool = True  # between the rows of its output

    def compute(self) -> Tensor:
        stored = (*self.shape[: self.axis], *self.shape[self.axis + 1 :], self.shape[self.axis])
        out = self.program.empty(stored)
        self.write(out, self.finish)
        return out.moved(-1, self.axis)

    def write_into(self, out: Tensor) -> None:
        turned = out.moved(self.axis, -1)
        rows = turned.reshaped((math.prod(turned.shape[:-1]), turned.shape[-1]))
        if turned.is_dense or (self.takes_gaps and rows and rows.strides[1] == 1):
            self.write(turned, self.finish)
        else:
            calls.copy(self.program, self.compute(), out)

    def times(self, factor: Value) -> "Pending | None":
        done, row = self.finish, self._by_channel(factor)
        if isinstance(row, np.ndarray) and (row == 1).all():
            return self
        if row is None or done.residual or done.limits != NO_LIMITS:
            return None
        if isinstance(row, Tensor) or isinstance(done.scale, Tensor):
            is_first = done.scale is None and done.shift is None
            return self._with(scale=row) if is_first and self.takes_computed_scale else None
        scale = row if done.scale is None else done.scale * row
        return self._with(scale=scale, shift=None if done.shift is None else done.shift * row)

    def plus(self, other: Value) -> "Pending | None":
        done = self.finish
        if done.limits != NO_LIMITS or np.broadcast_shapes(self.shape, other.shape) != self.shape:
            return None
        if isinstance(other, np.ndarray) and (row := self._by_channel(other)) is not None:
            return self._with(shift=done.bias(self.shape[self.axis]) + row)
        if done.residual or not self.takes_residual:
            return None
        residual = calls.floats(self.program, other).broadcast(self.shape).moved(self.axis, -1)
        return self._with(residual=calls.unit_step(self.program, residual))

    def clamped(self, low: float, high: float) -> "Pending | None":
        is_open = self.takes_limits and self.finish.limits == NO_LIMITS
        return self._with(limits=(low, high)) if is_open else None

    def _with(self, **changes: object) -> "Pending":
        return replace(self, finish=replace(self.finish, **changes))  # type: ignore[arg-type]

    def _by_channel(self, value: Value) -> Value | None:
        channels, shape = self.shape[self.axis], (1,) * (self.ndim - value.ndim) + value.shape
        if (
            len(shape) > self.ndim
            or value.size != shape[self.axis]
            or value.size not in (1, channels)
        ):
            return None
        if isinstance(value, Tensor):
            return calls.reshape(self.program, value, (value.size,)).broadcast((channels,))
        return np.broadcast_to(value.astype(F32).ravel(), channels)


def combine(
    program: ProgramBuilder, function: Function, x: Value | Lazy, y: Value | Lazy
) -> Value | Lazy:
    """x + y or x * y, as part of the layer that makes one of them if that can be."""
    # The later operand is likelier to have its input in the cache.
    for layer, other in ((y, x), (x, y)):
        if isinstance(layer, Pending) and layer is not other and "value" not in vars(layer):
            absorb = layer.plus if function == Function.ADD else layer.times
            if fused := absorb(settled(other)):
                return fused
    return calls.elementwise(program, function, settled(x), settled(y))


def activate(
    program: ProgramBuilder, function: Function, x: Value | Lazy, a: float = 0, b: float = 0
) -> Tensor:
    """A function of one operand. It overwrites a layer's output, which nothing else reads."""
    source = calls.floats(program, settled(x))
    out = source if isinstance(x, Pending) else None
    return calls.elementwise(program, function, source, constants=(a, b), out=out)


def clip(program: ProgramBuilder, x: Value | Lazy, low: float, high: float) -> Value | Lazy:
    if isinstance(x, Pending) and (fused := x.clamped(low, high)):
        return fused
    return activate(program, Function.CLIP, x, low, high)
