"""Small ONNX models, made on the spot."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def save_model(path, nodes, inputs, constants=None, outputs=("y",), opset=17):
    """`inputs` maps a name to its shape, or to (shape, element type)."""
    declared = [
        helper.make_tensor_value_info(
            name, *(spec[::-1] if isinstance(spec, tuple) else (TensorProto.FLOAT, spec))
        )
        for name, spec in inputs.items()
    ]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declared, results, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.4, shape).astype(np.float32)


def save_encoder(path, heads=3, width=21):
    """One transformer layer with a symbolic length. No size is a multiple of any vector."""
    nodes = [
        node("Gather", ["table", "ids"], ["embedded"]),
        node("LayerNormalization", ["embedded", "gain", "shift"], ["x"]),
        node("Shape", ["x"], ["leading"], end=2),
        node("Concat", ["leading", "split"], ["by_head"], axis=0),
        node("Cast", ["mask"], ["on"], to=TensorProto.FLOAT),
    ]
    constants = {
        "table": weights(50, width),
        "gain": weights(width),
        "shift": weights(width, seed=1),
    }
    constants |= {"split": np.array([heads, -1]), "joined": np.array([0, 0, -1])}
    for seed, (name, order) in enumerate(
        {"q": (0, 2, 1, 3), "k": (0, 2, 3, 1), "v": (0, 2, 1, 3)}.items()
    ):
        constants |= {
            f"w{name}": weights(width, width, seed=seed),
            f"b{name}": weights(width, seed=seed + 2),
        }
        nodes += [
            node("MatMul", ["x", f"w{name}"], [f"{name}0"]),
            node("Add", [f"b{name}", f"{name}0"], [f"{name}1"]),
            node("Reshape", [f"{name}1", "by_head"], [f"{name}2"]),
            node("Transpose", [f"{name}2"], [name], perm=order),
        ]
    nodes += [
        node("MatMul", ["q", "k"], ["scores"]),
        node("Mul", ["scores", "on"], ["masked"]),
        node("Softmax", ["masked"], ["shares"]),
        node("MatMul", ["shares", "v"], ["mixed"]),
        node("Transpose", ["mixed"], ["back"], perm=(0, 2, 1, 3)),
        node("Reshape", ["back", "joined"], ["whole"]),
        node("Erf", ["whole"], ["bent"]),
        node("Add", ["bent", "x"], ["y"]),
    ]
    tokens = ([1, "length"], TensorProto.INT64)
    return save_model(path, nodes, {"ids": tokens, "mask": tokens}, constants)


def net_entry(model, *lines, name="encoder"):
    return "\n".join(
        ["[[bench]]", 'kind = "net"', f'name = "{name}"', f'model = "{model}"', *lines, ""]
    )
