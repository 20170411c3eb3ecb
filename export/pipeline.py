"""A checkpoint and a recipe to the bytes of a file that has been loaded, run and checked."""

from dataclasses import replace

import numpy as np

from export.draft import Draft
from export.faithful import check_faithful
from export.quantization import pack, pack_with_feedback
from export.ranges import with_ranges
from export.recipes import Recipe
from export.samples import CALIBRATION_SEED, columns
from runtime import Generator, known_answers
from runtime.engines.base import Engine
from runtime.errors import ModelError
from runtime.manifest import KnownAnswers, Manifest
from runtime.options import Options
from runtime.sampler import Sampler
from train.checkpoint import Checkpoint

_ANSWER_STEPS, _ANSWER_PROBES = 12, 4
_CALIBRATION_STEPS, _FEEDBACK_ROWS, _RANGE_ROWS = 256, 64, 12


def build(checkpoint: Checkpoint, recipe: Recipe, text: str | None = None) -> bytes:
    """`text` calibrates int4 and integer activations; without it the model writes its own."""
    draft = _quantized(checkpoint, recipe, text)
    answers = _known_answers(draft)
    draft = replace(draft, manifest=replace(draft.manifest, known_answers=answers))

    reloaded = draft.load()
    error, tolerance = known_answers.deviation(reloaded.engine)
    if recipe.fused:
        error = float(np.maximum(error, _block_error(reloaded.engine)))
    faithful = check_faithful(checkpoint, reloaded)
    if not (faithful.passed and error <= tolerance):
        raise ModelError(
            f"the {recipe.label} file does not compute this checkpoint's step on "
            f"{reloaded.engine.description} ({faithful}), so nothing was written. "
            "Try another precision, or another version of the engine"
        )
    return draft.sealed()


def _block_error(engine: Engine) -> float:
    """How far the logits of a block, written or read, are from those of single steps."""
    _, h, c = start = engine.start()
    draws = np.random.default_rng(0).random((_ANSWER_STEPS, 1))
    sampler = Sampler(engine.manifest.alphabet, Options(_ANSWER_STEPS))
    tokens, (written, _, _) = engine.write(start, draws, sampler)
    at_once, stepped = (
        engine.read(tokens, h, c, True)[0],
        Engine.read(engine, tokens, h, c, True)[0],
    )
    return float(np.maximum(np.abs(at_once - stepped).max(), np.abs(written - stepped[-1]).mean()))


def _quantized(checkpoint: Checkpoint, recipe: Recipe, text: str | None) -> Draft:
    weights = checkpoint.weights
    if recipe.precision == "int4":
        tokens = columns(checkpoint, text, _CALIBRATION_STEPS, _FEEDBACK_ROWS, CALIBRATION_SEED)
        packed = pack_with_feedback(weights, recipe, tokens, checkpoint.alphabet.reset)
    else:
        packed = pack(weights, recipe)
    manifest = Manifest(
        checkpoint.alphabet,
        weights.widths,
        checkpoint.model_id,
        recipe.precision,
        recipe.activations,
        batch=recipe.batch,
        target=recipe.target,
        fused=recipe.fused,
    )
    draft = Draft(packed, recipe, manifest)
    if recipe.activations == "float":
        return draft
    tokens = columns(checkpoint, text, _CALIBRATION_STEPS, _RANGE_ROWS, CALIBRATION_SEED)
    return with_ranges(draft, checkpoint, tokens)


def _known_answers(draft: Draft) -> KnownAnswers:
    """Random tokens, so the file holds no text of anyone's.

    Engines round activations differently. The tolerance follows from how far this one is
    from exact arithmetic on the same stored weights.
    """
    manifest = draft.manifest
    tokens = np.random.default_rng(0).integers(len(manifest.alphabet), size=_ANSWER_STEPS).tolist()
    found, exact = (
        known_answers.replay(generator.engine.step, tokens, manifest.state_size)
        for generator in (
            draft.load(),
            Generator.from_weights(draft.packed.unpack(), manifest.alphabet),
        )
    )
    if not np.isfinite(found).all():
        raise ModelError("this checkpoint's logits overflow float32. Train it again")
    probes = np.argsort(-found, kind="stable")[:, :_ANSWER_PROBES]
    logits, exact = (np.take_along_axis(part, probes, -1).astype(float) for part in (found, exact))
    floor = 1e-3 if manifest.precision == "float32" else 0.05
    tolerance = round(floor + 3 * float(np.abs(logits - exact).max()), 5)
    return KnownAnswers(tokens, probes.tolist(), logits.round(5).tolist(), tolerance)
