import math

import numpy as np
import pytest

from benchkit.kernels.codes import Function
from benchkit.models import calls
from tests.support.fences import FencedBuilder
from tests.support.running import RIGS, rig

pytestmark = pytest.mark.parametrize("key", RIGS)

BINARY = {Function.ADD: np.add, Function.SUB: np.subtract, Function.MUL: np.multiply}
BINARY[Function.DIV] = np.divide
UNARY = {
    Function.SQRT: np.sqrt,
    Function.RELU: lambda x: np.maximum(x, 0),
    Function.EXP: np.exp,
    Function.ERF: np.vectorize(math.erf),
    Function.TANH: np.tanh,
    Function.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
}


def random_view(program, rng, shape):
    """The same values as a tensor with shuffled, stepped or reversed axes, and as an array."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 2, -1], len(shape)).tolist()
    values = rng.uniform(0.5, 2, [shape[axis] * abs(steps[axis]) for axis in order]).astype("f4")
    back = np.argsort(order).tolist()
    tensor, values = program.constant(values).transposed(back), values.transpose(back)
    for axis, step in enumerate(steps):
        tensor = tensor.sliced(axis, slice(None, None, step))
    return tensor, values[tuple(slice(None, None, step) for step in steps)]


def random_shape(rng, least_rank=0):
    shape = rng.integers(1, 4, rng.integers(least_rank, 6)).tolist()
    if shape:
        shape[rng.choice([0, -1, -1])] = int(rng.choice([1, 3, 8, 17, 35]))
    return tuple(shape)


def test_functions_are_accurate_from_tiny_to_saturating_arguments(key):
    sizes = np.geomspace(1e-12, 80, 1500)
    program = rig(key).builder(FencedBuilder)
    for function, exact in UNARY.items():
        x = np.concatenate([sizes, [0], [] if function == Function.SQRT else -sizes]).astype("f4")
        result = calls.elementwise(program, function, x)
        program.output(result, exact(x.astype("f8")), 2e-6, 1e-30)
    huge = np.array([-3e38, -200, 200, 3e38], "f4")
    for function, limits in (
        (Function.ERF, (-1, 1)),
        (Function.TANH, (-1, 1)),
        (Function.SIGMOID, (0, 1)),
    ):
        program.output(calls.elementwise(program, function, huge), np.repeat(limits, 2), 1e-7, 1)
    rig(key).check(program)


def test_arithmetic_broadcasts_over_any_strides(key):
    rng, program = np.random.default_rng(3), rig(key).builder(FencedBuilder)
    for function, exact in list(BINARY.items()) * 15:
        shape = random_shape(rng)
        shapes = [[n if rng.random() < 0.7 else 1 for n in shape[rng.integers(2) :]] for _ in "xy"]
        (x, left), (y, right) = (random_view(program, rng, each) for each in shapes)
        program.output(calls.elementwise(program, function, x, y), exact(left, right), 2e-7, 1e-3)
    rig(key).check(program)


def test_reductions_and_softmax_work_along_any_axes(key):
    rng, program = np.random.default_rng(4), rig(key).builder(FencedBuilder)
    for _ in range(30):
        x, values = random_view(program, rng, random_shape(rng, 1))
        axes = tuple(sorted(set(rng.integers(0, x.ndim, 2).tolist())))
        mean = calls.reduce_sum(program, x, axes, mean=True)
        program.output(mean, values.mean(axes, "f8", keepdims=True), 1e-5, 0)
        shares = np.exp(values) / np.exp(values).sum(axes, keepdims=True)
        program.output(calls.copy(program, calls.softmax(program, x, axes)), shares, 1e-5, 0)
    extreme = np.array([1e4, -3e38, 1e4, -np.inf, 0], "f4")
    program.output(calls.softmax(program, extreme, [0]), np.array([0.5, 0, 0.5, 0, 0]), 1e-6, 1e-9)
    rig(key).check(program)


def test_gather_takes_negative_indices_and_wide_integers(key):
    rng, program = np.random.default_rng(5), rig(key).builder(FencedBuilder)
    for _ in range(20):
        shape = random_shape(rng, 1)
        table, axis = rng.integers(-(2**40), 2**40, shape), int(rng.integers(len(shape)))
        indices = rng.integers(-shape[axis], shape[axis], (2, 3))
        taken = calls.gather(program, table, program.input(indices), axis)
        program.output(calls.to_float(program, taken), table.take(indices, axis), 0, 0)
    rig(key).check(program)
