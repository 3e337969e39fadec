"""Kernels for a core and for a GPU. Each has a twin in plain PyTorch, and is used only once it agrees with it."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import torch

import sweeper
from sweeper.nn import Optimizer
from trainables.transformer.blocks import Options
from trainables.transformer.kernels import check, gpu
from trainables.transformer.model import Transformer

# For each kernel that was checked: what is wrong with it, or None if it is installed.
Faults = dict[str, str | None]


def install(model: Transformer, optimizer: Optimizer, batch: int, trials: Sequence[sweeper.Trial]) -> None:
    """Install the kernels that cover this stack and pass their check."""
    shape = len(model.flat), batch, model.layout.interface.length, model.layout.model.width
    faults: Faults = {}
    if trials[0].fast_paths and model.flat.is_cuda:
        faults = _install_on_gpu(model, optimizer, shape)
    elif trials[0].fast_paths:
        faults = _install_on_cpu(model, shape)
    installed = [name for name, fault in faults.items() if not fault]
    warnings = [
        f"The {name} kernels {fault}, so they are not used." for name, fault in faults.items() if fault
    ]
    for trial in trials:
        trial.info["kernels"] = ", ".join(installed) or "none"
        trial.warnings += warnings


def _install_on_cpu(model: Transformer, shape: Sequence[int]) -> Faults:
    if model.options.dtype != torch.float32 or torch.get_num_threads() > 1:
        return {}
    from trainables.transformer.kernels.cpu import fused

    if not fused.covers(shape):
        return {}
    # One compiled form serves every shape, so a tiny one checks it.
    fault = check.blocks(fused.blocks, "cpu", 7, 10, replace(model.options, heads=2))
    if not fault:
        model.blocks = fused.blocks
    return {"blocks": fault}


def _install_on_gpu(model: Transformer, optimizer: Optimizer, shape: Sequence[int]) -> Faults:
    if model.flat.dtype != torch.float32:
        return {}
    if not find_spec("triton"):
        return {"Triton": "need Triton, which is not installed"}
    from trainables.transformer.kernels.gpu import adamw, fused

    device = str(model.flat.device)
    options = model.options
    faults = {"adamw": check.adamw(adamw.update, device)}
    if not faults["adamw"]:
        optimizer.update = adamw.update
    _, _, length, width = shape
    if gpu.covers(shape, options) and torch.cuda.get_device_capability() >= gpu.AMPERE:
        faults["blocks"] = check.blocks(fused.blocks, device, length, width, options)
        if not faults["blocks"]:
            model.blocks = fused.blocks
            return faults
    if options.dropout:
        faults["dropout"] = check.blocks(fused.unfused, device, length, width, options)
        if not faults["dropout"]:
            model.blocks = fused.unfused
    return faults


def examine() -> str:
    """Check the kernels for `sweeper doctor`. On a GPU the check is at the recycling paper's shape."""
    if not torch.cuda.is_available():
        from trainables.transformer.kernels.cpu.fused import blocks

        fault = check.blocks(blocks, "cpu", 7, 10, Options(2, "gelu", 0.1, torch.float32))
        device = "this processor"
        advice = "Numba needs a folder to cache them in: set NUMBA_CACHE_DIR."
    elif find_spec("triton"):
        from trainables.transformer.kernels.gpu import adamw, fused

        kernels = fused.blocks if torch.cuda.get_device_capability() >= gpu.AMPERE else fused.unfused
        fault = check.adamw(adamw.update, "cuda")
        for dtype in (torch.float32, torch.bfloat16):
            fault = fault or check.blocks(kernels, "cuda", 99, 128, Options(8, "relu", 0.1, dtype))
        device = torch.cuda.get_device_name()
        advice = "Triton needs gcc, and a GPU that it supports."
    else:
        fault = "need Triton"
        advice = "Run: pip install triton"
    if fault:
        raise RuntimeError(f"They {fault}, so training takes the plain path. {advice}")
    return f"They agree with plain PyTorch on {device}."
