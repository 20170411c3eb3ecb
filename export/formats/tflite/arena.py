"""TFLite Micro's arena: where each tensor lies in it, and how large it must be.

The file carries its own plan, as Vela's files do, so the size is known at export.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator, TensorType
from numpy.typing import NDArray

PLAN = "OfflineMemoryAllocation"  # int32: version, subgraph, count, then each offset or -1

TYPES = {getattr(TensorType, name.upper()): name for name in ("uint8", "int8", "int16", "int32")}

_ALIGNMENT = 16


# The interpreter's own bytes, with 64-bit pointers; a 32-bit device needs fewer.
_FIXED = 2048
_EACH_TENSOR = 24
_EACH_OPERATOR = 176
_EACH_CHANNEL = 8  # a product's multiplier and shift for one output
_EACH_INT8_SUM = 4  # the sum of that output's weights, which CMSIS-NN's kernel keeps
_PLANNING_EACH_TENSOR = 80
_PREPARING_EACH_CHANNEL = 8  # the zero points of the weights and of the bias


def plan(tensors: Sequence[Any], operators: Sequence[Any], outputs: Sequence[int]) -> NDArray[Any]:
    """The largest first, each at the lowest offset that is free for as long as it lives."""
    first_use = {
        index: time for time, operator in enumerate(operators) for index in operator.outputs
    }
    last_use = dict(first_use)  # of a part that a split gives and nothing reads
    last_use |= {index: time for time, op in enumerate(operators) for index in op.inputs}
    last_use |= dict.fromkeys(outputs, len(operators))
    sizes = {index: _bytes(tensor) for index, tensor in enumerate(tensors) if not tensor.buffer}
    placed: dict[int, int] = {}
    for index in sorted(sizes, key=lambda index: -sizes[index]):
        offset = 0
        for other in sorted(placed, key=placed.__getitem__):
            overlap = (
                first_use.get(index, 0) <= last_use[other]
                and first_use.get(other, 0) <= last_use[index]
            )
            if overlap and placed[other] < offset + sizes[index]:
                offset = max(offset, placed[other] + sizes[other])
        placed[index] = offset
    return np.array([0, 0, len(tensors), *(placed.get(i, -1) for i in range(len(tensors)))], "<i4")


def offsets(model: Any) -> list[int]:
    """Where the plan of a parsed file puts each tensor; -1 for a constant."""
    (entry,) = (entry for entry in model.metadata if entry.name == PLAN.encode())
    return list(map(int, model.buffers[entry.buffer].data.view("<i4")[3:]))


def required_bytes(model: Any) -> int:
    """An arena that suffices for a parsed file that has a plan, in whole KiB."""
    tensors, operators = model.subgraphs[0].tensors, model.subgraphs[0].operators
    planned = max(at + _bytes(t) for at, t in zip(offsets(model), tensors, strict=True) if at >= 0)
    products = [
        tensors[operator.outputs[0]]
        for operator in operators
        if model.operatorCodes[operator.opcodeIndex].builtinCode == BuiltinOperator.FULLY_CONNECTED
    ]
    kept = _FIXED + _EACH_TENSOR * len(tensors) + _EACH_OPERATOR * len(operators)
    preparing = 0
    for product in products:
        channels = int(product.shape[-1])
        kept += channels * (_EACH_CHANNEL + _EACH_INT8_SUM * (product.type == TensorType.INT8))
        preparing = max(preparing, channels * _PREPARING_EACH_CHANNEL)
    # Preparing, planning and running take turns in the same memory.
    shared = max(preparing, _PLANNING_EACH_TENSOR * len(tensors), planned)
    return _round_up(kept + shared, 1024)


def _bytes(tensor: Any) -> int:
    item = np.dtype(TYPES[tensor.type]).itemsize
    return _round_up(math.prod(map(int, tensor.shape)) * item, _ALIGNMENT)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
