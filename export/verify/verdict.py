"""The parity verdict: a file must pass both the one-step check and the long-sequence check."""

from collections.abc import Sequence
from dataclasses import dataclass

from export.samples import evaluation_tokens
from export.verify.sequence import LongRun, compare, is_chaotic
from export.verify.step import StepErrors, check_step
from runtime import Generator
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from train.checkpoint import Checkpoint

# The mean divergence allowed, in nats a character, by precision or by integer activations.
DIVERGENCE_LIMITS = {
    "float32": 1e-6,
    "int8": 0.005,
    "int4": 0.05,
    "int8 activations": 0.02,
    "int16 activations": 0.005,
}
_DRIFT_FACTOR = 10


@dataclass(frozen=True)
class Verdict:
    file: str
    engine: str
    precision: str
    failures: list[str]
    faithful: StepErrors | None = None  # both are absent where the shapes do not even agree
    long_run: LongRun | None = None

    @property
    def passed(self) -> bool:
        return not self.failures


def precision_of(manifest: Manifest) -> str:
    integer = manifest.activations != "float"
    return f"{manifest.activations} activations" if integer else manifest.precision


def judge(
    checkpoint: Checkpoint, files: Sequence[tuple[str, Generator]], text: str | None, length: int
) -> list[Verdict]:
    """Compare over `length` characters of `text`, or of text that the float model writes."""
    return judge_on(checkpoint, files, evaluation_tokens(checkpoint, text, length), in_detail=True)


def judge_on(
    checkpoint: Checkpoint, files: Sequence[tuple[str, Generator]], tokens: Tokens, in_detail: bool
) -> list[Verdict]:
    """The detail is slower, and changes no verdict."""
    alphabet = checkpoint.alphabet
    shape = (alphabet, checkpoint.weights.widths)
    comparable = [g for _, g in files if (g.manifest.alphabet, g.manifest.widths) == shape]
    runs = dict(zip(comparable, compare(checkpoint, comparable, tokens, in_detail), strict=True))
    # A chaotic model amplifies float32's rounding, so its float32 files are compared with restarts.
    failing = [
        file
        for file, run in runs.items()
        if file.manifest.precision == "float32"
        and _long_failures(run, DIVERGENCE_LIMITS["float32"])
    ]
    if failing and is_chaotic(checkpoint, tokens):
        runs.update(
            zip(failing, compare(checkpoint, failing, tokens, in_detail, True), strict=True)
        )
    verdicts = []
    for name, generator in files:
        about = name, generator.engine.description, precision_of(generator.manifest)
        if generator not in runs:
            verdicts.append(Verdict(*about, ["its vocabulary or widths are not this checkpoint's"]))
            continue
        faithful, run = check_step(checkpoint, generator), runs[generator]
        failures = _step_failures(faithful) + _long_failures(run, DIVERGENCE_LIMITS[about[2]])
        if generator.manifest.model_id != checkpoint.model_id:
            failures.append("it was exported from another checkpoint")
        verdicts.append(Verdict(*about, failures, faithful, run))
    return verdicts


def _step_failures(faithful: StepErrors) -> list[str]:
    """Each test is written so that NaN fails it."""
    return [
        f"not faithful: one step's error in {name} is {share:.3g} times what its precision explains"
        for name, share in vars(faithful).items()
        if not share <= 1
    ]


def _long_failures(run: LongRun, limit: float) -> list[str]:
    failures = []
    if not run.divergence <= limit:
        failures.append(f"not good: it diverges by {run.divergence:.2g} nats; {limit:g} is allowed")
    if not run.last_divergence <= max(_DRIFT_FACTOR * run.first_divergence, limit):
        failures.append(
            f"not good: its divergence grows from {run.first_divergence:.2g} "
            f"to {run.last_divergence:.2g} nats along the text"
        )
    return failures
