"""Checks the kernels against plain PyTorch, on the device that is about to use them.

Each check returns what is wrong, worded to follow "The kernels", or None.
"""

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

MEMBERS = 2
LAYERS = 2
SEQUENCES = 5
# A kernel's error against float64 may be this many times plain PyTorch's, plus the floor.
ERROR_FACTOR = 2
ERROR_FLOOR = 1e-5
# Deviations between a ReLU's input and 0. Nearer, rounding could flip it, and look like a fault.
RELU_MARGIN = 6


@cache
def blocks(kernels: Blocks, device: str, length: int, width: int, options: Options) -> str | None:
    """Check the blocks' kernels in training, through frozen blocks, and in evaluation."""
    generator = torch.Generator().manual_seed(0)
    x, grad = torch.randn(2, MEMBERS, SEQUENCES, length, width, generator=generator)
    seeds = torch.randint(2**31, (MEMBERS, LAYERS), generator=generator, dtype=torch.int32).to(device)
    weights = []
    for inputs, outputs in ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)):
        weights.append(torch.randn(MEMBERS, LAYERS, inputs, outputs, generator=generator) / inputs**0.5)
        weights.append(torch.randn(MEMBERS, LAYERS, outputs, generator=generator) / 10)
    if options.activation == "relu":
        layer = Weights(*weights)
        weights = list(layer._replace(up_bias=RELU_MARGIN * layer.up_bias.sign()))

    def run(function: Blocks, weights_dtype: torch.dtype, compute_dtype: torch.dtype) -> list[Tensor]:
        leaves = [tensor.to(device, weights_dtype).requires_grad_() for tensor in (x, *weights)]
        stream = leaves[0]
        trainable = Weights(*leaves[1:])
        frozen = Weights(*(weight.detach() for weight in trainable))
        training = replace(options, dtype=compute_dtype)
        y = function(stream, trainable, seeds, training, plain.EVERY)
        y_frozen = function(stream, frozen, seeds, training, plain.EVERY)
        with torch.no_grad():
            y_evaluated = function(stream, trainable, seeds, replace(training, dropout=0), plain.EVERY)
        grad_y = grad.to(device, weights_dtype)
        grads = torch.autograd.grad(y, leaves, grad_y)
        grads_frozen = torch.autograd.grad(y_frozen, stream, grad_y)
        return [y, y_evaluated, *grads, *grads_frozen]

    exact = run(plain.blocks, torch.float64, torch.float64)
    twin = run(plain.blocks, torch.float32, options.dtype)
    return _fault(lambda: run(kernels, torch.float32, options.dtype), twin, exact)


@cache
def adamw(kernel: Callable[..., None], device: str) -> str | None:
    """Check the optimizer's kernel on one update."""
    generator = torch.Generator().manual_seed(0)
    flat, grad, exp_avg, exp_avg_sq, lr_scale, decays = torch.randn(6, 3, 2000, generator=generator)
    coefficients = torch.rand(5, 3, 1, generator=generator)

    def run(update: Callable[..., None], dtype: torch.dtype) -> list[Tensor]:
        inputs = flat, grad, exp_avg, exp_avg_sq.abs(), lr_scale, decays, coefficients
        copies = [tensor.to(device, dtype, copy=True) for tensor in inputs]
        update(*copies)
        new_flat, _, new_exp_avg, new_exp_avg_sq, *_ = copies
        return [new_flat, new_exp_avg, new_exp_avg_sq]

    exact = run(Optimizer.plain_update, torch.float64)
    twin = run(Optimizer.plain_update, torch.float32)
    return _fault(lambda: run(kernel, torch.float32), twin, exact)


def _fault(
    kernels: Callable[[], list[Tensor]], twin: Sequence[Tensor], exact: Sequence[Tensor]
) -> str | None:
    """Run the kernels, and compare their error against the `exact` results with the `twin`'s."""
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
    for result, twin_result, exact_result in zip(results, twin, exact, strict=True):
        kernel_error = _relative_error(result, exact_result)
        allowed = ERROR_FACTOR * _relative_error(twin_result, exact_result) + ERROR_FLOOR
        if not kernel_error <= allowed:  # this form also catches NaN
            return f"disagree with plain PyTorch (relative error {kernel_error:.1e}, and {allowed:.1e} is allowed)"
    return None


def _gpu_still_works() -> bool:
    """Whether CUDA is usable. After some errors, such as a bad address, every call of the process fails."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _relative_error(actual: Tensor, exact: Tensor) -> float:
    return float((actual.detach() - exact.detach()).norm() / exact.detach().norm())
