"""From a foreign file to weights that are checked against the framework that wrote them."""

import io
import zipfile

import numpy as np

from runtime import reference
from runtime.errors import InputError, ModelError
from runtime.files import PathLike, read_model_bytes
from train.convert.parts import Refusal, Source

TOLERANCE = 1e-3  # as a share of the largest logit; a misplaced weight errs by far more

_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = b"PK"
_PICKLE = b"\x80"
_MAX_UNPACKED_BYTES = 1 << 32


def read_model(path: PathLike) -> Source:
    data = read_model_bytes(path, _MAX_UNPACKED_BYTES)
    try:
        return _read(data)
    except (Refusal, InputError) as error:
        raise ModelError(f"cannot convert {path}: {error}") from None
    except ImportError:
        raise
    except Exception as error:  # a file may hold any value where another belongs
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelError(f"{path} is damaged ({cause}). Restore it from a copy") from None


def difference_from_framework(source: Source) -> float:
    """The largest error in our logits after a few random texts. Raises Unverifiable."""
    weights = source.weights
    # Four steps use every gate. Over many more, large weights would amplify mere rounding.
    tokens = np.random.default_rng(0).integers(weights.vocabulary_size, size=(64, 4), dtype="i4")
    expected = source.run(tokens)
    h = c = np.zeros((len(tokens), sum(weights.widths)), np.float32)
    for column in tokens.T:
        logits, h, c = reference.step(weights, column, h, c)
    difference = float(abs(logits - expected).max())
    if not difference <= TOLERANCE * abs(expected).max():
        raise ModelError(
            f"the converted model's logits differ from {source.framework}'s by {difference:.2g}, "
            "so nothing was written. Save the model again, and report this if it persists"
        )
    return difference


def _read(data: bytes) -> Source:
    config = None
    if data.startswith(_ZIP):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise Refusal("it unpacks to more than 4 GB. Save the model without its optimizer")
        if damaged := archive.testzip():  # torch.load checks no CRC
            raise ValueError(f"{damaged} fails its checksum")
        if "config.json" in archive.namelist():
            config, data = archive.read("config.json"), archive.read("model.weights.h5")
    if config or data.startswith(_HDF5):
        from train.convert.keras_file import read_keras

        return read_keras(data, config)
    if data.startswith((_ZIP, _PICKLE)):
        from train.convert.torch_file import read_torch

        return read_torch(data)
    raise Refusal(
        "it is neither a Keras nor a PyTorch file. Give what model.save, model.save_weights or "
        "torch.save wrote"
    )
