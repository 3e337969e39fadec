"""Each member's own linear layer."""

from typing import Any

import torch
from torch import Tensor

# MKL, which `bmm` calls, leaves AVX-512 unused on AMD's processors. oneDNN uses it, and is twice as fast.
ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
ONEDNN_FROM = 2**20  # multiplications in a member's product; below this the call costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(K, ..., in) through a (K, in, out) matrix and a (K, out) bias."""
    rows = x.flatten(1, -2)
    large = rows.shape[1] * weight.shape[1] * weight.shape[2] >= ONEDNN_FROM
    if ONEDNN and large and x.is_cpu and x.dtype == torch.float32:
        y: Tensor = _OneDnn.apply(rows, weight, bias)  # type: ignore[no-untyped-call]
    else:
        y = torch.baddbmm(bias[:, None], rows, weight)
    return y.view(*x.shape[:-1], -1)


class _OneDnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        for_matrix = None
        if for_weight:  # the left operand is copied, so it should be the narrower
            narrow = x.shape[2] <= grad.shape[2]
            for_matrix = _product(x.mT, grad) if narrow else _product(grad.mT, x).mT
        return _product(grad, weight.mT) if for_x else None, for_matrix, grad.sum(1) if for_bias else None


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    products = [
        torch.ops.mkldnn._linear_pointwise(a[k], b[k].T, None if bias is None else bias[k], "none", [], "")
        for k in range(len(a))
    ]
    return torch.stack(products) if len(products) > 1 else products[0][None]
