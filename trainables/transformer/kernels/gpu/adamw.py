"""`Optimizer.plain_update` in one pass over memory."""

import triton
import triton.language as tl
from torch import Tensor

from trainables.transformer.kernels.gpu.tiles import FUSE

BLOCK = 1024


def update(
    flat: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    lr_scale: Tensor,
    decays: Tensor,
    coefficients: Tensor,
) -> None:
    members, size = flat.shape
    adamw[triton.cdiv(size, BLOCK), members](
        flat, grad, exp_avg, exp_avg_sq, lr_scale, decays, coefficients, members, size, BLOCK, **FUSE
    )


@triton.jit(do_not_specialize=["K"])
def adamw(
    Flat: tl.tensor,
    Grad: tl.tensor,
    ExpAvg: tl.tensor,
    ExpAvgSq: tl.tensor,
    LrScale: tl.tensor,
    Decays: tl.tensor,
    Coefficients: tl.tensor,
    K: int,
    size: int,
    BLOCK: tl.constexpr,
) -> None:
    k, element = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offsets, mask = k.to(tl.int64) * size + element, element < size
    lr, rate1, rate2 = (
        tl.load(Coefficients + k),
        tl.load(Coefficients + K + k),
        tl.load(Coefficients + 2 * K + k),
    )
    step_size, eps = tl.load(Coefficients + 3 * K + k), tl.load(Coefficients + 4 * K + k)
    flat, grad = tl.load(Flat + offsets, mask, 0.0), tl.load(Grad + offsets, mask, 0.0)
    exp_avg, exp_avg_sq = tl.load(ExpAvg + offsets, mask, 0.0), tl.load(ExpAvgSq + offsets, mask, 0.0)
    scale, decay = tl.load(LrScale + offsets, mask, 0.0), tl.load(Decays + offsets, mask, 0.0)
    exp_avg += (grad - exp_avg) * rate1
    exp_avg_sq += (grad * grad - exp_avg_sq) * rate2
    tl.store(ExpAvg + offsets, exp_avg, mask)
    tl.store(ExpAvgSq + offsets, exp_avg_sq, mask)
    tl.store(
        Flat + offsets,
        flat - flat * lr * decay - exp_avg * step_size * scale / (tl.sqrt_rn(exp_avg_sq) + eps),
        mask,
    )
