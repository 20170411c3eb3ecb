"""The layers in a Keras weights file, in either of its two layouts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from train.convert.parts import (
    Embedding,
    Linear,
    LSTMStack,
    Part,
    Refusal,
    check_no_attention,
    lstm_layer,
    numbers_in,
    unsupported,
)
from train.convert.readers.hdf5 import Contents
from train.convert.readers.keras_config import PASS_THROUGH, SOFTMAX_CARRIERS

KERAS_1 = "Keras 1 wrote it. Load it in Keras 2, which reads that layout, and save it again"
_SAVE_WHOLE = "Load the weights into their model and save it whole, with model.save"

# The newer layout names each layer after its class: layers/lstm, layers/lstm_1, ...
_BY_CLASS = re.compile(r"(?:layers|_layer_checkpoint_dependencies)/([^/]+?)(?:_\d+)?(?:/|$)")
_NOT_WEIGHTS = re.compile(r"(^|/)(_?optimizer|_?metrics|_?compiled?_metrics|seed_generator)(/|$)")
_KNOWN_CLASSES = {
    name.lower()
    for name in ("Embedding", "LSTM", "Dense", "TimeDistributed", *PASS_THROUGH, *SOFTMAX_CARRIERS)
}


def legacy_root(contents: Contents) -> str | None:
    """The prefix of the layers' groups in the older layout; None in the newer one."""
    for group, prefix in (("model_weights", "model_weights/"), ("", "")):
        if "layer_names" in contents.groups.get(group, {}):
            return prefix
    return None


def legacy_parts(contents: Contents, root: str, described: bool) -> tuple[list[Part], bool]:
    """The older layout's layers, and whether their order is the one in which they run."""
    attributes = contents.groups[root.rstrip("/")]
    names = attributes["layer_names"]
    if contents.groups.get(f"{root}top_level_model_weights", {}).get("weight_names"):
        raise unsupported("top_level_model_weights", "a weight outside any layer")
    if not described:
        check_no_attention(names)
    parts = []
    ordered = True
    for name in names:
        owners = defaultdict(list)  # a wrapper holds the weights of several layers
        weight_names = contents.groups[root + name]["weight_names"]
        for weight in weight_names:
            owners[weight.rpartition("/")[0]].append(contents.arrays[f"{root}{name}/{weight}"])
        if any("backward" in owner for owner in owners):
            raise unsupported(name, "bidirectional")
        is_table = any("embeddings" in weight.rpartition("/")[2] for weight in weight_names)
        parts += [_part(name, arrays, is_table, numbered=False) for arrays in owners.values()]
        # A subclassed model puts its own name before those of its weights.
        ordered &= all(owner.startswith((name, "sequential")) for owner in owners)
        if not owners and not described:
            _check_weightless(name, is_last=name == names[-1])
    return parts, ordered


def modern_parts(contents: Contents, described: bool) -> tuple[list[Part], bool]:
    """The newer layout's layers, and whether their order is the one in which they run."""
    owners: dict[str, dict[int, NDArray[Any]]] = defaultdict(dict)
    for path, array in contents.arrays.items():
        owner, found, index = f"/{path}".rpartition("/vars/")
        if not found:
            raise Refusal(f"Keras did not write it: it holds {path!r}. Give a Keras model file")
        if not _NOT_WEIGHTS.search(owner):
            owners[owner.lstrip("/")][int(index)] = array
    if not described:
        check_no_attention(contents.groups)
        _check_classes(list(contents.groups))
    # Only a subclassed model stores layers under the names of its attributes.
    ordered = all(map(_BY_CLASS.match, owners))
    parts: list[Part] = []
    for owner in sorted(owners, key=numbers_in):
        if "backward_layer" in owner:
            raise unsupported(owner.partition("/backward_layer")[0], "bidirectional")
        arrays = [owners[owner][index] for index in range(len(owners[owner]))]
        is_table = not re.search("dense|time_distributed", owner)
        name = owner.removesuffix("/cell").removeprefix("_layer_checkpoint_dependencies/")
        parts.append(_part(name, arrays, is_table, numbered=not _BY_CLASS.match(owner)))
    return sorted(parts, key=lambda part: (Embedding, LSTMStack, Linear).index(type(part))), ordered


def _part(name: str, stored: Sequence[NDArray[Any]], is_table: bool, numbered: bool) -> Part:
    """Tell a layer by its shapes; `is_table` decides only for a lone matrix."""
    if any(array.dtype.kind != "f" for array in stored):
        raise Refusal(f"{name!r} holds weights that are not floats. Save the model as float32")
    arrays = [array.astype(np.float32) for array in stored]
    match [array.ndim for array in arrays]:
        case [2] if is_table:
            return Embedding(name, arrays[0])
        case [2] | [2, 1]:
            return Linear(name, arrays[0].T, arrays[1] if arrays[1:] else None)
        case [2, 2, 1] if arrays[2].size == 8 * len(arrays[1]):
            raise Refusal(
                f"{name!r} is a CuDNNLSTM. Load the weights into plain LSTM layers with "
                "recurrent_activation='sigmoid', and save that model"
            )
        case [2, 2, 1, 2, 2, 1, *_]:  # three arrays for each gate
            raise Refusal(KERAS_1)
        case [2, 2] | [2, 2, _]:
            return LSTMStack(
                name, (lstm_layer(name, arrays[0].T, arrays[1].T, arrays[2:]),), numbered
            )
    raise unsupported(name or "vars", "neither an embedding, an LSTM nor a dense layer")


def _check_classes(groups: Sequence[str]) -> None:
    layers = {found[0].rstrip("/"): found[1] for found in map(_BY_CLASS.match, groups) if found}
    for path, kind in layers.items():
        if kind.replace("_", "") not in _KNOWN_CLASSES:
            raise unsupported(path, f"a layer of the class {kind.replace('gru', 'GRU')}")
    if sum(kind in ("activation", "softmax") for kind in layers.values()) > 1:
        raise Refusal(f"it has several activation layers, and does not say which. {_SAVE_WHOLE}")


def _check_weightless(name: str, is_last: bool) -> None:
    harmless = "input|drop|noise" + ("|activation|softmax" if is_last else "")
    if not re.search(harmless, name, re.IGNORECASE):
        raise Refusal(f"it does not say what the layer {name!r} computes. {_SAVE_WHOLE}")
