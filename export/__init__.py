"""Checkpoints to .onnx, .tflite and .npz files, and the proof that they compute the same."""
