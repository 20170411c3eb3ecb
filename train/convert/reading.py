"""From a foreign file to weights that are checked against the framework that wrote them."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from runtime.errors import InputError, ModelError
from runtime.files import PathLike, read_model_bytes
from train.convert import gates
from train.convert.parts import ForeignModel, Refusal
from train.convert.readers import other_formats
from train.convert.readers.plain_pickle import is_pickle

TOLERANCE = 1e-3  # as a share of the largest logit; a misplaced weight errs by far more

_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = b"PK\x03\x04"
_FOLDER_FLAG = 0x10
_MAX_UNPACKED_BYTES = 1 << 32


def read_model(path: PathLike) -> ForeignModel:
    try:
        with suppress(OSError):  # reading the file gives the cause
            other_formats.check_path(Path(path))
        return _read(Path(path).name, read_model_bytes(path, _MAX_UNPACKED_BYTES))
    except (Refusal, InputError) as error:
        raise ModelError(f"cannot convert {path}: {error}") from None
    except (ImportError, ModelError):
        raise
    except Exception as error:  # a file may hold any value where another belongs
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelError(f"{path} is damaged ({cause}). Restore it from a copy") from None


def difference_from_framework(source: ForeignModel) -> float:
    """The largest error in our logits after a few random texts. Raises Unverifiable."""
    weights = source.weights
    # Four steps use every gate. Over many more, large weights would amplify mere rounding.
    tokens = np.random.default_rng(0).integers(weights.vocabulary_size, size=(64, 4), dtype="i4")
    expected = source.run(tokens)
    h = c = np.zeros((len(tokens), sum(weights.widths)), np.float32)
    for column in tokens.T:
        logits, h, c = gates.step(weights, source.slopes, column, h, c)
    difference = float(abs(logits - expected).max())
    if not difference <= TOLERANCE * abs(expected).max():
        raise ModelError(
            f"the converted model's logits differ from {source.framework}'s by {difference:.2g}, "
            "so nothing was written. Save the model again, and report this if it persists"
        )
    return difference


def _read(name: str, data: bytes) -> ForeignModel:
    config = version = None
    if not data.startswith((_ZIP, _HDF5)):
        other_formats.check_content(name, data)
    if data.startswith(_ZIP):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise Refusal("it unpacks to more than 4 GB. Save the model without its optimizer")
        if damaged := archive.testzip():  # torch.load checks no CRC
            raise ValueError(f"{damaged} fails its checksum")
        if any(e.file_size and e.external_attr & _FOLDER_FLAG for e in archive.infolist()):
            raise ValueError("a file is marked as a folder")  # torch.load would leave it unread
        other_formats.check_names(archive.namelist())
        if "metadata.json" in archive.namelist():
            version = json.loads(archive.read("metadata.json")).get("keras_version")
        if "config.json" in archive.namelist():
            config, data = archive.read("config.json"), archive.read("model.weights.h5")
    if config or data.startswith(_HDF5):
        from train.convert.readers.keras_file import read_keras

        return read_keras(data, config, version)
    if data.startswith(_ZIP) or is_pickle(data):
        from train.convert.readers.torch_file import read_torch

        return read_torch(data)
    raise Refusal(
        "it is neither a Keras nor a PyTorch file. Give what model.save, model.save_weights or "
        "torch.save wrote"
    )
