"""int8 with a scale for every few weights, for models that lose too much with one scale a row.

The engine expands such a matrix to float32, so h is not rounded either. It is slower.
"""

from dataclasses import dataclass

import numpy as np

from runtime.model.packed import BLOCK, UNIT, Dense
from runtime.model.weights import Floats


@dataclass(frozen=True, eq=False)
class BlockDense(Dense):
    """`scale` is [N, blocks]. The last block of a row may be shorter."""

    def real(self) -> Floats:
        return self.values * self.scale.repeat(BLOCK, 1)[:, : self.values.shape[1]]


def round_in_blocks(dense: Dense) -> BlockDense:
    """Round a float32 matrix to nearest."""
    columns = np.arange(dense.values.shape[1])
    largest = np.maximum.reduceat(np.abs(dense.values), columns[::BLOCK], 1)
    scale = np.maximum(largest / UNIT, 1e-8)
    values = np.rint(dense.values / scale[:, columns // BLOCK]).astype(np.int8)
    return BlockDense(values, scale, dense.bias, 8)
