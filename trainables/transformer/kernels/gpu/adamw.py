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
    k = tl.program_id(1)
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offsets = k.to(tl.int64) * size + element
    mask = element < size
    lr = tl.load(Coefficients + k)
    one_minus_beta1 = tl.load(Coefficients + K + k)
    one_minus_beta2 = tl.load(Coefficients + 2 * K + k)
    step_size = tl.load(Coefficients + 3 * K + k)
    eps = tl.load(Coefficients + 4 * K + k)
    flat = tl.load(Flat + offsets, mask, 0.0)
    grad = tl.load(Grad + offsets, mask, 0.0)
    exp_avg = tl.load(ExpAvg + offsets, mask, 0.0)
    exp_avg_sq = tl.load(ExpAvgSq + offsets, mask, 0.0)
    scale = tl.load(LrScale + offsets, mask, 0.0)
    decay = tl.load(Decays + offsets, mask, 0.0)
    exp_avg += (grad - exp_avg) * one_minus_beta1
    exp_avg_sq += (grad * grad - exp_avg_sq) * one_minus_beta2
    tl.store(ExpAvg + offsets, exp_avg, mask)
    tl.store(ExpAvgSq + offsets, exp_avg_sq, mask)
    tl.store(
        Flat + offsets,
        flat - flat * lr * decay - exp_avg * step_size * scale / (tl.sqrt_rn(exp_avg_sq) + eps),
        mask,
    )
