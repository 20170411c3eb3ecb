"""The native file: the packed arrays as they are."""

import io

import numpy as np

from export.formats.archive import append_archive
from export.recipes import Recipe
from runtime.model.manifest import Manifest
from runtime.model.packed import Packed


def serialize(packed: Packed, recipe: Recipe, manifest: Manifest) -> bytes:
    entries = {}
    for name, array in packed.arrays().items():
        np.save(entry := io.BytesIO(), np.ascontiguousarray(array))
        entries[f"{name}.npy"] = entry.getvalue()
    return append_archive(b"", entries, manifest)
