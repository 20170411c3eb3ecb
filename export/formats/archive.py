"""Uncompressed zip entries that end in the manifest: all of an .npz, the tail of a .tflite."""

import io
import zipfile
from collections.abc import Mapping

from runtime.model.manifest import Manifest
from runtime.model.model_file import MANIFEST_ENTRY


def append_archive(before: bytes, entries: Mapping[str, bytes], manifest: Manifest) -> bytes:
    content = io.BytesIO()
    content.write(before)
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {**entries, MANIFEST_ENTRY: manifest.to_bytes()}.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so the bytes repeat
    return content.getvalue()
