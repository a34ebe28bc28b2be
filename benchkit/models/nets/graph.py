"""An ONNX file as plain records."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from benchkit.config.catalog import MAX_MODEL_BYTES
from benchkit.errors import BenchkitError
from benchkit.models.tensor import Array

_STANDARD = ("", "ai.onnx")


class ModelError(BenchkitError):
    """The model cannot be run. The message continues "FILE: "."""


@dataclass(frozen=True)
class Node:
    op: str
    opset: int
    inputs: tuple[str, ...]  # "" stands for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    proto: onnx.NodeProto

    def __str__(self) -> str:
        return f"{self.op} node {self.proto.name or self.outputs[0]!r}"


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    constants: Mapping[str, Array]
    inputs: tuple[onnx.ValueInfoProto, ...]
    outputs: tuple[str, ...]


def read_graph(path: Path) -> Graph:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ModelError("larger than 2 GiB, the limit for an ONNX file.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        if not model.graph.output:
            raise ValueError("it has no outputs")
        if any(each.data_location == each.EXTERNAL for each in model.graph.initializer):
            raise ModelError("keeps its weights in other files. Save it as one file.")
        return _graph(model)
    except (DecodeError, ValueError, TypeError, KeyError) as fault:
        raise ModelError(
            f"not a sound ONNX model ({fault}). Export or download it again; "
            "in a git clone, it may be a Git LFS pointer."
        ) from None


def _graph(model: onnx.ModelProto) -> Graph:
    opset = max(
        (each.version for each in model.opset_import if each.domain in _STANDARD), default=0
    )
    if opset < 7:
        raise ModelError(f"has opset {opset}, and the oldest supported is 7. Export it again.")
    if model.graph.sparse_initializer:
        raise ModelError("has sparse weights. Save it with dense ones.")
    if not all(
        each.type.HasField("tensor_type") for each in (*model.graph.input, *model.graph.output)
    ):
        raise ModelError("takes or gives a sequence or a map. Export it with tensors only.")
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes = tuple(
        Node(
            op=node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}",
            opset=opset,
            inputs=tuple(node.input),
            outputs=tuple(node.output),
            attributes={each.name: helper.get_attribute_value(each) for each in node.attribute},
            proto=node,
        )
        for node in model.graph.node
    )
    inputs = tuple(each for each in model.graph.input if each.name not in constants)
    return Graph(
        _in_order(nodes), constants, inputs, tuple(each.name for each in model.graph.output)
    )


def _in_order(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    """ONNX asks for this order, but ONNX Runtime takes any, so such files exist."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    needs = {
        i: [maker[name] for name in node.inputs if name in maker] for i, node in enumerate(nodes)
    }
    if all(earlier < index for index, before in needs.items() for earlier in before):
        return nodes
    return tuple(nodes[index] for index in TopologicalSorter(needs).static_order())
