"""`blocks.plain_dropout` in one pass over memory, for the shapes and GPUs that the blocks' kernels leave out."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainables.transformer.blocks import DropoutSite
from trainables.transformer.kernels.gpu.primitives import dropout
from trainables.transformer.kernels.gpu.tiles import FUSE

BLOCK = 1024


def drop(values: Tensor, seed: Tensor, site: DropoutSite, rate: float) -> Tensor:
    dropped: Tensor = _Drop.apply(values, seed.contiguous(), site, rate)  # type: ignore[no-untyped-call]
    return dropped


class _Drop(torch.autograd.Function):
    """Dropout whose backward pass recomputes the mask, so that it is never stored."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, seed: Tensor, site: DropoutSite, rate: float) -> Tensor:
        ctx.mask = seed, site, rate
        return _launch(values, seed, site, rate)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _launch(grad, *ctx.mask), None, None, None


def _launch(values: Tensor, seed: Tensor, site: DropoutSite, rate: float) -> Tensor:
    values = values.contiguous()
    out = torch.empty_like(values)
    members = len(seed)
    size = values.numel() // members
    length, columns = site.shape[-2:]
    read = range(length)[site.read]
    layout = {"T": length, "COLUMNS": columns, "FIRST": read.start, "STRIDE": read.step, "READ": len(read)}
    grid = triton.cdiv(size, BLOCK), members
    apply_dropout[grid](values, out, seed, size, SITE=site.number, P=rate, BLOCK=BLOCK, **layout, **FUSE)
    return out


@triton.jit(do_not_specialize=["Seed"])
def apply_dropout(
    X: tl.tensor,
    Out: tl.tensor,
    Seed: tl.tensor,
    size: int,
    T: tl.constexpr,
    COLUMNS: tl.constexpr,
    FIRST: tl.constexpr,
    STRIDE: tl.constexpr,
    READ: tl.constexpr,
    SITE: tl.constexpr,
    P: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Apply dropout to X, which holds READ of each sequence's T positions. The mask is indexed over all T."""
    k = tl.program_id(1)
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offsets = k.to(tl.int64) * size + element
    mask = element < size
    row, column = element // COLUMNS, element % COLUMNS
    position = FIRST + (row % READ) * STRIDE
    index = ((row // READ) * T + position) * COLUMNS + column
    x = tl.load(X + offsets, mask, 0.0).to(tl.float32)
    tl.store(Out + offsets, dropout(x, tl.load(Seed + k), SITE, index, P), mask)
