"""`Optimizer.plain_update` in one pass over memory."""

import triton
import triton.language as tl
from torch import Tensor

from trainables.transformer.kernels.gpu.tiles import FUSE

SPAN = 1024


def update(
    flat: Tensor, grad: Tensor, mean: Tensor, square: Tensor, paces: Tensor, decays: Tensor, rates: Tensor
) -> None:
    members, size = flat.shape
    adamw[triton.cdiv(size, SPAN), members](
        flat, grad, mean, square, paces, decays, rates, members, size, SPAN, **FUSE
    )


@triton.jit(do_not_specialize=["K"])
def adamw(
    Flat: tl.tensor,
    Grad: tl.tensor,
    Mean: tl.tensor,
    Square: tl.tensor,
    Paces: tl.tensor,
    Decays: tl.tensor,
    Rates: tl.tensor,
    K: int,
    size: int,
    SPAN: tl.constexpr,
) -> None:
    k, own = tl.program_id(1), tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    at, ok = k.to(tl.int64) * size + own, own < size
    lr, rate1, rate2 = tl.load(Rates + k), tl.load(Rates + K + k), tl.load(Rates + 2 * K + k)
    step_size, eps = tl.load(Rates + 3 * K + k), tl.load(Rates + 4 * K + k)
    flat, grad = tl.load(Flat + at, ok, 0.0), tl.load(Grad + at, ok, 0.0)
    mean, square = tl.load(Mean + at, ok, 0.0), tl.load(Square + at, ok, 0.0)
    pace, decay = tl.load(Paces + at, ok, 0.0), tl.load(Decays + at, ok, 0.0)
    mean += (grad - mean) * rate1
    square += (grad * grad - square) * rate2
    tl.store(Mean + at, mean, ok)
    tl.store(Square + at, square, ok)
    tl.store(Flat + at, flat - flat * lr * decay - mean * step_size * pace / (tl.sqrt_rn(square) + eps), ok)
