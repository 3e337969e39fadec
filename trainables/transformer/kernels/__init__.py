"""Triton kernels for a GPU. Each has a twin in plain PyTorch, and is used only once it agrees with it.

Only the modules below import Triton, so a CPU needs neither it nor a compiler.
"""

from collections.abc import Sequence
from importlib.util import find_spec

import torch

import sweeper
from sweeper.nn import Optimizer
from trainables.transformer.blocks import Options
from trainables.transformer.model import Transformer

WIDTHS = range(8, 257, 8)  # rows start on 16 bytes, and a tile of whole rows fits in registers
LENGTHS, MOST_HEAD = range(16, 257), 128


def covers(shape: Sequence[int], options: Options) -> bool:
    """Whether the blocks' kernels are written for a stream of this shape. Their offsets have 32 bits."""
    members, batch, length, width = shape
    small = members * batch * length * max(4 * width, options.heads * length) < 2**31
    return width in WIDTHS and width // options.heads <= MOST_HEAD and length in LENGTHS and small


def install(model: Transformer, optimizer: Optimizer, batch: int, trials: Sequence[sweeper.Trial]) -> None:
    """Put in the kernels that cover this stack and pass their check."""
    used: list[str] = []
    problems: list[str] = []
    if model.flat.is_cuda and model.flat.dtype == torch.float32:
        if find_spec("triton"):
            used, problems = _install(model, optimizer, batch)
        else:
            problems = ["Triton is not installed, so training takes the plain path."]
    for trial in trials:
        trial.info["kernels"] = ", ".join(used) or "none"
        trial.warnings += problems


def _install(model: Transformer, optimizer: Optimizer, batch: int) -> tuple[list[str], list[str]]:
    from trainables.transformer.kernels import adamw, check, fused

    length, width, options = model.layout.interface.length, model.layout.model.width, model.options
    device = str(model.flat.device)
    faults = {"adamw": check.adamw(device)}
    if options.dtype == torch.bfloat16 and covers((len(model.flat), batch, length, width), options):
        faults["blocks"] = check.blocks(device, length, width, options)
    used = [name for name, fault in faults.items() if fault is None]
    if "adamw" in used:
        optimizer.update = adamw.update
    if "blocks" in used:
        model.blocks = fused.blocks
    return used, [
        f"The {name} kernels {fault}, so they are not used." for name, fault in faults.items() if fault
    ]


def examine() -> str:
    """For `sweeper doctor`: the kernels' check, at the recycling paper's shape."""
    if not torch.cuda.is_available():
        return "Not used, as there is no GPU."
    if not find_spec("triton"):
        raise RuntimeError(
            "Triton is not installed, so training takes the plain path. Run: pip install triton"
        )
    from trainables.transformer.kernels import check

    if fault := check.adamw("cuda") or check.blocks("cuda", 99, 128, Options(8, "relu", 0.1, torch.bfloat16)):
        raise RuntimeError(
            f"They {fault}, so training takes the plain path. They need Ampere or later, and gcc."
        )
    return f"They agree with plain PyTorch on {torch.cuda.get_device_name()}."
