"""Matrix products for training.

On x86, PyTorch gives float32 products to MKL, which runs at under half its speed on AMD's CPUs.
These go to oneDNN, through the ops that PyTorch's own compiler calls.
"""

from typing import Any

import torch
from torch import Tensor

_ONEDNN_TYPES = set()
if torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability():
    _ONEDNN_TYPES.add(torch.float32)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        _ONEDNN_TYPES.add(torch.bfloat16)


def product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [N, K] @ matrix [M, K].T + bias, in the matrix's type. The result is float32."""
    x = x.to(matrix.dtype)
    bias = None if bias is None else bias.to(matrix.dtype)
    if x.is_cpu and x.dtype in _ONEDNN_TYPES:
        return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, "none", [], "").float()
    return torch.nn.functional.linear(x, matrix, bias).float()


def for_reuse(matrix: Tensor, rows: int) -> Tensor:
    """The matrix, laid out for many products with this many rows."""
    if matrix.is_cpu and matrix.dtype in _ONEDNN_TYPES:
        return torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), rows)
    return matrix


class Linear(torch.autograd.Function):
    """`product` with its gradients, all three multiplied in `dtype`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
        x, matrix = x.detach().to(dtype), matrix.detach().to(dtype)
        ctx.saved = x, matrix
        return product(x, matrix, bias.detach())

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = ctx.saved
        rounded = d_result.to(matrix.dtype).contiguous()
        return product(rounded, matrix.T), product(x.T, rounded.T).T, d_result.sum(0), None
