"""A .tflite file: the flatbuffer, then the manifest once more as a zip entry."""

from export.formats.archive import append_archive
from export.formats.graph import build_step
from export.formats.tflite.floats import FloatBuilder
from export.formats.tflite.integers import IntegerBuilder
from export.recipes import Recipe
from runtime.model.manifest import Manifest
from runtime.model.packed import Packed


def serialize(packed: Packed, recipe: Recipe, manifest: Manifest) -> bytes:
    size, ranges = manifest.state_size, manifest.ranges
    builder = IntegerBuilder(recipe, size, ranges) if ranges else FloatBuilder(recipe, size)
    build_step(builder, packed)
    return append_archive(builder.file.finish(manifest.to_bytes()), {}, manifest)
