"""Replaying a file's known answers, to show that this device computes what the exporter did."""

from collections.abc import Sequence

import numpy as np

from runtime.errors import ModelError
from runtime.model.manifest import Manifest
from runtime.model.reference import StepFunction
from runtime.model.weights import Floats


def replay(step: StepFunction, tokens: Sequence[int], state_size: int) -> Floats:
    """The logits [T, V] after each token, from a zero state."""
    h = c = np.zeros((1, state_size), np.float32)
    rows = []
    for token in tokens:
        logits, h, c = step(np.array([token], np.int32), h, c)
        rows.append(logits[0])
    return np.array(rows)


def deviation(step: StepFunction, manifest: Manifest) -> tuple[float, float]:
    """The largest distance from a known answer, NaN included, and the distance allowed."""
    answers = manifest.known_answers
    if answers is None:
        raise ModelError("the file holds no known answers. Export it again")
    logits = replay(step, answers.tokens, manifest.state_size)
    found = np.take_along_axis(logits, np.array(answers.probes), -1)
    return float(np.abs(found - answers.logits).max()), answers.tolerance
