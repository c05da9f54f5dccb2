"""The model file: one ONNX graph and its metadata."""
