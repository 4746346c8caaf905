"""A fitted model as one ONNX file. Nothing here knows Lightning."""
