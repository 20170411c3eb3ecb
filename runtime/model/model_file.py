"""An exported file: finding its manifest, and proving it whole before an engine parses it."""

import hashlib
import io
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runtime.errors import ModelError
from runtime.files import PathLike, read_model_bytes
from runtime.limits import MAX_MODEL_BYTES
from runtime.model.manifest import BLANK_DIGEST, FORMAT, Manifest

MANIFEST_ENTRY = "charlstm.json"
_MARKER = f'{{"format":"{FORMAT}"'.encode()


def _split_at_marker(content: bytes) -> tuple[bytes, bytes]:
    begin = content.rindex(_MARKER)
    return content[:begin], content[begin:]


def _split_at_zip_entry(content: bytes) -> tuple[bytes, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("an entry is compressed")
        line = archive.read(MANIFEST_ENTRY)
        body = content[: archive.getinfo(MANIFEST_ENTRY).header_offset]
    return body.replace(line, b""), line  # a .tflite holds a second copy in its own metadata


_SPLITTERS = {
    ".onnx": _split_at_marker,
    ".tflite": _split_at_zip_entry,
    ".npz": _split_at_zip_entry,
}


def digest(content: bytes, suffix: str, stated: str = BLANK_DIGEST) -> str:
    """SHA-256 of what comes before the manifest, then of the manifest with its digest blank."""
    body, line = _SPLITTERS[suffix](content)
    running = hashlib.sha256(body)
    running.update(line.replace(stated.encode(), BLANK_DIGEST.encode(), 1))
    return running.hexdigest()


@dataclass(frozen=True)
class ModelFile:
    name: str
    suffix: str
    content: bytes
    manifest: Manifest

    @classmethod
    def read(cls, path: PathLike) -> Self:
        if not isinstance(path, str | os.PathLike):
            raise ModelError(f"expected the path of a model file, not {type(path).__name__}")
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in _SPLITTERS:
            raise ModelError(
                f"{path} does not end in {', '.join(_SPLITTERS)}, so no engine runs it. "
                "If it is a checkpoint, export it first: charlstm export CHECKPOINT -o FOLDER"
            )
        return cls.parse(read_model_bytes(path, MAX_MODEL_BYTES), suffix, str(path))

    @classmethod
    def parse(cls, content: bytes, suffix: str, name: str) -> Self:
        try:
            _, line = _SPLITTERS[suffix](content)
            manifest = Manifest.from_bytes(line, name)
        except ModelError:
            raise
        except Exception:  # zipfile and json raise many types on damaged input
            raise ModelError(
                f"{name} has no readable charlstm manifest: it is cut short, damaged, or not "
                f"a {suffix} file written by charlstm. Copy or export it again"
            ) from None
        if digest(content, suffix, manifest.digest) != manifest.digest:
            raise ModelError(
                f"{name} is damaged or was edited: it does not match its digest. "
                "Copy or export it again"
            )
        return cls(name, suffix, content, manifest)

    def unusable(self, cause: object) -> ModelError:
        """The error for a file whose digest holds but whose content cannot be run."""
        return ModelError(f"{self.name} cannot be run: {cause}. Export it again")
