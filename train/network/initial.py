"""The model that a run starts from: a new one, or a trained one with its vocabulary extended."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from runtime.errors import InputError
from runtime.model.alphabet import LINE_BREAK, UNKNOWN, Alphabet
from runtime.model.weights import GATES, Floats, Layer, Weights, unused_blocks
from train.checkpoint import Checkpoint
from train.data.corpus import Corpus
from train.network.model import CharLSTM
from train.network.sizing import Shape, choose_shape
from train.options import TrainingOptions

_MAX_PARAMETERS = 500_000_000
_FREQUENCY_SAMPLE = 1 << 20  # characters
_PREDICTION_SAMPLE = 512


def plan_model(
    corpus: Corpus, options: TrainingOptions, taught: Sequence[str] = ()
) -> tuple[Shape, Alphabet]:
    """`taught` are a teacher's characters, which rank after the corpus's."""
    characters = _vocabulary([LINE_BREAK, UNKNOWN], corpus, options.max_vocabulary, taught)
    shape = choose_shape(options, len(characters))
    alphabet = Alphabet.of(characters, options.lines, shape.tiers)
    if (count := shape.parameters(len(alphabet))) > _MAX_PARAMETERS:
        raise InputError(
            f"this model would have {count:,} parameters, and the limit is {_MAX_PARAMETERS:,}. "
            "Lower --hidden, --layers or --embedding"
        )
    return shape, alphabet


def new_model(corpus: Corpus, shape: Shape, alphabet: Alphabet, seed: int) -> Checkpoint:
    weights = random_weights(shape, len(alphabet), seed)
    # Knowing the characters' frequencies from the start saves the steps that would learn them.
    bias = np.log(_frequencies(corpus, alphabet) * len(alphabet))
    return Checkpoint(replace(weights, output_bias=bias), alphabet)


def random_weights(shape: Shape, vocabulary_size: int, seed: int) -> Weights:
    random = np.random.default_rng(seed)

    def normal(rows: int, columns: int, deviation: float) -> Floats:
        return random.standard_normal((rows, columns), np.float32) * np.float32(deviation)

    embedding = normal(vocabulary_size, shape.embedding, 0.5) if shape.embedding else None
    below = shape.embedding or vocabulary_size
    layers: list[Layer] = []
    for width in shape.widths:
        active_inputs = below if layers or shape.embedding else 1
        from_below = normal(4 * width, below, 2 / active_inputs**0.5)
        recurrent = normal(4 * width, width, 0.6 / width**0.5)
        # The forget gates start mostly shut, since the nearest characters predict the most.
        bias = np.repeat([-1 if gate == "f" else 0 for gate in GATES], width).astype(np.float32)
        layers.append(Layer(from_below, recurrent, bias))
        below = width
    output = normal(vocabulary_size, below, 0.6 / below**0.5)
    bias = np.zeros(vocabulary_size, np.float32)
    projection = np.eye(below, dtype=np.float32) if shape.tiers else None
    return _in_tiers(Weights(embedding, tuple(layers), output, bias, (), projection), shape.tiers)


def _in_tiers(weights: Weights, tiers: tuple[int, ...]) -> Weights:
    for matrix in (weights.embedding, weights.output) if tiers else ():
        for block in unused_blocks(matrix, tiers):
            block[:] = 0
    return replace(weights, tiers=tiers)


def extended_model(trained: Checkpoint, corpus: Corpus, options: TrainingOptions) -> Checkpoint:
    """Old characters keep their tokens and weights; new ones start at their frequency."""
    old = trained.alphabet
    required = list(dict.fromkeys([*old.characters, LINE_BREAK, UNKNOWN]))
    characters = _vocabulary(required, corpus, options.max_vocabulary)
    start = characters.index(LINE_BREAK)
    reset = start if options.lines else None
    alphabet = Alphabet(tuple(characters), start, characters.index(UNKNOWN), reset, old.nfc)
    weights = _with_new_tokens(trained.weights, len(alphabet) - len(old), options.seed)

    sample = torch.from_numpy(alphabet.encode(corpus.training[:_PREDICTION_SAMPLE]))
    with torch.no_grad():
        logits = CharLSTM(weights)(sample[:, None])[0][:, 0]
    old_logits, new_logits = logits[:, : len(old)], logits[:, len(old) :]
    odds = (new_logits - old_logits.logsumexp(1, keepdim=True)).logsumexp(0) - np.log(len(sample))
    shares = _frequencies(corpus, alphabet)
    wanted_odds = np.log(shares[len(old) :] / shares[: len(old)].sum())
    weights.output_bias[len(old) :] += wanted_odds - odds.numpy()
    return Checkpoint(weights, alphabet)


def _with_new_tokens(weights: Weights, added: int, seed: int) -> Weights:
    random = np.random.default_rng(seed)

    def with_rows(rows: Floats, spread: float) -> Floats:
        noise = random.standard_normal((added, rows.shape[1]), np.float32) * rows.std(0)
        return np.concatenate([rows, rows.mean(0) + np.float32(spread) * noise])

    # New inputs differ from the start, so that the model can tell them apart.
    embedding, (first, *others) = weights.embedding, weights.layers
    if embedding is None:
        first = replace(first, input=with_rows(first.input.T, 0.5).T)
    else:
        embedding = with_rows(embedding, 0.5)
    bias = np.pad(weights.output_bias, (0, added))
    grown = Weights(
        embedding, (first, *others), with_rows(weights.output, 0), bias, (), weights.projection
    )
    return _in_tiers(grown, weights.tiers)  # new characters join the last tier


def _frequencies(corpus: Corpus, alphabet: Alphabet) -> Floats:
    """Each character's share of the training text, and never zero."""
    sample = alphabet.encode(corpus.training[:_FREQUENCY_SAMPLE])
    counts = np.bincount(sample, minlength=len(alphabet)) + 0.5
    return (counts / counts.sum()).astype(np.float32)


def _vocabulary(
    required: list[str], corpus: Corpus, limit: int | None, extra: Sequence[str] = ()
) -> list[str]:
    """The required characters, then as many of the corpus's most frequent as the limit allows."""
    characters = list(dict.fromkeys([*required, *corpus.characters(), *extra]))
    return characters[: max(limit, len(required))] if limit else characters
