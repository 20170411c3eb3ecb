"""A checkpoint and a recipe to the bytes of a file that has been loaded, and has passed parity."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from export.formats.draft import Draft
from export.quantize.blocks import BlockDense
from export.quantize.packing import pack, pack_with_feedback
from export.quantize.ranges import with_ranges
from export.recipes import Recipe, finer_recipes
from export.samples import calibration_tokens, judged_tokens
from export.verify.verdict import DIVERGENCE_LIMITS, judge_on, precision_of
from runtime import Generator
from runtime.cli.console import notice
from runtime.engines.base import Engine
from runtime.errors import ModelError
from runtime.model import known_answers
from runtime.model.alphabet import Tokens
from runtime.model.manifest import KnownAnswers, Manifest
from runtime.model.packed import Packed
from runtime.model.weights import Weights
from train.checkpoint import Checkpoint

_ANSWER_STEPS, _ANSWER_PROBES = 12, 4
_CALIBRATION_STEPS, _FEEDBACK_ROWS, _RANGE_ROWS = 256, 64, 12
_COMFORTABLE = 0.5  # of the divergence allowed: other text diverges more than the model's own


@dataclass(frozen=True)
class _Attempt:
    draft: Draft
    failures: list[str]
    share: float  # of the divergence allowed, on the worse text


def build(checkpoint: Checkpoint, recipe: Recipe, text: str | None = None) -> bytes:
    return checked_drafts(checkpoint, [recipe], text)[0].sealed()


def checked_drafts(
    checkpoint: Checkpoint, recipes: Sequence[Recipe], text: str | None = None
) -> list[Draft]:
    """For each recipe, a file that passes parity on the model's own text, and on `text`."""
    judged = {"": judged_tokens(checkpoint, None)}
    if text is not None:
        judged["on the text given, "] = judged_tokens(checkpoint, text)
    attempts = _best_attempts(checkpoint, recipes, text, judged)
    for recipe, attempt in zip(recipes, attempts, strict=True):
        if attempt.failures:
            advice = "No other precision passes: try another version of the engine"
            for finer in finer_recipes(recipe):
                if not _best_attempts(checkpoint, [finer], text, judged)[0].failures:
                    advice = f"This passes: {finer.command}"
                    break
            raise ModelError(
                f"the {recipe.label} {recipe.suffix} file fails parity "
                f"({attempt.failures[0]}), so nothing was written. {advice}"
            )
    for recipe, attempt in zip(recipes, attempts, strict=True):
        if isinstance(attempt.draft.packed.output, BlockDense):
            notice(
                f"this model is sensitive to rounding, so its int8 {recipe.suffix} file has finer "
                "scales and computes in float32, which is slower"
            )
    return [attempt.draft for attempt in attempts]


def _best_attempts(
    checkpoint: Checkpoint, recipes: Sequence[Recipe], text: str | None, judged: dict[str, Tokens]
) -> list[_Attempt]:
    """Try harder until each file passes with room to spare. They share the float model's runs."""
    waiting = {recipe: drafts_for(checkpoint, recipe, text) for recipe in recipes}
    tried: dict[Recipe, list[_Attempt]] = {recipe: [] for recipe in recipes}
    while drafts := [draft for own in waiting.values() if (draft := next(own, None))]:
        for attempt in _attempts(checkpoint, drafts, judged):
            tried[attempt.draft.recipe].append(attempt)
            if not attempt.failures and attempt.share <= _COMFORTABLE:
                del waiting[attempt.draft.recipe]
    return [min(tried[recipe], key=lambda a: (bool(a.failures), a.share)) for recipe in recipes]


def _attempts(
    checkpoint: Checkpoint, drafts: list[Draft], judged: dict[str, Tokens]
) -> Iterator[_Attempt]:
    files = [("", draft.load()) for draft in drafts]
    by_text = [judge_on(checkpoint, files, tokens, in_detail=False) for tokens in judged.values()]
    for draft, (_, file), *verdicts in zip(drafts, files, *by_text, strict=True):
        failures = [
            where + failure
            for where, verdict in zip(judged, verdicts, strict=True)
            for failure in verdict.failures
        ]
        error, tolerance = known_answers.deviation(file.engine.step, file.manifest)
        if draft.recipe.fused:
            error = float(np.maximum(error, _block_error(file.engine)))
        if not error <= tolerance:
            failures.append(f"{file.engine.description} does not repeat its own answers")
        worst = max(verdict.long_run.divergence for verdict in verdicts if verdict.long_run)
        yield _Attempt(draft, failures, worst / DIVERGENCE_LIMITS[precision_of(file.manifest)])


def _block_error(engine: Engine) -> float:
    """How far the logits of a block of tokens are from those of single steps."""
    _, h, c = engine.start()
    tokens = np.random.default_rng(0).integers(
        engine.vocabulary_size, size=(_ANSWER_STEPS, 1), dtype="i4"
    )
    at_once, stepped = (
        feed(engine, tokens, h, c, True) for feed in (type(engine).feed, Engine.feed)
    )
    return float(np.abs(at_once[0] - stepped[0]).max())


def drafts_for(checkpoint: Checkpoint, recipe: Recipe, text: str | None) -> Iterator[Draft]:
    """The quickest to make first, and then more and more precise ones."""
    manifest = Manifest(
        checkpoint.alphabet,
        checkpoint.weights.widths,
        checkpoint.model_id,
        recipe.precision,
        recipe.activations,
        batch=recipe.batch,
        target=recipe.target,
        fused=recipe.fused,
    )
    sample = partial(calibration_tokens, checkpoint, text, _CALIBRATION_STEPS)

    def drafted(packer: Callable[[Weights], Packed]) -> Draft:
        draft = Draft(packer(checkpoint.weights), recipe, manifest)
        if recipe.suffix == ".npz" and isinstance(draft.packed.output, BlockDense):
            draft = replace(draft, manifest=replace(manifest, version=2))
        if recipe.activations != "float":
            draft = with_ranges(draft, checkpoint, sample(_RANGE_ROWS), packer)
        return replace(draft, manifest=replace(draft.manifest, known_answers=_known_answers(draft)))

    if recipe.precision != "int4":
        yield drafted(partial(pack, recipe=recipe))
    if recipe.precision != "float32":
        tokens, reset = sample(_FEEDBACK_ROWS), checkpoint.alphabet.reset
        with_feedback = partial(pack_with_feedback, recipe=recipe, tokens=tokens, reset=reset)
        yield drafted(with_feedback)
        if recipe.takes_blocks:
            yield drafted(partial(with_feedback, in_blocks=True))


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
