"""The layers found in a foreign file, and how they join into one model.

Shapes: V characters, E embedding width, W a layer's width, X the width of its input.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats, Layer, Weights, reorder_gates
from train.convert.gates import Slopes
from train.convert.special_tokens import ForeignToken

SUPPORTED = "Only a chain of an optional embedding, LSTM layers and one output layer converts"

_GATE_COUNTS = {1: "a plain RNN", 3: "a GRU"}
_ATTENTION = re.compile(
    r"attention|attn|in_proj_weight|(^|[._/])att(en)?([._/\d]|$)", re.IGNORECASE
)


class Refusal(Exception):
    """Why a file cannot be converted, worded to follow "cannot convert FILE: "."""


@dataclass(frozen=True)
class ForeignModel:
    """A model read from a foreign file."""

    weights: Weights
    framework: str
    # Logits [B, V] after tokens [B, T], by the framework's own layers. Raises Unverifiable.
    run: Callable[[Tokens], Floats]
    assumed: str | None = None  # what the file does not say
    vocabularies: Sequence[tuple[ForeignToken, ...]] = ()  # the lists of characters in the file
    window: int | None = None  # the input length, where the model fixes one
    reads_numbers: bool = False  # the embedding is not the file's, but index / V
    masks_zero: bool = False  # token 0 leaves the state as it is
    slopes: Slopes = ()
    slopes_in_doubt: bool = False  # the gates may have the usual sigmoid after all


class Unverifiable(Exception):
    """Why the source framework cannot run this file."""


@dataclass(frozen=True)
class Embedding:
    name: str
    rows: Floats  # [V, E]


@dataclass(frozen=True)
class LSTMStack:
    """LSTM layers whose order among themselves is known."""

    name: str
    layers: tuple[Layer, ...]
    numbered_by_author: bool = True  # whether a number in the name tells the order

    @property
    def input_width(self) -> int:
        return self.layers[0].input.shape[1]

    @property
    def output_width(self) -> int:
        return self.layers[-1].width


@dataclass(frozen=True)
class Linear:
    name: str
    matrix: Floats  # [V, W]
    bias: Floats | None


Part = Embedding | LSTMStack | Linear


def unsupported(name: str, what: str) -> Refusal:
    return Refusal(f"{name!r} is {what}. {SUPPORTED}")


def check_no_attention(names: Iterable[str]) -> None:
    """Attention is made of ordinary layers, so only their names can tell it."""
    names = list(names)
    named = [name for name in names if _ATTENTION.search(name)]
    if 0 < len(named) < len(names):  # a word in every name is just the model's own
        raise Refusal(
            f"{named[0]!r} is attention, which reads all earlier steps and not one state. "
            f"{SUPPORTED}"
        )


def lstm_layer(name: str, input: Floats, recurrent: Floats, biases: Sequence[Floats]) -> Layer:
    """A layer from [4W, X], [4W, W] and any biases, in the gate order of Keras and PyTorch."""
    rows, width = recurrent.shape
    if rows != 4 * width or len(input) != rows or any(bias.shape != (rows,) for bias in biases):
        raise unsupported(name, _GATE_COUNTS.get(rows // max(width, 1), "not a standard LSTM"))
    bias = sum(biases, np.zeros(rows, np.float32))
    return Layer(*(reorder_gates(array, "ifgo") for array in (input, recurrent, bias)))


def in_running_order(parts: Sequence[Part]) -> list[Part]:
    """Order parts by their shapes, for files that list them as declared rather than as run."""
    table, stacks, dense = _by_role(parts)
    chain: list[Part] = [table] if table else []
    width = _input_width(table, stacks, len(dense.matrix))
    while stacks:
        following = _following(stacks, width)
        stacks = [stack for stack in stacks if stack is not following]
        chain.append(following)
        width = following.output_width
    return [*chain, dense]


def assemble(chain: Sequence[Part]) -> Weights:
    """The weights of parts that run in this order."""
    table, stacks, dense = _by_role(chain)
    if chain[-1] is not dense or (table and chain[0] is not table):
        raise Refusal(f"its layers run in the order {_names(chain)}. {SUPPORTED}")
    size = len(dense.matrix)
    if table and len(table.rows) != size:
        raise Refusal(
            f"it reads {len(table.rows)} tokens but predicts {size}. Only a model that predicts "
            "the next character of its own input converts"
        )
    width = _input_width(table, stacks, size)
    embedding = table.rows if table else numbered(size, size) if width == 1 else None
    for stack in stacks:
        if stack.input_width != width:
            raise _width_mismatch(stack.name, stack.input_width, width)
        width = stack.output_width
    if dense.matrix.shape[1] != width:
        raise _width_mismatch(dense.name, dense.matrix.shape[1], width)
    return Weights(
        embedding,
        tuple(layer for stack in stacks for layer in stack.layers),
        np.ascontiguousarray(dense.matrix),
        np.zeros(size, np.float32) if dense.bias is None else dense.bias,
    )


def reads_numbers(chain: Sequence[Part]) -> bool:
    """Whether the model's input is one number for each character."""
    return isinstance(chain[0], LSTMStack) and chain[0].input_width == 1


def numbered(size: int, divisor: int) -> Floats:
    """The embedding [V, 1] of a model that is fed index / divisor."""
    return (np.arange(size) / divisor).astype(np.float32)[:, None]


def _input_width(table: Embedding | None, stacks: Sequence[LSTMStack], size: int) -> int:
    if table:
        return table.rows.shape[1]
    return 1 if any(stack.input_width == 1 for stack in stacks) else size


def assumed_chain(chain: Sequence[Part]) -> str:
    return (
        f"The file does not describe the model's code. Assumed: {_names(chain)} run in this "
        "order, with standard activations and only dropout between them"
    )


def _by_role(parts: Sequence[Part]) -> tuple[Embedding | None, list[LSTMStack], Linear]:
    tables = [part for part in parts if isinstance(part, Embedding)]
    stacks = [part for part in parts if isinstance(part, LSTMStack)]
    denses = [part for part in parts if isinstance(part, Linear)]
    for kind, found in (("LSTM layer", stacks), ("output layer", denses)):
        if not found:
            raise Refusal(f"it holds no {kind}. {SUPPORTED}")
    for kind, several in (("embeddings", tables), ("dense layers", denses)):
        if len(several) > 1:
            raise Refusal(f"it holds {len(several)} {kind}: {_names(several)}. {SUPPORTED}")
    return tables[0] if tables else None, stacks, denses[0]


def _following(stacks: Sequence[LSTMStack], width: int) -> LSTMStack:
    fitting = [stack for stack in stacks if stack.input_width == width]
    if not fitting:
        raise _width_mismatch(stacks[0].name, stacks[0].input_width, width)
    if not any(stack.input_width != width == stack.output_width for stack in stacks):
        # Nothing leads back to this width, so the layers that keep it must run first.
        fitting = [stack for stack in fitting if stack.output_width == width] or fitting
    stems = {re.sub(r"[._]?\d+", "", stack.name) for stack in fitting}
    in_sequence = len(stems) == 1 and all(stack.numbered_by_author for stack in fitting)
    if len(fitting) > 1 and not in_sequence:
        raise Refusal(
            f"{_names(fitting)} fit together in more than one order, and the file does not say "
            "which runs first. In PyTorch, rename their keys to lstm1, lstm2 and so on; "
            "in Keras, put the layers in a Sequential model and save that"
        )
    return min(fitting, key=lambda stack: numbers_in(stack.name))


def numbers_in(name: str) -> list[int]:
    """A sort key under which lstm, lstm_2 and lstm_10 keep that order."""
    return [int(digits) for digits in re.findall(r"\d+", name)]


def _width_mismatch(name: str, input_width: int, given: int) -> Refusal:
    return Refusal(f"{name!r} reads {input_width} values, where {given} arrive. {SUPPORTED}")


def _names(parts: Sequence[Part]) -> str:
    return ", ".join(repr(part.name) for part in parts)
