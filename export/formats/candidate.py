"""A candidate for export: a model file in memory, which can be run before it is written."""

from dataclasses import dataclass, replace
from importlib import import_module

from export.quantize.blocks import BlockDense
from export.spec import ExportSpec
from runtime import Generator
from runtime.engines import open_engine
from runtime.engines.base import Placement
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile, digest
from runtime.model.packed import Packed

# By suffix, and "fused" or the type of activations: a module with `serialize(packed, spec,
# manifest) -> bytes`. They are imported on demand, since each loads its format's library.
_BUILDERS = {
    (".npz", "float"): "export.formats.npz",
    (".onnx", "float"): "export.formats.onnx.step",
    (".onnx", "fused"): "export.formats.onnx.fused",
    (".tflite", "float"): "export.formats.tflite.floats",
    (".tflite", "int8"): "export.formats.tflite.integers",
    (".tflite", "int16"): "export.formats.tflite.integers",
}


@dataclass(frozen=True)
class Candidate:
    packed: Packed
    spec: ExportSpec
    manifest: Manifest

    @property
    def has_block_scales(self) -> bool:
        return isinstance(self.packed.outputs[0], BlockDense)

    def to_bytes(self) -> bytes:
        """The digest is of the file with a placeholder of the same length in its place."""
        suffix = self.spec.suffix
        form = "fused" if self.spec.fused else self.spec.activations
        serialize = import_module(_BUILDERS[suffix, form]).serialize
        blank = serialize(self.packed, self.spec, self.manifest)
        manifest = replace(self.manifest, digest=digest(blank, suffix))
        return bytes(serialize(self.packed, self.spec, manifest))

    def load(self) -> Generator:
        file = ModelFile.parse(self.to_bytes(), self.spec.suffix, "the exported file")
        return Generator.from_engine(open_engine(file, Placement()))
