"""The step graph inside the interface of sherpa-onnx's streaming language model.

The recognizer feeds one of its tokens and asks for the score of every token after it. A token may
be several characters, so one loop feeds those, and another walks the tree of all tokens' prefixes,
a level a batch.

Shapes: T the recognizer's tokens, V characters, S the sum of the layer widths.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper

from export.formats.graph import build_step
from export.formats.onnx.step import IR_VERSION, OPSET, OnnxBuilder
from export.targets.sherpa.tokens import BLANK
from runtime.model.alphabet import LINE_BREAK, Alphabet
from runtime.model.manifest import FORMAT
from runtime.model.packed import Packed
from runtime.model.weights import Floats

INPUTS, OUTPUTS = ("x", "h", "c"), ("log_probs", "h_next", "c_next")

_port = helper.make_tensor_value_info


class _LoopBuilder(OnnxBuilder):
    """Builds the step as often as asked, over one copy of its weights."""

    def __init__(self, packed: Packed) -> None:
        super().__init__()
        self._packed, self._numbers = packed, count()
        self._names: dict[object, str] = {}

    def constant(self, values: ArrayLike, dtype: type | None = None) -> str:
        array = np.asarray(values, dtype)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._names:
            self._names[key] = super().constant(array)
        return self._names[key]

    def node(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        results = [f"{op}{next(self._numbers)}" for _ in range(count)]  # unique across loops
        self.nodes.append(helper.make_node(op, inputs, results, **attributes))
        return results

    def inputs(self) -> tuple[str, str, str]:
        return self._step_inputs

    def outputs(self, logits: str, h: str, c: str) -> None:
        self._step_outputs = [logits, h, c]

    def step(self, tokens: str, h: str, c: str) -> list[str]:
        self._step_inputs = tokens, h, c
        build_step(self, self._packed)
        return self._step_outputs

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.integers(shape))

    def loop(self, turns: str, matrices: list[str], body: Callable[..., list[str]]) -> list[str]:
        """Replace the matrices by `body(turn, *matrices)`, `turns` times."""
        turn, go, *before = (f"loop{next(self._numbers)}" for _ in range(2 + len(matrices)))
        outer, self.nodes = self.nodes, []
        after, go_on = body(turn, *before), self.op("Identity", go)
        inputs = [_port(turn, TensorProto.INT64, []), _port(go, TensorProto.BOOL, [])]
        outputs = [_port(go_on, TensorProto.BOOL, [])]
        for ports, names in [(inputs, before), (outputs, after)]:
            ports += [_port(name, TensorProto.FLOAT, [None, None]) for name in names]
        graph = helper.make_graph(self.nodes, body.__name__, inputs, outputs)
        self.nodes = outer
        return self.node("Loop", [turns, "", *matrices], len(matrices), body=graph)


def _feed(b: _LoopBuilder, x: str, pieces: list[str], alphabet: Alphabet) -> list[str]:
    """Logits, h and c after the token x. On a zero state, it is an utterance's first."""
    h, c = (b.reshape(state, 1, -1) for state in INPUTS[1:])
    texts = pieces + [LINE_BREAK + piece.removeprefix(" ") for piece in pieces]
    largest = b.op("ReduceMax", b.op("Abs", h), keepdims=0)
    is_first = b.op("Equal", largest, b.constant(0, np.float32))
    row = b.op("Add", x, b.op("Where", is_first, b.integers(len(pieces)), b.integers(0)))
    lengths = np.array(list(map(len, texts)))
    begin = b.op("Gather", b.integers(lengths.cumsum() - lengths), row)
    characters = b.constant(alphabet.encode("".join(texts))[:, None])

    def feed_character(turn: str, _: str, h: str, c: str) -> list[str]:
        return b.step(b.op("Gather", characters, b.op("Add", begin, turn)), h, c)

    no_logits = b.constant(np.zeros((1, len(alphabet)), np.float32))
    return b.loop(b.op("Gather", b.integers(lengths), row), [no_logits, h, c], feed_character)


def _score(b: _LoopBuilder, state: list[str], pieces: list[str], alphabet: Alphabet) -> str:
    """Each piece's log-probability [T]: the sum over its characters, each after those before."""
    longest = max(map(len, pieces))
    levels = [sorted({p[:depth] for p in pieces if len(p) > depth}) for depth in range(longest)]
    row_of = {prefix: row for row, prefix in enumerate(p for level in levels for p in level)}
    in_level = {prefix: row for level in levels for row, prefix in enumerate(level)}
    prefixes = list(row_of)[1:]
    edges = np.cumsum([0, *map(len, levels[1:])])[:, None]

    def feed_level(turn: str, logits: str, h: str, c: str) -> list[str]:
        bounds = [b.op("Gather", b.integers(ends), turn) for ends in (edges[:-1], edges[1:])]
        parents = b.op("Slice", b.integers([in_level[p[:-1]] for p in prefixes]), *bounds)
        last = b.op("Slice", b.constant(alphabet.encode("".join(p[-1] for p in prefixes))), *bounds)
        more, h, c = b.step(last, b.op("Gather", h, parents), b.op("Gather", c, parents))
        return [b.op("Concat", logits, more, axis=0), h, c]

    logits, *_ = b.loop(b.integers(longest - 1), state, feed_level) if prefixes else state
    places = np.zeros((len(pieces), longest), np.int64)
    for token, piece in enumerate(pieces):
        rows = np.array([row_of[piece[:depth]] for depth in range(len(piece))])
        places[token, : len(piece)] = rows * len(alphabet) + alphabet.encode(piece)
    counts = np.arange(longest) < np.array(list(map(len, pieces)))[:, None]
    flat = b.reshape(b.op("LogSoftmax", logits), -1)
    terms = b.op("Mul", b.op("Gather", flat, b.constant(places)), b.constant(counts, np.float32))
    shares = [alphabet.log_shares[alphabet.encode(piece)].sum() for piece in pieces]
    sums = b.op("ReduceSum", terms, b.integers([1]), keepdims=0)
    return b.op("Add", sums, b.constant(shares, np.float32))


def serialize(packed: Packed, alphabet: Alphabet, pieces: list[str], opening: Floats) -> bytes:
    """`opening` [T] scores an utterance's first token, whose word-start mark is no space."""
    b = _LoopBuilder(packed)
    x = b.op("Squeeze", INPUTS[0])
    state = _feed(b, x, pieces, alphabet)
    # A token that is not text begins an utterance. The zero state tells the next call so.
    opens = b.op("Gather", b.constant([piece == LINE_BREAK for piece in pieces]), x)
    scores = b.op("Where", opens, b.constant(opening), _score(b, state, pieces, alphabet))
    h, c = (b.op("Where", opens, b.constant(0, np.float32), part) for part in state[1:])
    results = [b.reshape(scores, 1, -1), b.reshape(h, 1, 1, -1), b.reshape(c, 1, 1, -1)]
    b.rename(dict(zip(results, OUTPUTS, strict=True)))

    # The recognizer only hands states back, so all layers pass as one, whatever their widths.
    size = sum(packed.widths)
    h_in, c_in, *states_out = (
        _port(name, TensorProto.FLOAT, [1, 1, size]) for name in INPUTS[1:] + OUTPUTS[1:]
    )
    inputs = [_port(INPUTS[0], TensorProto.INT64, [1, 1]), h_in, c_in]
    outputs = [_port(OUTPUTS[0], TensorProto.FLOAT, [1, len(pieces)]), *states_out]
    model = helper.make_model(
        helper.make_graph(b.nodes, "score_token", inputs, outputs, b.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name=FORMAT,
    )
    # Every recognizer has a blank and never feeds it, so it serves as the start symbol.
    helper.set_model_props(
        model, {"num_layers": "1", "hidden_size": f"{size}", "sos_id": f"{BLANK}"}
    )
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())
