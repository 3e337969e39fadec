"""The settings under which a GPU repeats a computation bit for bit, in the precision that was asked for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
import torch.utils.deterministic

WARN = (
    1  # torch's mode that takes a deterministic algorithm where there is one, and warns where there is none
)


def deterministic(device: str) -> AbstractContextManager[None]:
    """By default a GPU adds some sums in any order, an embedding's gradient among them, and cuDNN uses TF32."""
    return nullcontext() if device == "cpu" else _on_gpu()


@contextmanager
def _on_gpu() -> Iterator[None]:
    mode, fills = torch.get_deterministic_debug_mode(), torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode(max(mode, WARN))
    # That mode would also write NaN over every new buffer.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.utils.deterministic.fill_uninitialized_memory = fills  # type: ignore[attr-defined]
