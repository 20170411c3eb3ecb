"""A language model for sherpa-onnx's streaming recognizer."""
