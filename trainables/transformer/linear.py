"""Each member's own linear layer."""

from typing import Any

import torch
from torch import Tensor

# MKL, which `bmm` calls, leaves AVX-512 unused on AMD's processors. oneDNN uses it, and is twice as fast.
ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Multiplications in a member's product. Below this, the call costs more than it saves.
ONEDNN_MIN_WORK = 2**20


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a weight (K, in, out) and a bias (K, out) to x (K, ..., in)."""
    rows = x.flatten(1, -2)
    large = rows.shape[1] * weight.shape[1] * weight.shape[2] >= ONEDNN_MIN_WORK
    if ONEDNN and large and x.is_cpu and x.dtype == torch.float32:
        y: Tensor = _OneDnn.apply(rows, weight, bias)  # type: ignore[no-untyped-call]
    else:
        y = torch.baddbmm(bias[:, None], rows, weight)
    return y.view(*x.shape[:-1], -1)


class _OneDnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _matmul(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad_x = _matmul(grad, weight.mT) if needs_x else None
        grad_weight = None
        if needs_weight:  # the left operand is copied, so it should be the narrower
            x_is_narrower = x.shape[2] <= grad.shape[2]
            grad_weight = _matmul(x.mT, grad) if x_is_narrower else _matmul(grad.mT, x).mT
        grad_bias = grad.sum(1) if needs_bias else None
        return grad_x, grad_weight, grad_bias


def _matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `a @ b + bias` by oneDNN, one member at a time."""
    products = [
        torch.ops.mkldnn._linear_pointwise(a[k], b[k].T, None if bias is None else bias[k], "none", [], "")
        for k in range(len(a))
    ]
    return torch.stack(products) if len(products) > 1 else products[0][None]
