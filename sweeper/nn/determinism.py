"""The settings under which a GPU repeats a computation bit for bit, in the precision that was asked for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
import torch.utils.deterministic

# torch's mode that takes a deterministic algorithm where there is one, and warns where there is none
WARN = 1


def deterministic(device: str) -> AbstractContextManager[None]:
    """Return a context in which a GPU adds every sum in one order, and cuDNN does not round float32 to TF32."""
    return nullcontext() if device == "cpu" else _on_gpu()


@contextmanager
def _on_gpu() -> Iterator[None]:
    cudnn = torch.backends.cudnn
    mode = torch.get_deterministic_debug_mode()
    # Reading `allow_tf32` raises once a user has set `fp32_precision`, but setting it sets both.
    allowed_tf32 = cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    with ExitStack() as undo:
        undo.callback(torch.set_deterministic_debug_mode, mode)
        torch.set_deterministic_debug_mode(max(mode, WARN))
        undo.callback(setattr, cudnn, "allow_tf32", allowed_tf32)
        cudnn.allow_tf32 = False
        undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = False
        # The deterministic mode would also write NaN over every new buffer.
        options: Any = torch.utils.deterministic
        undo.callback(setattr, options, "fill_uninitialized_memory", options.fill_uninitialized_memory)
        options.fill_uninitialized_memory = False
        yield
