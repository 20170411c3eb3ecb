"""LiteRT, on the CPU, on an accelerator or on a delegate library."""

from runtime.engines.base import Engine, Placement
from runtime.engines.litert.cpu import LiteRTEngine
from runtime.errors import EngineError
from runtime.model.model_file import ModelFile


def load(file: ModelFile, placement: Placement) -> Engine:
    if placement.device == "cpu":
        return LiteRTEngine(file, placement)
    try:
        from runtime.engines.litert.devices import open_on_device
    except ImportError:  # older releases cannot tell where the graph runs
        raise EngineError(
            f"the device {placement.device!r} needs ai-edge-litert 2.5.1 or newer. "
            "Run: pip install --upgrade ai-edge-litert"
        ) from None
    return open_on_device(file, placement)
