"""ONNX Runtime, on the CPU or on another execution provider."""

from runtime.engines.base import Engine, Placement
from runtime.engines.onnx.cpu import OnnxEngine
from runtime.engines.onnx.devices import open_on_device
from runtime.engines.onnx.fused import FusedEngine
from runtime.model.model_file import ModelFile


def load(file: ModelFile, placement: Placement) -> Engine:
    if file.manifest.fused:
        return FusedEngine(file, placement)
    return (OnnxEngine if placement.device == "cpu" else open_on_device)(file, placement)
