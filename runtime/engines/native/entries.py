"""The compiled functions that Python calls.

`places` holds the addresses of the model's directory and memory, then those of a scratch space.
"""

import numpy as np

from runtime.decode.draws import Keys
from runtime.engines.native import decoding, product, search
from runtime.engines.native.layout import Model, Scratch, model_at, scratch_at
from runtime.engines.native.softmax import from_key
from runtime.jit.compiler import entry, inlined
from runtime.jit.structs import Bytes, IntVector
from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats

Places = tuple[int, int, int, int]


@inlined
def _open(places: Places) -> tuple[Model, Scratch]:
    return model_at(places[0], places[1]), scratch_at(places[2], places[3])


@entry
def feed(
    places: Places, tokens: Tokens, outputs: Floats, h: Floats, c: Floats, scores: Floats, kind: int
) -> None:
    model, scratch = _open(places)
    decoding.feed(model, scratch, tokens, outputs, h, c, scores, kind)


@entry
def generate(
    places: Places,
    tokens: Tokens,
    logits: Floats,
    h: Floats,
    c: Floats,
    keys: Keys,
    position: int,
    mask: Floats,
    sampling: Floats,
    top_k: int,
    pauses: Bytes,
) -> None:
    model, scratch = _open(places)
    decoding.generate(
        model, scratch, tokens, logits, h, c, keys, position, mask, sampling, top_k, pauses
    )


@entry
def complete(
    places: Places,
    memory: IntVector,
    state: Floats,
    ends: Floats,
    extends: Floats,
    closes: Bytes,
    beam: int,
    suffixes: Tokens,
    starts: IntVector,
    scores: Floats,
) -> int:
    """Gives the number of results. Each fills its row of `suffixes` from its start on."""
    model, scratch = _open(places)
    n, max_length = suffixes.shape
    found, count, nodes = search.search(
        model, scratch, memory, state, ends, extends, closes, n, max_length, beam
    )
    for place in range(count):
        scores[place] = from_key(found[0, place])
        starts[place] = search.spell(nodes, np.intp(found[1, place]), suffixes[place])
    return count


@entry
def work(places: Places, share: int) -> None:
    model, scratch = _open(places)
    product.work(model, scratch, share)
