"""A file in the making: it can be serialized, sealed and run without touching the disk."""

from dataclasses import dataclass, replace
from importlib import import_module

from export.quantize.blocks import BlockDense
from export.recipes import Recipe
from runtime import Generator
from runtime.engines import open_engine
from runtime.engines.base import Placement
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile, digest
from runtime.model.packed import Packed

# Modules with `serialize(packed, recipe, manifest) -> bytes`. Each loads its format's library.
_BUILDERS = {
    ".npz": dict.fromkeys(["step", "blocks"], "export.formats.npz"),
    ".tflite": dict.fromkeys(["step", "blocks"], "export.formats.tflite.file"),
    ".onnx": {
        "step": "export.formats.onnx.step",
        "blocks": "export.formats.onnx.blocks",
        "fused": "export.formats.onnx.fused",
    },
}


@dataclass(frozen=True)
class Draft:
    packed: Packed
    recipe: Recipe
    manifest: Manifest

    def sealed(self) -> bytes:
        """The digest is as long as its blank, so filling it in moves nothing."""
        suffix, in_blocks = self.recipe.suffix, isinstance(self.packed.output, BlockDense)
        form = "fused" if self.recipe.fused else "blocks" if in_blocks else "step"
        serialize = import_module(_BUILDERS[suffix][form]).serialize
        blank = serialize(self.packed, self.recipe, self.manifest)
        manifest = replace(self.manifest, digest=digest(blank, suffix))
        return bytes(serialize(self.packed, self.recipe, manifest))

    def load(self) -> Generator:
        file = ModelFile.parse(self.sealed(), self.recipe.suffix, "the exported file")
        return Generator.from_engine(open_engine(file, Placement()))
