"""A net's expected outputs, from an engine that shares no code with benchkit."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from benchkit.errors import last_line
from benchkit.models.nets.files import ModelError, load_structure
from benchkit.models.nets.unsigned import make_unsigned
from benchkit.models.tensor import Array

_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_JITTER, _JITTERED_RUNS = 1e-3, 4


def reference_outputs(path: Path, inputs: Mapping[str, Array]) -> list[Array]:
    model = load_structure(path)
    changed = model if make_unsigned(model.graph) else None
    del model
    return _run(path, changed, inputs, 1)[0]


def rounding_noise(
    path: Path, inputs: Mapping[str, Array], expected: Sequence[Array]
) -> list[float]:
    """How far each output of a quantised net moves, as a root mean square, if it rounds otherwise.

    A value on the edge of two levels falls either way by its last bit, and later layers magnify
    that. So the net is run with a little noise before each quantiser.
    """
    model = load_structure(path)
    make_unsigned(model.graph)
    weights, make = {each.name for each in model.graph.initializer}, onnx.helper.make_node
    for seed, node in enumerate(list(model.graph.node)):
        if node.op_type in _QUANTISERS and node.input[0] not in weights:
            x, factor, moved = node.input[0], f"benchkit.factor.{seed}", f"benchkit.moved.{seed}"
            ends = {"low": 1 - _JITTER, "high": 1 + _JITTER, "seed": float(seed)}
            noise = make("RandomUniformLike", [x], [factor], None, None, None, None, **ends)
            model.graph.node.extend([noise, make("Mul", [x, factor], [moved])])
            node.input[0] = moved
    by_output = zip(*_run(path, model, inputs, _JITTERED_RUNS), strict=True)
    return [
        root_mean_square(np.array(runs, float) - exact)
        for runs, exact in zip(by_output, expected, strict=True)
    ]


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _run(
    path: Path, changed: onnx.ModelProto | None, inputs: Mapping[str, Array], times: int
) -> list[list[Array]]:
    # Its official builds report to Microsoft unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # The graph as written, on one thread, so that the same model gives the same bytes.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    if changed:
        folder = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder, str(path.parent))
    try:
        source = changed.SerializeToString() if changed else path
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        return [list(session.run(None, dict(inputs))) for _ in range(times)]
    except Exception as fault:  # its errors share no base class
        said = last_line(str(fault).replace(str(path), path.name))
        raise ModelError(
            f"ONNX Runtime, which gives the reference output, cannot run it ({said}). "
            "Check the model, and the bench's dims and inputs."
        ) from None
