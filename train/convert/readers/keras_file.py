"""Keras files: .keras, .h5 and .weights.h5, told apart by content and not by name."""

import json
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats
from train.convert.gates import KERAS_2_SLOPE, KERAS_3_SLOPE
from train.convert.parts import (
    Embedding,
    ForeignModel,
    Linear,
    LSTMStack,
    Part,
    Refusal,
    Unverifiable,
    assemble,
    assumed_chain,
    in_running_order,
    numbers_in,
    reads_numbers,
    unsupported,
)
from train.convert.readers.hdf5 import read_hdf5
from train.convert.readers.keras_config import Description, describe, has_hard_gates
from train.convert.readers.keras_weights import KERAS_1, legacy_parts, legacy_root, modern_parts

_CLASSES = {Embedding: "Embedding", LSTMStack: "LSTM", Linear: "Dense"}


def read_keras(hdf5: bytes, config: str | bytes | None, version: str | None) -> ForeignModel:
    """Read an HDF5 file; a .keras archive keeps its `config` and Keras's `version` beside it."""
    contents = read_hdf5(hdf5)
    config = config or contents.groups[""].get("model_config", [None])[0]
    version = version or contents.groups[""].get("keras_version", [""])[0]
    if version.startswith("1."):
        raise Refusal(KERAS_1)
    description = describe(json.loads(config)) if config else None
    root = legacy_root(contents)
    if root is None:
        parts, ordered = modern_parts(contents, described=bool(description))
    else:
        parts, ordered = legacy_parts(contents, root, described=bool(description))

    if description is None:
        subclassed = bool(config) or not ordered
        chain = in_running_order(parts) if subclassed else parts
        source = _source(chain, assumed=assumed_chain(chain))
        if root is not None and numbers_in(version)[:2] < [2, 3]:
            # TensorFlow 1.15 and 2.0 both write "2.2.4-tf", and differ in this default.
            slopes = (KERAS_2_SLOPE,) * len(source.weights.layers)
            return replace(source, slopes=slopes, slopes_in_doubt=version in ("2.2.4-tf", ""))
        return source

    source = _source(parts, assumed=None)
    _check_agreement(parts, description)
    slope = KERAS_2_SLOPE if version.startswith("2.") else KERAS_3_SLOPE
    lstms = [options for kind, options in description.layers if kind == "LSTM"]
    suffix = ".weights.h5" if root is None else ".h5"
    return replace(
        source,
        run=partial(_run, description, source, slope, hdf5, suffix),
        window=description.window,
        masks_zero=bool(description.layers[0][1].get("mask_zero")),
        slopes=tuple(slope if has_hard_gates(options) else None for options in lstms),
    )


def _source(chain: Sequence[Part], assumed: str | None) -> ForeignModel:
    weights = assemble(chain)
    return ForeignModel(weights, "Keras", _cannot_run, assumed, reads_numbers=reads_numbers(chain))


def _check_agreement(parts: Sequence[Part], description: Description) -> None:
    kinds = [kind for kind, _ in description.layers]
    if len(kinds) != len(parts):
        raise ValueError(f"it describes {len(kinds)} layers with weights and holds {len(parts)}")
    for part, (kind, options) in zip(parts, description.layers, strict=True):
        if kind != _CLASSES[type(part)]:
            raise unsupported(options["name"], f"a {kind} out of its place")
        # Keras would allocate what the description asks for.
        match part:
            case Embedding(rows=rows):
                agrees = rows.shape == (options["input_dim"], options["output_dim"])
            case LSTMStack(layers=layers):
                has_bias = bool(layers[0].bias.any())
                agrees = part.output_width == options["units"] and has_bias <= options["use_bias"]
            case Linear(matrix=matrix, bias=bias):
                has_bias = bias is not None
                agrees = (len(matrix), has_bias) == (options["units"], options["use_bias"])
        if not agrees:
            raise ValueError(f"the weights of {options['name']!r} differ from its description")


def _cannot_run(tokens: Tokens) -> Floats:
    raise Unverifiable("the file does not say how its layers are joined")


def _run(
    description: Description,
    source: ForeignModel,
    slope: float,
    hdf5: bytes,
    suffix: str,
    tokens: Tokens,
) -> Floats:
    """Logits from Keras's own layers, filled by Keras's own loader.

    load_model would import whatever the description names, so the layers are built here.
    """
    import keras

    size = source.weights.vocabulary_size
    inputs: Any = tokens
    if source.reads_numbers:
        inputs = (tokens[..., None] / size).astype(np.float32)
    elif source.weights.embedding is None:
        inputs = (tokens[..., None] == np.arange(size)).astype(np.float32)
    # A GPU may multiply in reduced precision.
    with keras.device("cpu"), warnings.catch_warnings(action="ignore"):
        model = keras.Sequential([keras.Input(inputs.shape[1:])])
        for kind, options in description.layers:
            model.add(_layer(kind, options, slope))
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, f"model{suffix}")  # Keras picks its reader by the name
            copy.write_bytes(hdf5)
            try:
                model.load_weights(copy)
            except Exception:  # it lets errors of any type through
                raise Unverifiable(f"Keras {keras.__version__} cannot load this layout") from None
        return keras.ops.convert_to_numpy(model(inputs))[:, -1]


def _layer(kind: str, options: dict[str, Any], slope: float) -> Any:
    from keras import layers, ops

    if kind == "Embedding":
        return layers.Embedding(options["input_dim"], options["output_dim"])
    shape = {"units": options["units"], "use_bias": options["use_bias"]}
    if kind == "LSTM":
        if has_hard_gates(options) and slope == KERAS_2_SLOPE:  # Keras 3 redefined the name
            shape["recurrent_activation"] = lambda x: ops.clip(0.2 * x + 0.5, 0, 1)
        elif has_hard_gates(options):
            shape["recurrent_activation"] = "hard_sigmoid"
        # The default initializer takes seconds in a wide layer.
        return layers.LSTM(**shape, return_sequences=True, recurrent_initializer="zeros")
    dense = layers.Dense(**shape)
    return layers.TimeDistributed(dense) if options.get("time_distributed") else dense
