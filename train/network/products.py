"""Matrix products for training.

On x86, PyTorch gives float32 products to MKL, which runs at under half its speed on AMD's CPUs.
These go to oneDNN, through the ops that PyTorch's own compiler calls.
"""

from typing import Any

import torch
from torch import Tensor


def _onednn_product(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, matrix, bias, "none", [], "")


def _onednn_layout(matrix: Tensor, rows: int) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), rows)


def _onednn_works(dtype: torch.dtype) -> bool:
    """The ops are private, so any release of PyTorch may drop or change them."""
    x = torch.arange(6, dtype=dtype, device="cpu").view(2, 3)
    try:
        results = (_onednn_product(x, matrix, x[:, 0] + 1) for matrix in (x, _onednn_layout(x, 2)))
        return all(result.tolist() == [[6, 18], [15, 54]] for result in results)
    except (AttributeError, RuntimeError, TypeError):
        return False


_CPU = torch.backends.cpu.get_cpu_capability()
ONEDNN_TYPES = set(filter(_onednn_works, (torch.float32, torch.bfloat16) if "AVX" in _CPU else ()))

# These kernels give each thread whole sums, so their rounding does not depend on the threads.
SAME_ON_ANY_THREADS = torch.float32 in ONEDNN_TYPES


def product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [N, K] @ matrix [M, K].T + bias, all of one type."""
    if x.is_cpu and x.dtype in ONEDNN_TYPES:
        return _onednn_product(x, matrix, bias)
    return torch.nn.functional.linear(x, matrix, bias)


def prepacked(matrix: Tensor, rows: int) -> Tensor:
    """The matrix, laid out for many products with this many rows."""
    if matrix.dtype == torch.float32 and not matrix.is_contiguous():
        return matrix  # laying this one out costs more than it saves
    if matrix.is_cpu and matrix.dtype in ONEDNN_TYPES:
        return _onednn_layout(matrix, rows)
    return matrix


def matrix_gradient(x: Tensor, d_result: Tensor) -> Tensor:
    if x.dtype == torch.bfloat16:  # which PyTorch gives to oneDNN itself, with no copies
        return d_result.T @ x
    return product(x.T, d_result.T).T


def linear(x: Tensor, matrix: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
    """`product` with gradients, all multiplied in `dtype`."""
    return _Linear.apply(x.to(dtype), matrix.to(dtype), bias.to(dtype))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, matrix)
        return product(x, matrix, bias)

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = ctx.saved_tensors
        return product(d_result, matrix.T), matrix_gradient(x, d_result), d_result.sum(0)
