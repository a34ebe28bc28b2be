"""Lowers an ONNX graph: every shape is known, so all that can be is computed here, once."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.helper import make_empty_tensor_value_info, make_graph

from benchkit.cache import file_digest, key_of
from benchkit.config.benches import Net
from benchkit.models import calls
from benchkit.models.calls import Value
from benchkit.models.nets.graph import Graph, ModelError, Node, read_graph
from benchkit.models.nets.inputs import make_inputs
from benchkit.models.nets.operators import OPERATORS
from benchkit.models.nets.reference import reference_outputs
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import F32, I64, Array, Tensor

_SHAPE_READERS = ("Shape", "Size")
# Their results depend on more than the inputs that they list.
_NEVER_CONSTANT = ("If", "Loop", "Scan", "Random", "Bernoulli", "Multinomial")


def lower_net(bench: Net, path: Path, program: ProgramBuilder) -> str:
    """Add the net to `program`, and return the id of its workload."""
    try:
        return _lower_net(bench, path, program)
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as fault:
        # A graph can be malformed in more ways than can be listed, and must fail only its bench.
        raise ModelError(
            f"not a sound ONNX model ({fault!r}). Check it with onnx.checker."
        ) from None


def _lower_net(bench: Net, path: Path, program: ProgramBuilder) -> str:
    graph = read_graph(path)
    _refuse_unsupported(graph)
    inputs = make_inputs(graph, bench)
    # Before lowering, as ONNX Runtime explains a malformed graph better.
    expected = reference_outputs(path, inputs)
    results = lower_graph(graph, inputs, program)
    for name, result, values in zip(graph.outputs, results, expected, strict=True):
        if values.size == 0 or not np.isfinite(values).all():
            raise ModelError(
                f"output {name!r} is empty or not finite for these inputs, so it cannot be "
                "checked. Give the bench `inputs` that suit the model."
            )
        typical = float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
        program.output(result, values, bench.tolerance, typical)
    given = {k: (v.shape, hashlib.sha256(v.tobytes()).hexdigest()) for k, v in inputs.items()}
    return key_of("net", file_digest(path), given)


def lower_graph(graph: Graph, inputs: Mapping[str, Array], program: ProgramBuilder) -> list[Tensor]:
    values: dict[str, Value] = {**graph.constants}
    values.update((name, program.input(array)) for name, array in inputs.items())
    for node in _fuse_biases(graph):
        operands = [values[name] if name else None for name in node.inputs]
        try:
            values.update(zip(node.outputs, _lower_node(program, node, operands), strict=False))
        except (ValueError, IndexError, NotImplementedError) as fault:
            raise ModelError(f"{node} is not supported: {fault}.") from None
    return [_as_output(program, name, values[name]) for name in graph.outputs]


def _lower_node(program: ProgramBuilder, node: Node, operands: list[Value | None]) -> list[Value]:
    if node.op in _SHAPE_READERS and operands[0] is not None:
        shape = operands[0].shape[node.attributes.get("start") : node.attributes.get("end")]
        return [np.array(shape if node.op == "Shape" else operands[0].size, I64)]
    if not any(isinstance(operand, Tensor) for operand in operands):
        return _fold(node, operands)
    if any(node.outputs[1:]):
        raise ValueError("only its first output can be computed")
    return [OPERATORS[node.op](program, node, *operands)]


def _fold(node: Node, operands: list[Value | None]) -> list[Value]:
    if node.op == "Constant" and "value" in node.attributes:
        return [numpy_helper.to_array(node.attributes["value"])]
    from onnx.reference import ReferenceEvaluator

    known = {name: value for name, value in zip(node.inputs, operands, strict=True) if name}
    # As a graph, because a bare node would be run by the rules of the newest opset.
    inputs, outputs = (list(map(make_empty_tensor_value_info, n)) for n in (known, node.outputs))
    alone = make_graph([node.proto], "fold", inputs, outputs)
    evaluator = ReferenceEvaluator(alone, opsets={"": node.opset})
    return [np.asarray(result) for result in evaluator.run(None, known)]


def _as_output(program: ProgramBuilder, name: str, value: Value) -> Tensor:
    if value.dtype != F32:
        raise ModelError(f"output {name!r} is {value.dtype}, and only float32 can be checked.")
    tensor = calls.as_tensor(program, value)
    # The runner spoils outputs between runs, which must not reach an input or a weight.
    is_computed = tensor.buffer.constant is None and not tensor.buffer.lasting
    return tensor if is_computed and tensor.is_dense else calls.copy(program, tensor)


def _computed_nodes(graph: Graph) -> Iterator[Node]:
    """Those that depend on the values of the inputs, and so have to run on the board."""
    computed = {each.name for each in graph.inputs}
    for node in graph.nodes:
        depends = node.op not in _SHAPE_READERS and not computed.isdisjoint(node.inputs)
        if depends or "." in node.op or node.op.startswith(_NEVER_CONSTANT):
            computed.update(node.outputs)
            yield node


def _refuse_unsupported(graph: Graph) -> None:
    if missing := sorted({node.op for node in _computed_nodes(graph)} - set(OPERATORS)):
        raise ModelError(
            f"uses operators that benchkit cannot run: {', '.join(missing)}. "
            "docs/manifests.md lists those that it can."
        )


def _fuse_biases(graph: Graph) -> Iterator[Node]:
    """Turn MatMul by a weight, then Add of a row, into one MatMul with a third input."""
    uses = Counter(name for node in graph.nodes for name in node.inputs) + Counter(graph.outputs)
    adds = {name: node for node in graph.nodes if node.op == "Add" for name in node.inputs}
    computed = {node.outputs for node in _computed_nodes(graph)}
    absorbed = set()
    for node in graph.nodes:
        if node.outputs in absorbed:
            continue
        product = node.outputs[0]
        is_fusable = node.op == "MatMul" and node.outputs in computed and uses[product] == 1
        if is_fusable and (add := adds.get(product)):
            (row,) = set(add.inputs) - {product}
            weight, bias = graph.constants.get(node.inputs[1]), graph.constants.get(row)
            if (
                weight is not None
                and bias is not None
                and bias.shape == weight.shape[1:][-1:] != ()
            ):
                absorbed.add(add.outputs)
                node = replace(node, inputs=(*node.inputs, row), outputs=add.outputs)
        yield node
