"""Tile sizes, by rule from the shape and the device, so that nothing is tuned at a start.

At width 128 with heads of 16, the rules give the tiles that were fastest for eight models on an H100.
For other shapes they keep a thread's registers and a program's shared memory near what those take.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
import triton

Launch = dict[str, int]
LEAST = 16  # the shortest side of a product on the tensor cores
HELD = 128 * 128  # numbers in the largest tile that a program holds


class Chip(NamedTuple):
    shared: int  # bytes of shared memory that a program may take
    processors: int


H100 = Chip(227 * 1024, 132)


class Tiles(NamedTuple):
    """Each kernel's constants and launch options."""

    norm_qkv: Launch
    attend: Launch
    tail: Launch
    tail_back: Launch
    attend_back: Launch
    norm_qkv_back: Launch
    weight_grad: Launch


@cache
def chip(device: torch.device) -> Chip:
    if device.type != "cuda":  # Triton's interpreter
        return H100
    found = triton.runtime.driver.active.utils.get_device_properties(device.index)
    return Chip(found["max_shared_mem"], found["multiprocessor_count"])


def choose(length: int, width: int, heads: int, chip: Chip) -> Tiles:
    wide, head = padded(width), padded(width // heads)
    side = min(wide, HELD // wide)  # of a slice of a matrix whose other side is whole
    units = math.gcd(4 * width, HELD // 2 // max(wide, 128))
    rows, warps = min(128, HELD // wide), 4 if wide <= 128 else 8

    def stages(held_rows: int) -> int:
        """Slices of the MLP's two matrices in flight, beside the rows that stay. A number has 2 bytes."""
        return max(1, min(3, (chip.shared // (2 * wide) - held_rows) // (2 * units)))

    qkv = {"WIDE": wide, "ROWS": 64, "SIDE": side, "num_warps": warps, "num_stages": 1}
    mlp = {"WIDE": wide, "SIDE": side, "UNITS": units}
    keys = min(64, padded(-(-length // 2)))
    return Tiles(
        norm_qkv=qkv,
        attend={"HEAD": head, "ROWS": 32, "num_warps": 2 if head <= 64 else 4, "num_stages": 2},
        tail=mlp | {"ROWS": 64, "num_warps": warps, "num_stages": stages(64)},
        tail_back=mlp | {"ROWS": rows, "num_warps": 8, "num_stages": stages(2 * rows)},
        attend_back={"HEAD": head, "ROWS": 16, "KEYS": keys, "num_warps": head // 16, "num_stages": 2},
        norm_qkv_back=qkv,
        weight_grad={
            "ROWS": 32,
            "SIDE": min(wide, 128),
            "num_warps": 8 if wide >= 128 else 4,
            "num_stages": 4,
        },
    )


def splits(programs: int, tokens: int, chip: Chip) -> int:
    """Into how many parts the tokens are cut, so that a few models' weight gradients still fill the chip.

    Every part is written out and summed, which is why there are not more.
    """
    filling = max(2, 3 * chip.processors // (2 * programs))
    return min(filling, 8, -(-tokens // 64))


def padded(size: int) -> int:
    """A tile's sides are powers of two."""
    return max(LEAST, 1 << (size - 1).bit_length())
