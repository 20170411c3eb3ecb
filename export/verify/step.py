"""Whether one step of a file is the checkpoint's step, within what its precision explains.

Loss cannot tell on a barely trained model, where swapping two gates may even lower it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from export.quantize.grids import grid_of
from export.quantize.packing import pack
from export.recipes import Recipe
from export.samples import JUDGING_SEED, float_generator, walk, written
from runtime import Generator
from runtime.model import reference
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest, Ranges
from runtime.model.packed import UNIT
from runtime.model.reference import Step
from runtime.model.weights import GATES, Floats, Weights
from train.checkpoint import Checkpoint

# A file's error may be this many times that of plain rounding, plus float32's own.
_TYPICAL_FACTOR, _TYPICAL_FLOOR = 2.5, 1e-5
_WORST_FACTOR, _WORST_FLOOR = 8, 1e-4
# float32's own is the floor or, in a model with large weights, this many times NumPy's.
_FLOAT32_FACTOR = 8
# How much of the effect of swapping two gates may show in c, and how much more by chance.
_SWAP_SHARE, _SWAP_CHANCE = 0.05, 2
_STEPS, _ROWS = 32, 8


@dataclass(frozen=True)
class Faithfulness:
    """Each is the error as a share of what is allowed, so above 1 fails."""

    logits: float
    h: float
    c: float

    @property
    def passed(self) -> bool:
        return all(share <= 1 for share in (self.logits, self.h, self.c))


def relative_error(expected: Floats, found: Floats) -> Floats:
    """Absolute for values below 1, relative above."""
    return np.abs(found - expected) / np.maximum(np.abs(expected), 1)


def check_faithful(checkpoint: Checkpoint, generator: Generator) -> Faithfulness:
    manifest, weights = generator.manifest, checkpoint.weights
    rounded = pack(
        weights, Recipe("", manifest.precision, manifest.activations, fused=manifest.fused)
    ).unpack()
    # Saturation is by design. Counted as error, a narrow range would excuse anything.
    tap, clip = _rounding(manifest, np.rint), _rounding(manifest, np.asarray)
    edges = np.cumsum(weights.widths)[:-1]
    shares = []
    for tokens, h, c in _shared_states(checkpoint):
        h, c = tap("unit", h), tap("c", c)  # states that the file can hold
        results: list[Step] = [
            reference.step(weights, tokens, h, c, _but_for_logits(clip)),
            reference.step(rounded, tokens, h, c, _but_for_logits(tap)),
            generator.engine.step(tokens, h, c),
            reference.step(
                weights, tokens, h.astype(float), c.astype(float), _but_for_logits(clip)
            ),
        ]
        (expected, explained, found, precise), *states = zip(*results, strict=True)
        shift = _shift(manifest.ranges, explained, found, tap)
        expected, precise = clip("logits", expected + shift), clip("logits", precise + shift)
        logits = expected, tap("logits", explained + shift), found, precise
        by_layer = (
            zip(*(np.hsplit(part, edges) for part in state), strict=True) for state in states
        )
        worst = (np.max([_share(*layer) for layer in layers]) for layers in by_layer)
        h_share, c_share = worst
        swap_share = _swap_share(weights, tokens, h, c, *states[1][:3])
        shares.append([_share(*logits), h_share, np.maximum(c_share, swap_share)])
    return Faithfulness(*np.max(shares, 0).tolist())


def _share(expected: Floats, explained: Floats, found: Floats, precise: Floats) -> float:
    errors = np.array([relative_error(expected, other) for other in (found, explained, precise)])
    shares = []
    for (error, allowed, float32), factor, floor in [
        (np.sqrt(np.square(errors).mean((1, 2))), _TYPICAL_FACTOR, _TYPICAL_FLOOR),
        (errors.max((1, 2)), _WORST_FACTOR, _WORST_FLOOR),
    ]:
        shares.append(error / (factor * allowed + max(floor, _FLOAT32_FACTOR * float32)))
    return float(np.max(shares))


def _swap_share(
    weights: Weights,
    tokens: Tokens,
    h: Floats,
    c: Floats,
    expected: Floats,
    explained: Floats,
    found: Floats,
) -> float:
    """Whether the error in the next c follows what swapping two of a layer's gates would do.

    int4's rounding can be a third the size of such a swap, but it does not point the same way.
    """
    gates: list[Floats] = []

    def record(kind: str, values: Floats) -> Floats:
        if kind == "gates":
            gates.append(values)
        return values

    def next_c(before: Floats, i: Floats, f: Floats, _: Floats, g: Floats) -> Floats:
        return ((1 + np.tanh(f / 2)) * before + (1 + np.tanh(i / 2)) * np.tanh(g)) / 2

    reference.step(weights, tokens, h, c, record)
    edges, shares = np.cumsum(weights.widths)[:-1], []
    by_layer = (np.hsplit(part, edges) for part in (c, found - expected, explained - expected))
    for own, before, error, allowed in zip(gates, *by_layer, strict=True):
        parts = np.hsplit(own, 4)
        right = next_c(before, *parts)
        least = np.maximum(np.maximum(error.var(0), allowed.var(0)), _WORST_FLOOR**2)
        for first, second in combinations(range(4), 2):
            swapped = list(parts)
            swapped[first], swapped[second] = parts[second], parts[first]
            effect = next_c(before, *swapped) - right
            shared = (error * (effect - effect.mean(0))).mean(0) / np.maximum(effect.var(0), least)
            shares.append(np.median(shared) / (_SWAP_SHARE + _SWAP_CHANCE / len(shared) ** 0.5))
    return float(np.max(shares))


def _shift(ranges: Ranges | None, explained: Floats, found: Floats, tap: reference.Tap) -> Any:
    """What the file adds to each row of logits, as its unsaturated ones tell."""
    if not (ranges and ranges.shifted):
        return 0
    low, high = tap("logits", np.array([-np.inf, np.inf], np.float32))
    differences = np.ma.array(found - explained, mask=(found < low + 0.01) | (found > high - 0.01))
    return np.ma.median(differences, 1, keepdims=True).filled(0)


def _shared_states(checkpoint: Checkpoint) -> Iterator[tuple[Tokens, Floats, Floats]]:
    """States that the model reaches, then random ones, which stir gates that training has not."""
    tokens = written(checkpoint, [""] * _ROWS, _STEPS + 1, JUDGING_SEED)
    states = [(h, c) for _, h, c in walk(float_generator(checkpoint), tokens[:-1])]
    h, c = map(np.concatenate, zip(*states, strict=True))
    yield tokens[1:].ravel(), h, c
    random = np.random.default_rng(JUDGING_SEED)
    any_tokens = random.permutation(max(len(h), len(checkpoint.alphabet)))[: len(h)]
    h, c = random.uniform(-1, 1, (2, *h.shape)).astype(np.float32)
    yield (any_tokens % len(checkpoint.alphabet)).astype(np.int32), h, c


def _but_for_logits(tap: reference.Tap) -> reference.Tap:
    return lambda kind, values: values if kind == "logits" else tap(kind, values)


def _rounding(manifest: Manifest, to_step: Callable[[Any], Any]) -> reference.Tap:
    """What the file's engine does to each activation, if `to_step` is how it rounds."""
    ranges, activations = manifest.ranges, manifest.activations

    def on_grid(kind: Any, values: Floats) -> Floats:
        if ranges is None:
            is_rounded = kind == "unit" and manifest.precision != "float32"
            return (to_step(values * UNIT) / UNIT).astype(np.float32) if is_rounded else values
        if kind == "gates":
            return np.hstack(list(map(on_grid, GATES, np.hsplit(values, 4))))
        scale, zero_point = grid_of(kind, activations, ranges)
        limits = np.iinfo(activations)
        steps = to_step(values / scale).clip(limits.min - zero_point, limits.max - zero_point)
        return (steps * scale).astype(np.float32)

    return on_grid
