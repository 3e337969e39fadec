"""Triton kernels for a GPU. Only the modules below import Triton."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from trainables.transformer.blocks import Options


class Limits(NamedTuple):
    """The largest shapes whose tiles fit in registers."""

    width: int
    head: int


LIMITS = {torch.bfloat16: Limits(width=256, head=128), torch.float32: Limits(width=128, head=64)}
LENGTHS = range(16, 257)
WIDTH_MULTIPLE = 8  # so that rows start on 16 bytes
AMPERE = (8, 0)  # older GPUs lack the tensor cores, and the shared memory, that the blocks' kernels need


def covers(shape: Sequence[int], options: Options) -> bool:
    """Whether the blocks' kernels are written for a stream of this shape. Their offsets have 32 bits."""
    members, batch, length, width = shape
    limits = LIMITS.get(options.dtype)
    if limits is None or width > limits.width or width // options.heads > limits.head:
        return False
    largest = members * batch * length * max(4 * width, options.heads * length)
    return width % WIDTH_MULTIPLE == 0 and length in LENGTHS and largest < 2**31
