"""A net's expected outputs, from an engine that shares no code with benchkit."""

import os
from collections.abc import Mapping
from pathlib import Path

from benchkit.errors import last_line
from benchkit.models.nets.graph import ModelError
from benchkit.models.tensor import Array


def reference_outputs(path: Path, inputs: Mapping[str, Array]) -> list[Array]:
    # Its official builds report to Microsoft unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # The graph as written, on one thread, so that the same model gives the same bytes.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return list(session.run(None, dict(inputs)))
    except Exception as fault:  # its errors share no base class
        said = last_line(str(fault).replace(str(path), path.name))
        raise ModelError(
            f"ONNX Runtime, which gives the reference output, cannot run it ({said}). "
            "Check the model, and the bench's dims and inputs."
        ) from None
