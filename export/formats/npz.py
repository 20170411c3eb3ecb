"""The native file: the packed arrays and the manifest, in an uncompressed zip archive."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np

from export.spec import ExportSpec
from runtime.model.manifest import Manifest
from runtime.model.model_file import MANIFEST_ENTRY
from runtime.model.packed import Packed


def serialize(packed: Packed, spec: ExportSpec, manifest: Manifest) -> bytes:
    entries = {}
    for name, array in packed.arrays().items():
        np.save(entry := io.BytesIO(), np.ascontiguousarray(array))
        entries[f"{name}.npy"] = entry.getvalue()
    return append_archive(b"", entries, manifest)


def append_archive(before: bytes, entries: Mapping[str, bytes], manifest: Manifest) -> bytes:
    """`before`, then zip entries that end in the manifest. A .tflite file ends in one too."""
    content = io.BytesIO()
    content.write(before)
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {**entries, MANIFEST_ENTRY: manifest.to_bytes()}.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so the bytes repeat
    return content.getvalue()
