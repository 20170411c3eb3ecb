"""A .tflite file: the flatbuffer, then the manifest once more as a zip entry."""

from export.builders.archive import append_archive
from export.builders.tflite_float import FloatBuilder
from export.builders.tflite_integer import IntegerBuilder
from export.graph import build_step
from export.recipes import Recipe
from runtime.manifest import Manifest
from runtime.packed import Packed


def serialize(packed: Packed, recipe: Recipe, manifest: Manifest) -> bytes:
    size, ranges = manifest.state_size, manifest.ranges
    builder = IntegerBuilder(recipe, size, ranges) if ranges else FloatBuilder(recipe, size)
    build_step(builder, packed)
    return append_archive(builder.file.finish(manifest.to_bytes()), {}, manifest)
