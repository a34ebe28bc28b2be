"""Computes on the host whatever does not depend on the values of a net's inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx.helper import make_empty_tensor_value_info, make_graph

from benchkit.models.nets.graph import Graph, ModelError, Node
from benchkit.models.tensor import Array

SHAPE_READERS = ("Shape", "Size")
MAX_ELEMENTS = 2**29
# Their results depend on more than the inputs that they list.
_NEVER_CONSTANT = ("If", "Loop", "Scan", "Random", "Bernoulli", "Multinomial")
# A layer takes its weights as bytes, if they are left so.
_KEPT = "DequantizeLinear"


def can_fold(node: Node) -> bool:
    return not ("." in node.op or node.op.startswith(_NEVER_CONSTANT) or node.op == _KEPT)


def fold(node: Node, operands: Sequence[Array | None]) -> list[Array]:
    if node.op == "Constant" and "value" in node.attributes:
        return [node.attributes["value"]]
    if (size := _size(node, [each for each in operands if each is not None])) > MAX_ELEMENTS:
        raise ModelError(
            f"{node} makes {size:.3g} values, past the limit of 2^29. Check the model and its dims."
        )
    from onnx.reference import ReferenceEvaluator

    known = {name: value for name, value in zip(node.inputs, operands, strict=True) if name}
    # As a graph, because a bare node would be run by the rules of the newest opset.
    inputs, outputs = (
        list(map(make_empty_tensor_value_info, n)) for n in (known, node.proto.output)
    )
    alone = make_graph([node.proto], "fold", inputs, outputs)
    evaluator = ReferenceEvaluator(alone, opsets={"": node.opset})
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, known)]


def _size(node: Node, operands: list[Array]) -> float:
    """Of the result, for the operators by which a small file can ask for any amount of memory."""
    if node.op in ("ConstantOfShape", "Expand", "Tile"):
        size = math.prod(operands[-1].astype(float).ravel())
        return size * operands[0].size if node.op == "Tile" else size
    if node.op == "Range":
        start, end, step = (float(each.item()) for each in operands)
        return (end - start) / step
    if node.op in ("Add", "Sub", "Mul", "Div", "Where"):
        return math.prod(np.broadcast_shapes(*(each.shape for each in operands)))
    return 0


def fold_weights(graph: Graph) -> Graph:
    """Without the nodes that need no input, not even for its shape."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        if can_fold(node) and all(name in constants for name in node.reads()):
            operands = [constants.get(name) for name in node.inputs]
            constants.update(zip(node.outputs, fold(node, operands), strict=False))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants)


def computed_nodes(graph: Graph, computed: set[str]) -> Iterator[Node]:
    """Those that depend on the values of `computed`, and so have to run on the board."""
    for node in graph.nodes:
        depends = node.op not in SHAPE_READERS and not computed.isdisjoint(node.reads())
        if node.op == "If" and computed.isdisjoint(node.inputs):
            for branch in node.subgraphs:
                yield from computed_nodes(branch, computed)
            if not computed.isdisjoint(node.reads()):
                computed.update(node.outputs)
        elif depends or not (can_fold(node) or node.op.endswith(_KEPT)):
            computed.update(node.outputs)
            yield node
