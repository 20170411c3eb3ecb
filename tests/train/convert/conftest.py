import numpy as np
import pytest

from runtime.model import reference


@pytest.fixture(scope="session")
def last_step():
    """Logits, h and c after feeding tokens [B, T] to zero states."""

    def run(weights, tokens):
        h = c = np.zeros((len(tokens), sum(weights.widths)), np.float32)
        for column in np.asarray(tokens).T:
            logits, h, c = reference.step(weights, column, h, c)
        return logits, h, c

    return run
