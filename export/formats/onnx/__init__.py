"""The forms of an .onnx file."""
