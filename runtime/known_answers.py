"""Replaying a file's known answers, to show that this device computes what the exporter did."""

from collections.abc import Callable, Sequence

import numpy as np

from runtime.alphabet import Tokens
from runtime.engines.base import Engine
from runtime.errors import ModelError
from runtime.reference import Step
from runtime.weights import Floats


def replay(
    step: Callable[[Tokens, Floats, Floats], Step], tokens: Sequence[int], state_size: int
) -> Floats:
    """The logits [T, V] after each token, from a zero state."""
    h = c = np.zeros((1, state_size), np.float32)
    rows = []
    for token in tokens:
        logits, h, c = step(np.array([token], np.int32), h, c)
        rows.append(logits[0])
    return np.array(rows)


def deviation(engine: Engine) -> tuple[float, float]:
    """The largest distance from a known answer, NaN included, and the distance allowed."""
    answers = engine.manifest.known_answers
    if answers is None:
        raise ModelError("the file holds no known answers. Export it again")
    logits = replay(engine.step, answers.tokens, engine.manifest.state_size)
    found = np.take_along_axis(logits, np.array(answers.probes), -1)
    return float(np.abs(found - answers.logits).max()), answers.tolerance
