"""Tensor operations as kernel calls. Each front end, ONNX or other, builds on these."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchkit.dispatch.dispatcher import rank
from benchkit.dispatch.plans import Product
from benchkit.kernels.codes import Function, Kernel
from benchkit.kernels.families import families_of
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import DTYPES, F16, F32, I8, I32, I64, Array, Shape, Tensor

Value = Tensor | Array  # an array is a constant, known while lowering

_LEAST_A_THREAD = 8192  # elements of a simple kernel that repay handing them to another thread


def _loops(axes: int, *tensors: Tensor) -> Iterator[tuple[Shape, list[Tensor]]]:
    """Recast same-shaped tensors to exactly `axes` axes, once for each index of any further."""
    if tensors[0].size == 0:
        return
    merged: list[tuple[int, Shape]] = []
    for axis, length in enumerate(tensors[0].shape):
        steps = tuple(tensor.strides[axis] for tensor in tensors)
        if length == 1:
            continue
        if merged and merged[-1][1] == tuple(step * length for step in steps):
            length *= merged.pop()[0]
        merged.append((length, steps))
    merged = [(1, (0,) * len(tensors))] * (axes - len(merged)) + merged
    outer, inner = merged[:-axes], merged[-axes:]
    shape = tuple(length for length, _ in inner)
    for index in np.ndindex(*(length for length, _ in outer)):
        views = []
        for which, tensor in enumerate(tensors):
            skip = sum(i * steps[which] for i, (_, steps) in zip(index, outer, strict=True))
            strides = tuple(steps[which] for _, steps in inner)
            views.append(replace(tensor, shape=shape, strides=strides, offset=tensor.offset + skip))
        yield shape, views


def as_tensor(program: ProgramBuilder, value: Value) -> Tensor:
    if value.dtype not in (F32, I64):
        raise ValueError(f"only float32 and int64 tensors are supported, not {value.dtype}")
    return value if isinstance(value, Tensor) else program.constant(value)


def floats(program: ProgramBuilder, value: Value) -> Tensor:
    _require_floats(value)
    return as_tensor(program, value)


def _require_floats(value: Value) -> None:
    if value.dtype != F32:
        raise ValueError(f"it is supported for float32 only, not {value.dtype}")


def copy(program: ProgramBuilder, source: Tensor, destination: Tensor | None = None) -> Tensor:
    destination = destination or program.empty(source.shape, source.dtype)
    for shape, (out, x) in _loops(3, destination.as_words(), source.as_words()):
        program.call(Kernel.COPY, [out, x], *shape, *x.strides, *out.strides)
    return destination


def dense(program: ProgramBuilder, x: Tensor) -> Tensor:
    return x if x.is_dense else copy(program, x)


def reshape(program: ProgramBuilder, x: Tensor, shape: Shape) -> Tensor:
    return x.reshaped(shape) or reshape(program, copy(program, x), shape)


def elementwise(
    program: ProgramBuilder, function: Function, left: Value, right: Value | None = None
) -> Tensor:
    x = _unit_step(program, floats(program, left))
    y = x if right is None else _unit_step(program, floats(program, right))
    result = program.empty(np.broadcast_shapes(x.shape, y.shape))
    x, y = x.broadcast(result.shape), y.broadcast(result.shape)
    for shape, (out, a, b) in _loops(3, result, x, y):
        program.call(
            Kernel.ELEMENTWISE,
            [out, a, b],
            function,
            *shape,
            *a.strides,
            *b.strides,
            parts=out.size // _LEAST_A_THREAD,
        )
    return result


def _unit_step(program: ProgramBuilder, x: Tensor) -> Tensor:
    steps = [stride for length, stride in zip(x.shape, x.strides, strict=True) if length != 1]
    return x if not steps or steps[-1] in (0, 1) else copy(program, x)


def matmul(program: ProgramBuilder, left: Value, right: Value, bias: Value | None = None) -> Tensor:
    """NumPy's matmul for operands of two or more axes. A constant matrix is packed here, once.

    f16 and i8 are taken only as dense tensors, and i8 gives i32.
    """
    narrow = isinstance(left, Tensor) and left.dtype in (F16, I8) and right.dtype == left.dtype
    a = left if narrow and isinstance(left, Tensor) else floats(program, left)
    (m, k), n = a.shape[-2:], right.shape[-1]
    if right.shape[-2] != k:
        raise ValueError(f"cannot multiply {list(a.shape)} by {list(right.shape)}")
    batch = np.broadcast_shapes(a.shape[:-2], right.shape[:-2])
    result = c = program.empty((*batch, m, n), I32 if a.dtype == I8 else a.dtype)
    if result.size == 0:
        return result
    program.flops += 2 * result.size * k
    if right.ndim == 2 and a.is_dense:
        batch, m = (), result.size // n
        a, c = reshape(program, a, (m, k)), reshape(program, c, (m, n))

    prepacked = isinstance(right, np.ndarray) and right.ndim == 2
    if narrow:
        if not (isinstance(right, Tensor) and right.is_dense and a.is_dense and bias is None):
            raise ValueError(f"{a.dtype} products take two dense tensors and no bias")
        b = right
    elif isinstance(right, np.ndarray) and prepacked:
        _require_floats(right)
        b = replace(program.constant(_pack(right, program.panel)), shape=(k, n), strides=(0, 0))
    else:
        b = floats(program, right)
    row = None if bias is None else dense(program, floats(program, bias))

    # The stride of an axis of length 1 means nothing, and 1 suits the most kernels.
    a_strides = a.strides[-2], a.strides[-1] if k > 1 else 1
    b_strides = b.strides[-2], b.strides[-1] if n > 1 else 1
    product = Product(m, k, n, DTYPES[a.dtype], *a_strides, *b_strides, prepacked)
    stacks = [replace(x, shape=x.shape[:-2], strides=x.strides[:-2]) for x in (c, a, b)]
    for (count,), (out, x, y) in _loops(1, *(stack.broadcast(batch) for stack in stacks)):
        layout = count, m, k, n, *x.strides, *a_strides, *y.strides, *b_strides
        plans = _plans(program, product, count)
        program.call(Kernel.MATMUL, [out, x, y, row], *layout, product.dtype, prepacked, *plans)
    return result


def _plans(program: ProgramBuilder, product: Product, count: int) -> list[int]:
    """How many slots there are, then each family's plan for each slot."""
    ranked = {
        name: rank(each, product, program.tuning)
        for name, each in families_of(program.arch).items()
    }
    slots = max(map(len, ranked.values())) if program.whole_pool else 1
    words = [slots]
    for family, found in ranked.items():
        program.kernels[family] = [each.name for each in found[:slots]]
        for slot in range(slots):
            plan = found[min(slot, len(found) - 1)].plan
            words += plan._replace(parts=plan.parts * count)
    return words


def _pack(b: Array, panel: int) -> Array:
    k, n = b.shape
    padded = np.pad(b, ((0, 0), (0, -n % panel)))
    return padded.reshape(k, padded.shape[1] // panel, panel).transpose(1, 0, 2)


def _to_end(program: ProgramBuilder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, list[int]]:
    order = [axis for axis in range(x.ndim) if axis not in axes] + sorted(axes)
    return dense(program, x.transposed(order)), order


def reduce_sum(program: ProgramBuilder, value: Value, axes: Sequence[int], *, mean: bool) -> Tensor:
    """The reduced axes stay, with length 1."""
    x = floats(program, value)
    result = program.empty(tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)))
    length = math.prod(x.shape[axis] for axis in axes)
    operands = [result, _to_end(program, x, axes)[0]]
    program.call(
        Kernel.ROW_SUM,
        operands,
        result.size,
        length,
        length if mean else 1,
        parts=x.size // _LEAST_A_THREAD,
    )
    return result


def softmax(program: ProgramBuilder, value: Value, axes: Sequence[int]) -> Tensor:
    x, order = _to_end(program, floats(program, value), axes)
    result, length = program.empty(x.shape), math.prod(value.shape[axis] for axis in axes)
    program.call(
        Kernel.SOFTMAX,
        [result, x],
        x.size // max(length, 1),
        length,
        parts=4 * x.size // _LEAST_A_THREAD,
    )
    return result.transposed([order.index(axis) for axis in range(x.ndim)])


def gather(program: ProgramBuilder, value: Value, indices: Value, axis: int) -> Tensor:
    x = dense(program, as_tensor(program, value))
    chosen = indices.astype(I64) if isinstance(indices, np.ndarray) else indices
    rows = dense(program, as_tensor(program, chosen))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    result = program.empty((*before, *rows.shape, *after), x.dtype)
    width = math.prod(after) * x.dtype.itemsize // 4
    program.call(
        Kernel.GATHER, [result, x, rows], math.prod(before), x.shape[axis], width, rows.size
    )
    return result


def to_float(program: ProgramBuilder, x: Tensor) -> Tensor:
    result = program.empty(x.shape)
    program.call(Kernel.INT_TO_FLOAT, [result, dense(program, x)], x.size)
    return result
