"""How close a net's outputs have to be to the reference."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchkit.models.nets.graph import Graph, ModelError
from benchkit.models.nets.reference import reference_outputs, root_mean_square, rounding_noise
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import Array, Tensor

# For a quantised net, as shares of an output's root mean square. The least is about one level.
_LEAST_ERROR, _MOST_ERROR = 0.02, 0.5


def expect_outputs(
    program: ProgramBuilder,
    results: Sequence[Tensor],
    graph: Graph,
    path: Path,
    inputs: Mapping[str, Array],
    tolerance: float,
) -> None:
    expected = reference_outputs(path, inputs)
    for name, values in zip(graph.outputs, expected, strict=True):
        if values.size == 0 or not np.isfinite(values).all():
            raise ModelError(
                f"output {name!r} is empty or not finite for these inputs, so it cannot be "
                "checked. Give the bench `inputs` that suit the model."
            )
    noises = rounding_noise(path, inputs, expected) if _rounds(graph) else None
    for index, (result, values) in enumerate(zip(results, expected, strict=True)):
        typical = root_mean_square(values)
        if noises is None:
            program.output(result, values, tolerance, typical)
            continue
        # The error of a few values strays further from its usual size than that of many.
        likely = noises[index] / (typical or 1) * (1.5 + 6 / values.size**0.5)
        allowed = max(tolerance, _LEAST_ERROR, min(likely, _MOST_ERROR))
        program.output(result, values, allowed, typical, on_average=True)


def _rounds(graph: Graph) -> bool:
    return any(
        ("QLinear" in node.op or node.op.endswith(("QuantizeLinear", "QGemm")))
        and node.inputs[0] not in graph.constants
        for node in graph.nodes
    )
