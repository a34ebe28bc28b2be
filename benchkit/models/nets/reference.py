"""A net's expected outputs, from an engine that shares no code with benchkit."""

import os
from collections.abc import Mapping
from pathlib import Path

from benchkit.errors import last_line
from benchkit.models.nets.files import ModelError, load_structure
from benchkit.models.nets.unsigned import make_unsigned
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
    model, source = load_structure(path), str(path)
    folder = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder, str(path.parent))
    changed = model.SerializeToString() if make_unsigned(model.graph) else None
    del model
    try:
        session = onnxruntime.InferenceSession(changed or source, options, providers=["CPUExecutionProvider"])
        return list(session.run(None, dict(inputs)))
    except Exception as fault:  # its errors share no base class
        said = last_line(str(fault).replace(str(path), path.name))
        raise ModelError(
            f"ONNX Runtime, which gives the reference output, cannot run it ({said}). "
            "Check the model, and the bench's dims and inputs."
        ) from None
