"""Triton kernels for a GPU. Only the modules below import Triton."""

from collections.abc import Sequence

from trainables.transformer.blocks import Options

WIDTHS = range(8, 257, 8)  # rows start on 16 bytes, and a tile of whole rows fits in registers
LENGTHS, MOST_HEAD = range(16, 257), 128


def covers(shape: Sequence[int], options: Options) -> bool:
    """Whether the blocks' kernels are written for a stream of this shape. Their offsets have 32 bits."""
    members, batch, length, width = shape
    small = members * batch * length * max(4 * width, options.heads * length) < 2**31
    return width in WIDTHS and width // options.heads <= MOST_HEAD and length in LENGTHS and small
