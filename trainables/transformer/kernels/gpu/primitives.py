"""What several kernels compute, on tiles that are already on the chip."""

import triton
import triton.language as tl


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor | None = None) -> tl.tensor:
    """Return `total + a @ b`. Triton would round float32 to TF32; three TF32 products keep nearly all its bits."""
    return tl.dot(a, b, total, input_precision="tf32x3")


@triton.jit
def dropout(
    x: tl.tensor, seed: tl.tensor, SITE: tl.constexpr, index: tl.tensor, P: tl.constexpr
) -> tl.tensor:
    """Apply dropout, with the mask of `blocks.dropout_mask`."""
    if P > 0:
        h = index.to(tl.uint32) * 0x2C1B3C6D + (seed.to(tl.uint32) + SITE * 0x1B873593)
        h = (h ^ (h >> 16)) * 0x7FEB352D
        h = (h ^ (h >> 15)) * 0x297A2D39
        x = tl.where(h.to(tl.int32, bitcast=True) >= int(P * 2**32) - 2**31, x * (1 / (1 - P)), 0.0)
    return x


@triton.jit
def activate(x: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the activation and its derivative."""
    if KIND == "relu":
        y = tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
        slope = tl.where(x > 0, 1.0, 0.0)
    elif KIND == "gelu":
        cdf = 0.5 + 0.5 * tl.erf(x * 0.70710678)
        y = x * cdf
        slope = cdf + x * 0.39894228 * tl.exp(-0.5 * x * x)
    else:  # (1 + tanh(u)) / 2 is sigmoid(2u)
        s = tl.sigmoid(x * (1.5957691 + 0.07135481 * x * x))
        y = x * s
        slope = s + y * (1 - s) * (1.5957691 + 0.21406444 * x * x)
    return y, slope


@triton.jit
def span(start: tl.tensor, N: tl.constexpr, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return SIZE indices from `start`, and which are below N. Where SIZE divides N, the mask compiles to nothing."""
    indices = start + tl.arange(0, SIZE)
    mask = tl.full([SIZE], 1, tl.int1)
    if N % SIZE != 0:
        mask = indices < N
    return indices, mask


@triton.jit
def normalise(x: tl.tensor, col_mask: tl.tensor, D: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the layer norm of each row, and its scale. Columns outside `col_mask` are zeros, and stay so."""
    x = tl.where(col_mask, x - tl.sum(x, 1)[:, None] / D, 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1) / D + 1e-5)
    return x * scale[:, None], scale


@triton.jit
def normalise_back(g: tl.tensor, n: tl.tensor, scale: tl.tensor, D: tl.constexpr) -> tl.tensor:
    return (g - tl.sum(g, 1)[:, None] / D - n * (tl.sum(g * n, 1)[:, None] / D)) * scale[:, None]


@triton.jit
def tile(M: int, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's member, its rows among that member's M and in the stack, and which of them exist."""
    k = tl.program_id(1)
    member_rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    return k, member_rows, k * M + member_rows, member_rows < M
