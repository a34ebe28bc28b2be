"""ONNX nets: reading, reference outputs and lowering."""
