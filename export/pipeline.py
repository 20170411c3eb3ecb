"""Quantize a checkpoint by more precise methods in turn, until a file passes parity."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from export.formats.candidate import Candidate
from export.quantize.packing import pack, pack_gptq
from export.quantize.ranges import calibrate_ranges
from export.samples import calibration_tokens, evaluation_tokens
from export.spec import ExportSpec, more_precise_specs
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
_CALIBRATION_STEPS, _GPTQ_ROWS, _RANGE_ROWS = 256, 64, 12
# Stop at this share of the divergence limit, since real text diverges more than the model's own.
_GOOD_ENOUGH = 0.5


@dataclass(frozen=True)
class _Attempt:
    candidate: Candidate
    failures: list[str]
    share: float  # of the divergence allowed, on the worse text
    too_large: bool


def build(checkpoint: Checkpoint, spec: ExportSpec, text: str | None = None) -> bytes:
    return passing_candidates(checkpoint, [spec], text)[0].to_bytes()


def passing_candidates(
    checkpoint: Checkpoint, specs: Sequence[ExportSpec], text: str | None = None
) -> list[Candidate]:
    """For each spec, a file that passes parity on the model's own text, and on `text`."""
    judged = {"": evaluation_tokens(checkpoint, None)}
    if text is not None:
        judged["on the text given, "] = evaluation_tokens(checkpoint, text)
    attempts = _best_attempts(checkpoint, specs, text, judged)
    for spec, attempt in zip(specs, attempts, strict=True):
        if attempt.failures:
            advice = "No other precision passes: try another version of the engine"
            for finer in more_precise_specs(spec):
                if not _best_attempts(checkpoint, [finer], text, judged)[0].failures:
                    advice = f"This passes: {finer.command}"
                    break
            raise ModelError(
                f"the {spec.label} {spec.suffix} file fails parity "
                f"({attempt.failures[0]}), so nothing was written. {advice}"
            )
    for spec, attempt in zip(specs, attempts, strict=True):
        if attempt.candidate.has_block_scales:
            notice(
                f"this model is sensitive to rounding, so its int8 {spec.suffix} file has finer "
                "scales and computes in float32, which is slower"
                + ". It exceeds the --size that the model was trained for"
                * attempt.too_large
            )
    return [attempt.candidate for attempt in attempts]


def _best_attempts(
    checkpoint: Checkpoint, specs: Sequence[ExportSpec], text: str | None, judged: dict[str, Tokens]
) -> list[_Attempt]:
    """Each spec's best candidate. They are judged together, so the float model runs less often."""
    waiting = {spec: candidates_for(checkpoint, spec, text) for spec in specs}
    tried: dict[ExportSpec, list[_Attempt]] = {spec: [] for spec in specs}
    while candidates := [candidate for own in waiting.values() if (candidate := next(own, None))]:
        for attempt in _attempts(checkpoint, candidates, judged):
            tried[attempt.candidate.spec].append(attempt)
            if not attempt.failures and attempt.share <= _GOOD_ENOUGH:
                del waiting[attempt.candidate.spec]
    return [min(t, key=lambda a: (bool(a.failures), a.too_large, a.share)) for t in tried.values()]


def _attempts(
    checkpoint: Checkpoint, candidates: list[Candidate], judged: dict[str, Tokens]
) -> Iterator[_Attempt]:
    size = checkpoint.training.get("settings", {}).get("options", {}).get("size") or np.inf
    files = [("", candidate.load()) for candidate in candidates]
    by_text = [judge_on(checkpoint, files, tokens, in_detail=False) for tokens in judged.values()]
    for candidate, (_, file), *verdicts in zip(candidates, files, *by_text, strict=True):
        failures = [
            where + failure
            for where, verdict in zip(judged, verdicts, strict=True)
            for failure in verdict.failures
        ]
        error, tolerance = known_answers.deviation(file.engine.step, file.manifest)
        if candidate.spec.fused:
            error = float(np.maximum(error, _fused_error(file.engine)))
        if not error <= tolerance:
            failures.append(f"{file.engine.description} does not repeat its own answers")
        worst = max(verdict.long_run.divergence for verdict in verdicts if verdict.long_run)
        share = worst / DIVERGENCE_LIMITS[precision_of(file.manifest)]
        # Training leaves room for every other int8 file.
        too_large = candidate.has_block_scales and len(candidate.to_bytes()) > size
        yield _Attempt(candidate, failures, share, too_large)


def _fused_error(engine: Engine) -> float:
    """How far the logits of many tokens in one call are from those of single steps."""
    _, h, c = engine.start()
    tokens = np.random.default_rng(0).integers(
        engine.vocabulary_size, size=(_ANSWER_STEPS, 1), dtype="i4"
    )
    at_once, stepped = (
        feed(engine, tokens, h, c, True) for feed in (type(engine).feed, Engine.feed)
    )
    return float(np.abs(at_once[0] - stepped[0]).max())


def candidates_for(
    checkpoint: Checkpoint, spec: ExportSpec, text: str | None
) -> Iterator[Candidate]:
    """The quickest to make first, and then more and more precise ones."""
    manifest = Manifest(
        checkpoint.alphabet,
        checkpoint.weights.widths,
        checkpoint.model_id,
        spec.precision,
        spec.activations,
        batch=spec.batch,
        target=spec.target,
        fused=spec.fused,
        tiers=checkpoint.weights.tiers,
    )
    sample = partial(calibration_tokens, checkpoint, text, _CALIBRATION_STEPS)

    def packed_by(packer: Callable[[Weights], Packed]) -> Candidate:
        candidate = Candidate(packer(checkpoint.weights), spec, manifest)
        if spec.suffix == ".npz" and (candidate.has_block_scales or manifest.tiers):
            candidate = replace(candidate, manifest=replace(manifest, version=2))
        if spec.activations != "float":
            candidate = calibrate_ranges(candidate, checkpoint, sample(_RANGE_ROWS), packer)
        return replace(
            candidate, manifest=replace(candidate.manifest, known_answers=_known_answers(candidate))
        )

    if spec.precision != "int4":
        yield packed_by(partial(pack, spec=spec))
    if spec.precision != "float32":
        tokens, reset = sample(_GPTQ_ROWS), checkpoint.alphabet.reset
        gptq = partial(pack_gptq, spec=spec, tokens=tokens, reset=reset)
        yield packed_by(gptq)
        if spec.allows_block_scales:
            yield packed_by(partial(gptq, in_blocks=True))


def _known_answers(candidate: Candidate) -> KnownAnswers:
    """A self-test for the file. Its tokens are random, so that it leaks no training text.

    Engines round activations differently. The tolerance follows from how far this one is
    from exact arithmetic on the same stored weights.
    """
    manifest = candidate.manifest
    tokens = np.random.default_rng(0).integers(len(manifest.alphabet), size=_ANSWER_STEPS).tolist()
    found, exact = (
        known_answers.replay(generator.engine.step, tokens, manifest.state_size)
        for generator in (
            candidate.load(),
            Generator.from_weights(candidate.packed.unpack(), manifest.alphabet),
        )
    )
    if not np.isfinite(found).all():
        raise ModelError("this checkpoint's logits overflow float32. Train it again")
    probes = np.argsort(-found, kind="stable")[:, :_ANSWER_PROBES]
    logits, exact = (np.take_along_axis(part, probes, -1).astype(float) for part in (found, exact))
    floor = 1e-3 if manifest.precision == "float32" else 0.05
    tolerance = round(floor + 3 * float(np.abs(logits - exact).max()), 5)
    return KnownAnswers(tokens, probes.tolist(), logits.round(5).tolist(), tolerance)
