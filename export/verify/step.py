"""The one-step check: a file's logits, h and c may differ only as much as rounding explains.

Loss cannot detect a wiring fault in a barely trained model: swapping two gates may even lower it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from export.formats.graph import activation_qparams
from export.quantize.packing import pack
from export.samples import EVALUATION_SEED, float_generator, generated_tokens, run_steps
from export.spec import ExportSpec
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
# float32's error is taken as the floor above, or this many times NumPy's if that is larger.
_FLOAT32_FACTOR = 8
# How much of the effect of swapping two gates may show in c, and how much more by chance.
_SWAP_SHARE, _SWAP_CHANCE = 0.05, 2
_STEPS, _ROWS = 32, 8


@dataclass(frozen=True)
class StepErrors:
    """Each is the error as a share of what is allowed, so above 1 fails."""

    logits: float
    h: float
    c: float

    @property
    def passed(self) -> bool:
        return all(share <= 1 for share in (self.logits, self.h, self.c))


def relative_error(expected: Floats, found: Floats) -> Floats:
    """Absolute error for values below 1, relative error for larger ones."""
    return np.abs(found - expected) / np.maximum(np.abs(expected), 1)


def check_step(checkpoint: Checkpoint, generator: Generator) -> StepErrors:
    manifest, weights = generator.manifest, checkpoint.weights
    rounded = pack(
        weights, ExportSpec("", manifest.precision, manifest.activations, fused=manifest.fused)
    ).unpack()
    weights = weights.at_full_rank()  # its own projection is not scaled to stay inside (-1, 1)
    # Saturation is by design. Counted as error, a narrow range would excuse anything.
    tap, clip = _rounding(manifest, np.rint), _rounding(manifest, np.asarray)
    edges = np.cumsum(weights.widths)[:-1]
    ratios = []
    for tokens, h, c in _test_states(checkpoint):
        h, c = tap("unit", h), tap("c", c)  # states that the file can hold
        results: list[Step] = [
            reference.step(weights, tokens, h, c, _except_logits(clip)),
            reference.step(rounded, tokens, h, c, _except_logits(tap)),
            generator.engine.step(tokens, h, c),
            reference.step(weights, tokens, h.astype(float), c.astype(float), _except_logits(clip)),
        ]
        (expected, explained, found, precise), *states = zip(*results, strict=True)
        shift = _logit_shift(manifest.ranges, explained, found, tap)
        expected, precise = clip("logits", expected + shift), clip("logits", precise + shift)
        logits = expected, tap("logits", explained + shift), found, precise
        by_layer = (
            zip(*(np.hsplit(part, edges) for part in state), strict=True) for state in states
        )
        worst = (np.max([_error_ratio(*layer) for layer in layers]) for layers in by_layer)
        h_ratio, c_ratio = worst
        swap_ratio = _gate_swap_ratio(weights, tokens, h, c, *states[1][:3])
        ratios.append([_error_ratio(*logits), h_ratio, np.maximum(c_ratio, swap_ratio)])
    return StepErrors(*np.max(ratios, 0).tolist())


def _error_ratio(expected: Floats, explained: Floats, found: Floats, precise: Floats) -> float:
    errors = np.array([relative_error(expected, other) for other in (found, explained, precise)])
    ratios = []
    for (error, allowed, float32), factor, floor in [
        (np.sqrt(np.square(errors).mean((1, 2))), _TYPICAL_FACTOR, _TYPICAL_FLOOR),
        (errors.max((1, 2)), _WORST_FACTOR, _WORST_FLOOR),
    ]:
        ratios.append(error / (factor * allowed + max(floor, _FLOAT32_FACTOR * float32)))
    return float(np.max(ratios))


def _gate_swap_ratio(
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
    edges, ratios = np.cumsum(weights.widths)[:-1], []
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
            ratios.append(np.median(shared) / (_SWAP_SHARE + _SWAP_CHANCE / len(shared) ** 0.5))
    return float(np.max(ratios))


def _logit_shift(
    ranges: Ranges | None, explained: Floats, found: Floats, tap: reference.Tap
) -> Any:
    """What the file adds to each row of logits, estimated from its unsaturated ones."""
    if not (ranges and ranges.shifted):
        return 0
    low, high = tap("logits", np.array([-np.inf, np.inf], np.float32))
    differences = np.ma.array(found - explained, mask=(found < low + 0.01) | (found > high - 0.01))
    return np.ma.median(differences, 1, keepdims=True).filled(0)


def _test_states(checkpoint: Checkpoint) -> Iterator[tuple[Tokens, Floats, Floats]]:
    """States reached on text, then random ones, to exercise gates that text leaves idle."""
    tokens = generated_tokens(checkpoint, [""] * _ROWS, _STEPS + 1, EVALUATION_SEED)
    states = [(h, c) for _, h, c in run_steps(float_generator(checkpoint), tokens[:-1])]
    h, c = map(np.concatenate, zip(*states, strict=True))
    yield tokens[1:].ravel(), h, c
    random = np.random.default_rng(EVALUATION_SEED)
    any_tokens = random.permutation(max(len(h), len(checkpoint.alphabet)))[: len(h)]
    h, c = random.uniform(-1, 1, (2, *h.shape)).astype(np.float32)
    yield (any_tokens % len(checkpoint.alphabet)).astype(np.int32), h, c


def _except_logits(tap: reference.Tap) -> reference.Tap:
    return lambda kind, values: values if kind == "logits" else tap(kind, values)


def _rounding(manifest: Manifest, round_: Callable[[Any], Any]) -> reference.Tap:
    """What the file's engine does to each activation, if `round_` is how it rounds."""
    ranges, activations = manifest.ranges, manifest.activations

    def fake_quantize(kind: Any, values: Floats) -> Floats:
        if ranges is None:
            is_rounded = kind == "unit" and manifest.precision != "float32"
            return (round_(values * UNIT) / UNIT).astype(np.float32) if is_rounded else values
        if kind == "gates":
            return np.hstack(list(map(fake_quantize, GATES, np.hsplit(values, 4))))
        scale, zero_point = activation_qparams(kind, activations, ranges)
        limits = np.iinfo(activations)
        steps = round_(values / scale).clip(limits.min - zero_point, limits.max - zero_point)
        return (steps * scale).astype(np.float32)

    return fake_quantize
