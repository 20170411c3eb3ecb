"""Keras files: .keras, .h5 and .weights.h5, told apart by content and not by name."""

import json
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runtime.alphabet import Tokens
from runtime.weights import Floats, Weights
from train.convert.hdf5 import read_hdf5
from train.convert.keras_config import Description, describe
from train.convert.keras_weights import legacy_parts, legacy_root, modern_parts
from train.convert.parts import (
    Dense,
    Part,
    Source,
    Stack,
    Table,
    Unverifiable,
    assemble,
    assumed_chain,
    in_running_order,
    unsupported,
)

_CLASSES = {Table: "Embedding", Stack: "LSTM", Dense: "Dense"}


def read_keras(hdf5: bytes, config: str | bytes | None = None) -> Source:
    """Read an HDF5 file; a .keras archive keeps its `config` beside that file."""
    contents = read_hdf5(hdf5)
    config = config or contents.groups[""].get("model_config", [None])[0]
    description = describe(json.loads(config)) if config else None
    root = legacy_root(contents)
    if root is None:
        parts, ordered = modern_parts(contents, described=bool(description))
    else:
        parts, ordered = legacy_parts(contents, root, described=bool(description))

    if description is None:
        subclassed = bool(config) or not ordered
        chain = in_running_order(parts) if subclassed else parts
        return Source(assemble(chain), "Keras", _cannot_run, assumed_chain(chain))

    weights = assemble(parts)
    _check_agreement(parts, description)
    suffix = ".weights.h5" if root is None else ".h5"
    run = partial(_run, description, weights, hdf5, suffix)
    return Source(weights, "Keras", run, window=description.window)


def _check_agreement(parts: Sequence[Part], description: Description) -> None:
    kinds = [kind for kind, _ in description.layers]
    if len(kinds) != len(parts):
        raise ValueError(f"it describes {len(kinds)} layers with weights and holds {len(parts)}")
    for part, (kind, options) in zip(parts, description.layers, strict=True):
        if kind != _CLASSES[type(part)]:
            raise unsupported(options["name"], f"a {kind} out of its place")
        # Keras would allocate what the description asks for.
        match part:
            case Table(rows=rows):
                agrees = rows.shape == (options["input_dim"], options["output_dim"])
            case Stack(layers=layers):
                has_bias = bool(layers[0].bias.any())
                agrees = part.writes == options["units"] and has_bias <= options["use_bias"]
            case Dense(matrix=matrix, bias=bias):
                has_bias = bias is not None
                agrees = (len(matrix), has_bias) == (options["units"], options["use_bias"])
        if not agrees:
            raise ValueError(f"the weights of {options['name']!r} differ from its description")


def _cannot_run(tokens: Tokens) -> Floats:
    raise Unverifiable("the file does not say how its layers are joined")


def _run(
    description: Description, weights: Weights, hdf5: bytes, suffix: str, tokens: Tokens
) -> Floats:
    """Logits from Keras's own layers, filled by Keras's own loader.

    load_model would import whatever the description names, so the layers are built here.
    """
    import keras

    one_hot = (tokens[..., None] == np.arange(weights.vocabulary_size)).astype(np.float32)
    inputs = one_hot if weights.embedding is None else tokens
    # A GPU may multiply in reduced precision.
    with keras.device("cpu"), warnings.catch_warnings(action="ignore"):
        model = keras.Sequential([keras.Input(inputs.shape[1:])])
        for kind, options in description.layers:
            model.add(_layer(kind, options))
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, f"model{suffix}")  # Keras picks its reader by the name
            copy.write_bytes(hdf5)
            try:
                model.load_weights(copy)
            except Exception:  # it lets errors of any type through
                raise Unverifiable(f"Keras {keras.__version__} cannot load this layout") from None
        return keras.ops.convert_to_numpy(model(inputs))[:, -1]


def _layer(kind: str, options: dict[str, Any]) -> Any:
    from keras import layers

    if kind == "Embedding":
        return layers.Embedding(options["input_dim"], options["output_dim"])
    shape = {"units": options["units"], "use_bias": options["use_bias"]}
    if kind == "LSTM":
        # The default initializer takes seconds in a wide layer.
        return layers.LSTM(**shape, return_sequences=True, recurrent_initializer="zeros")
    dense = layers.Dense(**shape)
    return layers.TimeDistributed(dense) if options.get("time_distributed") else dense
