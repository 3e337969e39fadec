"""The kernels against their twins, on the device that is about to use them. Each check says what is wrong."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from sweeper import FastPathError
from sweeper.nn import Optimizer
from trainables.transformer import blocks as plain
from trainables.transformer.blocks import Options, Weights
from trainables.transformer.model import Blocks

MEMBERS, LAYERS, SEQUENCES = 2, 2, 5
SLACK, FLOOR = 2, 1e-5  # a kernel may be this many times as far from float64 as its twin is, plus this
FAR = 6  # deviations between a ReLU's input and 0. Nearer, rounding could flip it, and look like a fault


@cache
def blocks(kernels: Blocks, device: str, length: int, width: int, options: Options) -> str | None:
    """Forward and backward: as it trains, as it passes through frozen blocks, and as it evaluates."""
    random = torch.Generator().manual_seed(0)
    x, grad = torch.randn(2, MEMBERS, SEQUENCES, length, width, generator=random)
    seeds = torch.randint(2**31, (MEMBERS, LAYERS), generator=random, dtype=torch.int32).to(device)
    weights = []
    for inputs, outputs in ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)):
        weights.append(torch.randn(MEMBERS, LAYERS, inputs, outputs, generator=random) / inputs**0.5)
        weights.append(torch.randn(MEMBERS, LAYERS, outputs, generator=random) / 10)
    if options.activation == "relu":
        layer = Weights(*weights)
        weights = list(layer._replace(up_bias=FAR * layer.up_bias.sign()))

    def run(function: Blocks, high: torch.dtype, low: torch.dtype) -> list[Tensor]:
        stream, *layers = leaves = [t.to(device, high).requires_grad_() for t in (x, *weights)]
        chosen, g = replace(options, dtype=low), grad.to(device, high)
        y = function(stream, Weights(*layers), seeds, chosen, plain.EVERY)
        frozen = function(stream, Weights(*(w.detach() for w in layers)), seeds, chosen, plain.EVERY)
        with torch.no_grad():
            evaluated = function(stream, Weights(*layers), seeds, replace(chosen, dropout=0), plain.EVERY)
        return [y, evaluated, *torch.autograd.grad(y, leaves, g), *torch.autograd.grad(frozen, stream, g)]

    exact = run(plain.blocks, torch.float64, torch.float64)
    twin = run(plain.blocks, torch.float32, options.dtype)
    return _fault(lambda: run(kernels, torch.float32, options.dtype), twin, exact)


@cache
def adamw(kernel: Callable[..., None], device: str) -> str | None:
    random = torch.Generator().manual_seed(0)
    flat, grad, exp_avg, exp_avg_sq, lr_scale, decays = torch.randn(6, 3, 2000, generator=random)
    coefficients = torch.rand(5, 3, 1, generator=random)

    def run(update: Callable[..., None], dtype: torch.dtype) -> list[Tensor]:
        tensors = [
            t.to(device, dtype, copy=True)
            for t in (flat, grad, exp_avg, exp_avg_sq.abs(), lr_scale, decays, coefficients)
        ]
        update(*tensors)
        return [tensors[0], *tensors[2:4]]

    exact, twin = run(Optimizer.plain_update, torch.float64), run(Optimizer.plain_update, torch.float32)
    return _fault(lambda: run(kernel, torch.float32), twin, exact)


def _fault(
    kernels: Callable[[], list[Tensor]], twin: Sequence[Tensor], exact: Sequence[Tensor]
) -> str | None:
    try:
        results = kernels()
        if twin[0].is_cuda:
            torch.cuda.synchronize()
    except torch.OutOfMemoryError:  # it says nothing of the kernels, and may be other jobs' doing
        raise
    except Exception as error:  # too little shared memory, an old device, no C compiler for the launcher
        if twin[0].is_cuda and not _gpu_still_works():
            raise FastPathError("A kernel failed on this GPU.") from error
        return f"can't run on this device ({type(error).__name__}: {str(error).strip()[:150]})"
    for got, usual, want in zip(results, twin, exact, strict=True):
        ours, allowed = _error(got, want), SLACK * _error(usual, want) + FLOOR
        if not ours <= allowed:
            return f"disagree with plain PyTorch (relative error {ours:.1e}, and {allowed:.1e} is allowed)"
    return None


def _gpu_still_works() -> bool:
    """After some errors, such as a bad address, every CUDA call of the process fails."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _error(got: Tensor, want: Tensor) -> float:
    return float((got.detach() - want.detach()).norm() / want.detach().norm())
