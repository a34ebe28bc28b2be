import re

import numpy as np
import pytest
from onnx import TensorProto

from benchkit.config.benches import Net
from benchkit.config.catalog import load_catalog
from benchkit.config.project import Project
from benchkit.errors import InputError
from benchkit.models.nets.graph import ModelError, read_graph
from benchkit.models.nets.inputs import make_inputs
from benchkit.models.nets.lower import lower_graph, lower_net
from benchkit.models.nets.operators import OPERATORS
from benchkit.models.nets.reference import reference_outputs
from benchkit.models.program import ProgramBuilder
from benchkit.names import BenchName
from tests.support.cli import SOURCE
from tests.support.nets import node, save_encoder, save_model, weights
from tests.support.running import RIGS, rig

X = [2, 3, 5]


def net(path, **settings):
    return Net(BenchName("net", "test", "pass"), path, **settings)


def lowered(path, program=None, **settings):
    program = program or ProgramBuilder("x86_64", 64)
    return lower_net(net(path, **settings), path, program), program


def case(op, *operands, opset=17, **attributes):
    """A list is the shape of an input, an array is a constant, and None is left out."""
    names = ["" if each is None else f"in{i}" for i, each in enumerate(operands)]
    pairs = list(zip(names, operands, strict=True))
    inputs = {name: each for name, each in pairs if isinstance(each, list)}
    constants = {name: each for name, each in pairs if isinstance(each, np.ndarray)}
    return pytest.param([node(op, names, ["y"], **attributes)], inputs, constants, opset, id=op)


def ints(*values):
    return np.array(values, np.int64)


CASES = [
    *(case(op, X) for op in ("Relu", "Exp", "Erf", "Tanh", "Sigmoid", "Neg", "Identity")),
    *(case(op, X, [3, 1]) for op in ("Add", "Sub", "Mul", "Div")),
    case("Sub", weights(4, 1, 1, 5), X),
    case("Pow", X, np.array(2, "f4")),
    case("Pow", X, np.array([3], "f4")),
    case("Gelu", X, opset=20),
    case("Gelu", X, opset=20, approximate="tanh"),
    case("MatMul", X, weights(5, 19)),
    case("MatMul", weights(4, 3), X),
    case("MatMul", [4, 1, 3, 5], [2, 5, 7]),
    case("MatMul", X, weights(2, 5, 4)),
    case("MatMul", [5], [2, 5, 7]),
    case("MatMul", X, weights(5)),
    case("MatMul", [5], [5]),
    case("Gemm", [3, 5], weights(7, 5), weights(7), transB=1),
    case("Gemm", [5, 3], [5, 7], [3, 1], transA=1, alpha=0.5, beta=-2.0),
    case("Gemm", [3, 5], weights(5, 7), alpha=3.0),
    case("ReduceMean", X, axes=[0, -1]),
    case("ReduceMean", X, ints(1), opset=18, keepdims=0),
    case("ReduceSum", X, keepdims=0),
    case("ReduceSum", X, noop_with_empty_axes=1),
    case("Softmax", X, axis=1),
    case("Softmax", X, axis=1, opset=11),
    case("LayerNormalization", X, weights(5)),
    case("LayerNormalization", X, weights(3, 5), weights(3, 5, seed=1), axis=1, epsilon=0.1),
    case("Gather", X, ints(-1, 0, 0), axis=-2),
    case("Gather", X, np.array(1, np.int32)),
    case("Cast", X, to=TensorProto.FLOAT),
    case("Concat", X, weights(2, 1, 5), [2, 4, 5], axis=-2),
    case("Reshape", X, ints(0, -1)),
    case("Flatten", X, axis=-1),
    case("Squeeze", [1, 3, 1]),
    case("Squeeze", [1, 3, 1], axes=[-1], opset=11),
    case("Unsqueeze", X, ints(-1, 1)),
    case("Transpose", [2, 3, 4, 5, 2]),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Expand", [3, 1], ints(2, 1, 4)),
    case("Slice", X, ints(-1, 1), ints(-(2**63), 2**62), ints(2, 1), ints(-2, 1)),
    case("Slice", X, ints(1), ints(2), None, ints(1)),
    case("Slice", X, starts=[1], ends=[-1], axes=[2], opset=9),
    pytest.param(
        [node("Exp", ["x"], ["e"]), node("Sqrt", ["e"], ["y"])], {"x": X}, {}, 17, id="Sqrt"
    ),
]


@pytest.mark.parametrize(("nodes", "inputs", "constants", "opset"), CASES)
def test_an_operator_matches_onnx_runtime(tmp_path, nodes, inputs, constants, opset):
    path = save_model(tmp_path / "m.onnx", nodes, inputs, constants, opset=opset)
    rig("local").check(lowered(path, rig("local").builder(), tolerance=1e-5)[1])


def test_every_operator_has_a_case_and_is_in_the_manual():
    assert {each.id for each in CASES} == set(OPERATORS)
    manual = (SOURCE / "docs/manifests.md").read_text()
    assert set(OPERATORS) <= set(re.findall(r"\w+", manual))


@pytest.mark.parametrize("key", RIGS)
def test_a_transformer_layer_matches_onnx_runtime(tmp_path, key):
    path = save_encoder(tmp_path / "m.onnx")
    rig(key).check(lowered(path, rig(key).builder(), dims={"length": 11})[1])


@pytest.mark.parametrize(
    ("key", "length"), [("local", 128), ("local", 7), ("cortex-a7", 3), ("orangepi-rv2", 3)]
)
def test_minilm_is_within_1e_4_of_onnx_runtime_everywhere(users_models, key, length):
    path = users_models / load_catalog(Project(SOURCE))["all-minilm-l6-v2"].file.sha256
    if not path.exists():
        pytest.skip("needs the model (invoke fetch --id all-minilm-l6-v2)")
    graph, program = read_graph(path), rig(key).builder()
    inputs = make_inputs(graph, net(path, dims={"batch_size": 1, "sequence_length": length}))
    inputs["attention_mask"][0, -1] = 0
    (result,), (expected,) = lower_graph(graph, inputs, program), reference_outputs(path, inputs)
    # With a floor above every value, the tolerance is an absolute 1e-4.
    assert abs(expected).max() < 100
    program.output(result, expected, 1e-6, 100)
    rig(key).check(program)


def test_a_product_that_is_also_used_without_its_bias_is_kept(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "b"], ["y"])]
    constants = {"w": weights(5, 4), "b": weights(4)}
    path = save_model(tmp_path / "m.onnx", nodes, {"x": X}, constants, outputs=("y", "p"))
    rig("local").check(lowered(path, rig("local").builder())[1])


def test_any_operator_is_folded_when_its_inputs_are_constant(tmp_path):
    nodes = [node("Cos", ["w"], ["c"]), node("Add", ["x", "c"], ["y"])]
    path = save_model(tmp_path / "m.onnx", nodes, {"x": X}, {"w": weights(5)})
    rig("local").check(lowered(path, rig("local").builder())[1])


def test_unsupported_operators_are_listed_together(tmp_path):
    nodes = [node("Sin", ["x"], ["s"]), node("Relu", ["s"], ["r"]), node("Cos", ["r"], ["y"])]
    with pytest.raises(ModelError, match=r"cannot run: Cos, Sin\."):
        lowered(save_model(tmp_path / "m.onnx", nodes, {"x": X}))


def test_an_unsupported_form_names_its_node(tmp_path):
    nodes = [node("Pow", ["x", "e"], ["y"], name="odd")]
    path = save_model(tmp_path / "m.onnx", nodes, {"x": X}, {"e": np.array(7, "f4")})
    with pytest.raises(ModelError, match="Pow node 'odd' is not supported: its exponent"):
        lowered(path)


def test_a_reference_that_is_not_finite_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not finite"):
        lowered(save_model(tmp_path / "m.onnx", [node("Sqrt", ["x"], ["y"])], {"x": X}))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", None])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    path = save_encoder(tmp_path / "m.onnx")
    path.write_bytes(path.read_bytes()[:3000] if content is None else content)
    with pytest.raises(ModelError, match="not a sound ONNX model"):
        lowered(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, 'Add dims = { "length" = 1 }'),
        ({"dims": {"lenght": 4}}, "Did you mean 'length'?"),
        ({"dims": {"length": 4}, "inputs": {"masc": 1}}, "Did you mean 'mask'?"),
    ],
)
def test_dims_and_inputs_are_asked_for_by_name(tmp_path, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        lowered(save_encoder(tmp_path / "m.onnx"), **settings)


def test_the_workload_follows_model_and_inputs_but_not_the_tolerance(tmp_path):
    path, other = save_encoder(tmp_path / "a.onnx"), save_encoder(tmp_path / "b.onnx", heads=7)
    dims = {"length": 4}
    base = lowered(path, dims=dims)[0]
    assert lowered(path, dims=dims, tolerance=1e-3)[0] == base
    changed = [
        (other, {"dims": dims}),
        (path, {"dims": {"length": 5}}),
        (path, {"dims": dims, "inputs": {"mask": 0}}),
    ]
    assert base not in [lowered(model, **settings)[0] for model, settings in changed]


def test_nodes_may_come_in_any_order(tmp_path):
    path = save_model(
        tmp_path / "m.onnx", [node("Relu", ["t"], ["y"]), node("Neg", ["x"], ["t"])], {"x": X}
    )
    rig("local").check(lowered(path, rig("local").builder())[1])


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Gather", ["w", "x"], ["y"], axis=5)],
        [node("Gather", ["w"], ["y"])],
        [node("Neg", ["t"], ["y"]), node("Neg", ["y"], ["t"])],
    ],
)
def test_a_malformed_graph_fails_as_a_model_error(tmp_path, nodes):
    path = save_model(
        tmp_path / "m.onnx", nodes, {"x": ([2], TensorProto.INT64)}, {"w": weights(3)}
    )
    with pytest.raises(ModelError, match="not a sound ONNX model"):
        lowered(path)


def test_a_net_gives_the_same_output_on_several_threads(tmp_path):
    path = save_encoder(tmp_path / "m.onnx", heads=7, width=91)
    program = lowered(path, rig("local").builder(), dims={"length": 301})[1].finish()
    for threads in (2, 3):
        rig("local").check(program, threads=threads)
