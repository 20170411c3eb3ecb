"""Checks a Keras model's description, as plain JSON: nothing that it names is ever imported."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from train.convert.parts import SUPPORTED, Refusal, check_no_attention, unsupported

PASS_THROUGH = (  # these change nothing once training is over
    "ActivityRegularization",
    "AlphaDropout",
    "Dropout",
    "GaussianDropout",
    "GaussianNoise",
    "Identity",
    "InputLayer",
    "SpatialDropout1D",
)
SOFTMAX_CARRIERS = ("Activation", "Softmax")

# For each layer with weights, the options that we can represent at one value only.
_REQUIRED: dict[str, dict[str, Any]] = {
    "Embedding": {},
    "LSTM": {"activation": "tanh", "go_backwards": False},
    "Dense": {},
}


@dataclass(frozen=True)
class Description:
    layers: tuple[tuple[str, dict[str, Any]], ...]  # class and options of each layer with weights
    window: int | None


def describe(model: dict[str, Any]) -> Description | None:
    """The chain of layers; None for a subclassed model, whose code the file does not hold."""
    config = model.get("config", {})
    entries = config if isinstance(config, list) else config.get("layers")  # a list before 2.2.3
    if model["class_name"] not in ("Sequential", "Functional", "Model") or entries is None:
        return None
    check_no_attention(entry["class_name"] for entry in entries)
    layers = []
    softmax_seen = False
    for entry in entries:
        kind, options = _class_and_options(entry)
        if kind in PASS_THROUGH:
            continue
        name = entry["config"]["name"]
        if kind not in (*_REQUIRED, *SOFTMAX_CARRIERS):
            raise unsupported(name, f"a layer of the class {kind}")
        if softmax_seen:
            raise unsupported(name, "a layer after the softmax")
        if kind in _REQUIRED:
            _check_options(name, options, _REQUIRED[kind])
            layers.append((kind, options))
        if kind == "LSTM" and not has_hard_gates(options):
            _check_options(name, options, {"recurrent_activation": "sigmoid"})
        if kind in ("Dense", *SOFTMAX_CARRIERS):
            softmax_seen = _is_softmax(name, kind, options)
    if model["class_name"] != "Sequential":
        _check_wiring(entries, config["output_layers"])
    return Description(tuple(layers), _window(entries[0]["config"]))


def has_hard_gates(options: dict[str, Any]) -> bool:
    return bool(options["recurrent_activation"] == "hard_sigmoid")


def _class_and_options(entry: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    module = entry.get("module", "keras")
    if str(module).partition(".")[0] not in ("keras", "tf_keras"):
        return f"custom {entry['class_name']}", entry["config"]
    if entry["class_name"] == "TimeDistributed":
        kind, options = _class_and_options(entry["config"]["layer"])
        kind = "TimeDistributed LSTM" if kind == "LSTM" else kind
        return kind, options | {"time_distributed": True}
    return entry["class_name"], entry["config"]


def _check_options(name: str, options: dict[str, Any], required: dict[str, Any]) -> None:
    for option, value in required.items():
        if options[option] != value:
            found = options[option]
            if isinstance(found, dict):  # a function, stored with its module
                found = found["config"]
            raise Refusal(
                f"{name!r} has {option}={found!r}, which the exported step cannot represent. "
                f"Load the weights into a model with {option}={value!r}, train it on briefly, "
                "and save that"
            )


def _is_softmax(name: str, kind: str, options: dict[str, Any]) -> bool:
    if kind == "Softmax":
        _check_options(name, options, {"axis": -1})
        return True
    activation = options["activation"]
    if activation not in ("linear", "softmax", "log_softmax"):
        raise unsupported(name, f"a layer with the activation {activation!r}")
    return bool(activation != "linear")


def _check_wiring(entries: list[dict[str, Any]], outputs: Any) -> None:
    """Each layer must read the first output of the one before it, and nothing else."""
    for before, entry in pairwise(entries):
        if list(_tensors(entry["inbound_nodes"])) != [(before["name"], 0)]:
            raise Refusal(
                f"{entry['name']!r} does not read just the output of {before['name']!r}. "
                f"{SUPPORTED}"
            )
    if list(_tensors(outputs)) != [(entries[-1]["name"], 0)]:
        raise Refusal(f"its output is not just that of {entries[-1]['name']!r}. {SUPPORTED}")


def _tensors(node: Any) -> Iterator[tuple[str, int]]:
    """The layer and output number of each tensor named in a node, in any release's spelling."""
    match node:
        case [str(layer), int(), int(output), *rest]:
            yield layer, output
            yield from _tensors(rest)
        case {"initial_state": state} if state is not None:
            yield "initial_state", 0
        case list() | dict():
            for child in node.values() if isinstance(node, dict) else node:
                yield from _tensors(child)


def _window(first: dict[str, Any]) -> int | None:
    match first.get("batch_shape") or first.get("batch_input_shape"):
        case [_, int(length), *_] if length > 1:  # a length of 1 is a model rebuilt for stepping
            return length
    return None
