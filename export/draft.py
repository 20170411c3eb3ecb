"""A file in the making: it can be serialized, sealed and run without touching the disk."""

from dataclasses import dataclass, replace
from importlib import import_module

from export.blocks import BlockDense
from export.recipes import Recipe
from runtime import Generator
from runtime.engines import open_engine
from runtime.engines.base import Placement
from runtime.manifest import Manifest
from runtime.model_file import ModelFile, digest
from runtime.packed import Packed


@dataclass(frozen=True)
class Draft:
    packed: Packed
    recipe: Recipe
    manifest: Manifest

    def sealed(self) -> bytes:
        """The digest is as long as its blank, so filling it in moves nothing."""
        suffix = self.recipe.suffix
        form = "_fused" if self.recipe.fused else ""
        if suffix == ".onnx" and isinstance(self.packed.output, BlockDense):
            form = "_blocks"
        serialize = import_module(f"export.builders{suffix}{form}").serialize
        blank = serialize(self.packed, self.recipe, self.manifest)
        manifest = replace(self.manifest, digest=digest(blank, suffix))
        return bytes(serialize(self.packed, self.recipe, manifest))

    def load(self) -> Generator:
        file = ModelFile.parse(self.sealed(), self.recipe.suffix, "the exported file")
        return Generator.from_engine(open_engine(file, Placement()))
