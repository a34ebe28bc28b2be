"""The ONNX operators that can run on a board. Any other may still be folded as a constant."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

from benchkit.kernels.codes import Function
from benchkit.models import calls
from benchkit.models.calls import Value
from benchkit.models.nets.graph import Node
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import F32, I64, Tensor

Lowering = Callable[..., Value]
OPERATORS: dict[str, Lowering] = {}


def _operator(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def _known(node: Node, name: str, value: Value | None, default: Any = None) -> Any:
    """A setting that older opsets give as an attribute, and newer ones as an input."""
    if isinstance(value, Tensor):
        raise ValueError(f"its {name} must be constant, not computed from the inputs")
    return node.attributes.get(name, default) if value is None else value.tolist()


def _axes(axes: list[int], rank: int) -> list[int]:
    return sorted(range(rank)[axis] for axis in axes)


def _number(value: float) -> Value:
    return np.array(value, F32)


def _function(function: Function, program: ProgramBuilder, _: Node, *operands: Value) -> Value:
    return calls.elementwise(program, function, *operands)


OPERATORS.update({each.name.capitalize(): partial(_function, each) for each in Function})


@_operator("Neg")
def _neg(program: ProgramBuilder, _: Node, x: Value) -> Value:
    return calls.elementwise(program, Function.MUL, x, _number(-1))


@_operator("Pow")
def _pow(program: ProgramBuilder, node: Node, x: Value, exponent: Value) -> Value:
    power = np.ravel(_known(node, "exponent", exponent)).tolist()
    if power not in ([0.5], [1], [2], [3], [4]) or exponent.ndim > x.ndim:
        raise ValueError("its exponent must be 0.5, 1, 2, 3 or 4")
    if power == [0.5]:
        return calls.elementwise(program, Function.SQRT, x)
    result = x
    for _ in range(int(power[0]) - 1):
        result = calls.elementwise(program, Function.MUL, result, x)
    return result


@_operator("Gelu")
def _gelu(program: ProgramBuilder, node: Node, x: Value) -> Value:
    apply = partial(calls.elementwise, program)
    if node.attributes.get("approximate") == b"tanh":
        cubic = apply(Function.MUL, apply(Function.MUL, x, x), _number(0.044715))
        inner = apply(Function.MUL, apply(Function.ADD, cubic, _number(1)), x)
        curve = apply(Function.TANH, apply(Function.MUL, inner, _number(math.sqrt(2 / math.pi))))
    else:
        curve = apply(Function.ERF, apply(Function.MUL, x, _number(math.sqrt(0.5))))
    half = apply(Function.MUL, x, _number(0.5))
    return apply(Function.MUL, half, apply(Function.ADD, curve, _number(1)))


@_operator("MatMul")
def _matmul(
    program: ProgramBuilder, _: Node, a: Value, b: Value, bias: Value | None = None
) -> Value:
    left = a if a.ndim > 1 else _reshaped(program, a, (1, *a.shape))
    right = b if b.ndim > 1 else _reshaped(program, b, (*b.shape, 1))
    product = calls.matmul(program, left, right, bias)
    *batch, m, n = product.shape
    return calls.reshape(program, product, (*batch, *[m][: a.ndim - 1], *[n][: b.ndim - 1]))


@_operator("Gemm")
def _gemm(program: ProgramBuilder, node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    def turned(x: Value, flag: str) -> Value:
        if not node.attributes.get(flag):
            return x
        return x.transposed((1, 0)) if isinstance(x, Tensor) else x.T

    def scaled(x: Value, name: str) -> Value:
        factor = node.attributes.get(name, 1.0)
        if isinstance(x, np.ndarray):
            return np.asarray(x * F32.type(factor))
        return x if factor == 1 else calls.elementwise(program, Function.MUL, x, _number(factor))

    a, b = turned(a, "transA"), scaled(turned(b, "transB"), "alpha")
    c = None if c is None else scaled(c, "beta")
    if c is None or c.shape == b.shape[1:]:
        return calls.matmul(program, a, b, c)
    return calls.elementwise(program, Function.ADD, calls.matmul(program, a, b), c)


@_operator("ReduceMean", "ReduceSum")
def _reduce(program: ProgramBuilder, node: Node, x: Value, axes: Value | None = None) -> Value:
    chosen = _known(node, "axes", axes)
    if not chosen and node.attributes.get("noop_with_empty_axes"):
        return x
    chosen = _axes(chosen or list(range(x.ndim)), x.ndim)
    result = calls.reduce_sum(program, x, chosen, mean=node.op == "ReduceMean")
    if node.attributes.get("keepdims", 1):
        return result
    kept = tuple(n for axis, n in enumerate(x.shape) if axis not in chosen)
    return calls.reshape(program, result, kept)


@_operator("Softmax")
def _softmax(program: ProgramBuilder, node: Node, x: Value) -> Value:
    # Before opset 13, it spans every axis from the given one on.
    modern = node.opset >= 13
    (axis,) = _axes([node.attributes.get("axis", -1 if modern else 1)], x.ndim)
    return calls.softmax(program, x, [axis] if modern else range(axis, x.ndim))


@_operator("LayerNormalization")
def _layer_norm(
    program: ProgramBuilder, node: Node, x: Value, scale: Value, bias: Value | None = None
) -> Value:
    apply = partial(calls.elementwise, program)
    axes = range(x.ndim)[node.attributes.get("axis", -1) :]
    centred = apply(Function.SUB, x, calls.reduce_sum(program, x, axes, mean=True))
    variance = calls.reduce_sum(program, apply(Function.MUL, centred, centred), axes, mean=True)
    variance = apply(Function.ADD, variance, _number(node.attributes.get("epsilon", 1e-5)))
    result = apply(
        Function.MUL, apply(Function.DIV, centred, apply(Function.SQRT, variance)), scale
    )
    return result if bias is None else apply(Function.ADD, result, bias)


@_operator("Gather")
def _gather(program: ProgramBuilder, node: Node, x: Value, indices: Value) -> Value:
    return calls.gather(program, x, indices, *_axes([node.attributes.get("axis", 0)], x.ndim))


@_operator("Cast")
def _cast(program: ProgramBuilder, node: Node, x: Tensor) -> Value:
    wanted = onnx.helper.tensor_dtype_to_np_dtype(node.attributes["to"])
    if wanted == x.dtype:
        return x
    if (x.dtype, wanted) != (I64, F32):
        raise ValueError(f"it can turn int64 into float32, not {x.dtype} into {wanted}")
    return calls.to_float(program, x)


@_operator("Concat")
def _concat(program: ProgramBuilder, node: Node, *parts: Value) -> Value:
    (axis,) = _axes([node.attributes["axis"]], parts[0].ndim)
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result, start = program.empty(tuple(shape), parts[0].dtype), 0
    for part in parts:
        end = start + part.shape[axis]
        calls.copy(program, calls.as_tensor(program, part), result.sliced(axis, slice(start, end)))
        start = end
    return result


def _reshaped(program: ProgramBuilder, x: Value, shape: tuple[int, ...]) -> Value:
    return calls.reshape(program, x, shape) if isinstance(x, Tensor) else x.reshape(shape)


@_operator("Reshape")
def _reshape(program: ProgramBuilder, node: Node, x: Value, shape: Value) -> Value:
    sizes = _known(node, "shape", shape)
    if not node.attributes.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    rest = math.prod(size for size in sizes if size != -1)
    return _reshaped(program, x, tuple(x.size // rest if size == -1 else size for size in sizes))


@_operator("Flatten")
def _flatten(program: ProgramBuilder, node: Node, x: Value) -> Value:
    axis = node.attributes.get("axis", 1)
    return _reshaped(program, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@_operator("Squeeze")
def _squeeze(program: ProgramBuilder, node: Node, x: Value, axes: Value | None = None) -> Value:
    ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    gone = _axes(_known(node, "axes", axes) or ones, x.ndim)
    return _reshaped(program, x, tuple(n for axis, n in enumerate(x.shape) if axis not in gone))


@_operator("Unsqueeze")
def _unsqueeze(program: ProgramBuilder, node: Node, x: Value, axes: Value | None = None) -> Value:
    added, shape = _known(node, "axes", axes), list(x.shape)
    for axis in _axes(added, x.ndim + len(added)):
        shape.insert(axis, 1)
    return _reshaped(program, x, tuple(shape))


@_operator("Identity")
def _identity(_program: ProgramBuilder, _node: Node, x: Value) -> Value:
    return x


@_operator("Transpose")
def _transpose(_: ProgramBuilder, node: Node, x: Tensor) -> Value:
    return x.transposed(node.attributes.get("perm") or range(x.ndim)[::-1])


@_operator("Expand")
def _expand(_: ProgramBuilder, node: Node, x: Tensor, shape: Value) -> Value:
    wanted = tuple(_known(node, "shape", shape))
    return x.broadcast(np.broadcast_shapes(x.shape, wanted))


@_operator("Slice")
def _slice(_: ProgramBuilder, node: Node, x: Tensor, *settings: Value | None) -> Value:
    given = zip(("starts", "ends", "axes", "steps"), (*settings, *[None] * 4), strict=False)
    starts, ends, axes, steps = (_known(node, name, value) for name, value in given)
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # ONNX clamps a start to the first element even when stepping backwards; Python does not.
        x = x.sliced(axis, slice(max(start, -x.shape[axis]), end, step))
    return x
