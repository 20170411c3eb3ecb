"""The NumPy reference as an engine: it needs nothing else installed."""

from runtime.engines.base import Engine, Placement
from runtime.model import reference
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed
from runtime.model.weights import Floats, Weights


class NumpyEngine(Engine):
    def __init__(self, manifest: Manifest, weights: Weights) -> None:
        super().__init__(manifest, "NumPy reference")
        self._weights = weights.at_full_rank()

    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> reference.Step:
        return reference.step(self._weights, tokens, h, c)


def load(file: ModelFile, placement: Placement) -> Engine:
    placement.require_cpu("NumPy")
    return NumpyEngine(file.manifest, Packed.from_npz(file).unpack())
