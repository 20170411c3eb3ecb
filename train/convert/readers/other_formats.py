"""Names the formats that cannot be read, from any one of their files or from their folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from train.convert.parts import Refusal

_CHECKPOINT = (
    "a TensorFlow checkpoint, which holds variables but no model. Build the model with its own "
    "code, call load_weights, and then model.save('model.keras')"
)
_SAVED_MODEL = (
    "a TensorFlow SavedModel, which is a program. Load it with tf_keras.models.load_model, and "
    "then call model.save('model.h5')"
)
_JAVASCRIPT = (
    "a TensorFlow.js model. Give the Keras file that it was made from, or make one with "
    "tensorflowjs_converter --input_format tfjs_layers_model --output_format keras"
)

_BY_NAME = {
    r"saved_model\.pb(txt)?|keras_metadata\.pb|fingerprint\.pb": _SAVED_MODEL,
    r".*\.data-\d{5}-of-\d{5}|.*\.meta": _CHECKPOINT,
    r"group\d+-shard\d+of\d+(\.bin)?|.*\.weights\.bin": _JAVASCRIPT,
}
_BY_CONTENT = {
    rb"\Amodel_checkpoint_path:": _CHECKPOINT,
    rb"\x57\xfb\x80\x8b\x24\x75\x47\xdb\Z": _CHECKPOINT,  # the end of an index
    rb'"(modelTopology|weightsManifest)"': _JAVASCRIPT,
}
_END_BYTES = 4096


def check_names(names: Iterable[str], holder: str = "it holds") -> None:
    """Refuse if any of these files belongs to such a format."""
    leaves = [name.rpartition("/")[2] for name in names]
    for pattern, cause in _BY_NAME.items():
        if any(re.fullmatch(pattern, leaf) for leaf in leaves):
            raise Refusal(f"{holder} {cause}")


def check_content(name: str, data: bytes) -> None:
    check_names([name], "it is part of")
    for pattern, cause in _BY_CONTENT.items():
        if re.search(pattern, data[:_END_BYTES] + data[-_END_BYTES:]):
            raise Refusal(f"it is part of {cause}")


def check_path(path: Path) -> None:
    """For a folder, or for the prefix by which TensorFlow names a checkpoint's files."""
    if path.is_dir():
        check_names(child.name for child in path.iterdir())
    elif not path.exists() and path.with_name(f"{path.name}.index").exists():
        raise Refusal(f"it names {_CHECKPOINT}")
