"""Tile sizes, by rule from the shape and the device, so that nothing is tuned at a start.

At width 128 with heads of 16, the rules give the tiles that were fastest for eight models on an H100.
For other shapes, and for float32, they keep a thread's registers and a program's shared memory near what those take.
"""

import math
from functools import cache
from typing import NamedTuple

import torch

Launch = dict[str, int]
FUSE: Launch = {"enable_fp_fusion": True}  # a product and a sum in one instruction; not Triton 3.10's default
MIN_SIDE = 16  # the shortest side of a product on the tensor cores
MAX_TILE = 128 * 128  # numbers in the largest tile that a program holds


class DeviceProperties(NamedTuple):
    shared: int  # bytes of shared memory that a program may take
    processors: int


H100 = DeviceProperties(227 * 1024, 132)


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
def properties_of(device: torch.device) -> DeviceProperties:
    if device.type != "cuda":  # Triton's interpreter
        return H100
    properties = torch.cuda.get_device_properties(device)
    shared = properties.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return DeviceProperties(shared, properties.multi_processor_count)


def choose(length: int, width: int, heads: int, dtype: torch.dtype, gpu: DeviceProperties) -> Tiles:
    """Return the launch options of a block whose matrix products take operands of this type."""
    if dtype == torch.float32:
        return _with_fusion(_for_float32(length, width, heads))
    return _with_fusion(_for_bf16(length, width, heads, gpu))


def _with_fusion(tiles: Tiles) -> Tiles:
    return Tiles(*(launch | FUSE for launch in tiles))


def _for_float32(length: int, width: int, heads: int) -> Tiles:
    """Return smaller tiles than bf16's: an operand is held as two TF32 halves, which take four times the room."""
    wide = padded(width)
    head = padded(width // heads)
    side = min(wide, 32)
    warps = 8 if wide > 32 else 4
    qkv = {"WIDE": wide, "ROWS": 64, "SIDE": side, "num_warps": warps, "num_stages": 1}
    mlp = qkv | {"ROWS": 32, "UNITS": 32}
    keys = min(1024 // head, padded(math.ceil(length / 2)))
    return Tiles(
        norm_qkv=qkv,
        attend={"HEAD": head, "ROWS": 32, "num_warps": 2 if head == 16 else 4, "num_stages": 2},
        tail=mlp,
        tail_back=mlp,
        attend_back={"HEAD": head, "ROWS": 16, "KEYS": keys, "num_warps": 4, "num_stages": 2},
        norm_qkv_back=qkv,
        weight_grad={"ROWS": 32, "SIDE": min(wide, 64), "num_warps": warps, "num_stages": 2},
    )


def _for_bf16(length: int, width: int, heads: int, gpu: DeviceProperties) -> Tiles:
    wide = padded(width)
    head = padded(width // heads)
    side = min(wide, MAX_TILE // wide)  # of a slice of a matrix whose other side is whole
    units = math.gcd(4 * width, MAX_TILE // 2 // max(wide, 128))
    rows = min(128, MAX_TILE // wide)
    warps = 4 if wide <= 128 else 8

    def stages(held_rows: int) -> int:
        """Return how many slices of the MLP's two matrices fit beside the rows that stay, at 2 bytes a number."""
        return max(1, min(3, (gpu.shared // (2 * wide) - held_rows) // (2 * units)))

    qkv = {"WIDE": wide, "ROWS": 64, "SIDE": side, "num_warps": warps, "num_stages": 1}
    mlp = {"WIDE": wide, "SIDE": side, "UNITS": units}
    keys = min(64, padded(math.ceil(length / 2)))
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


def splits(programs: int, tokens: int, gpu: DeviceProperties) -> int:
    """Return how many parts to cut the tokens into, so that a few models' weight gradients still fill the chip.

    Every part is written out and summed, which is why there are not more.
    """
    filling = max(2, 3 * gpu.processors // (2 * programs))
    return min(filling, 8, math.ceil(tokens / 64))


def padded(size: int) -> int:
    """Round a size up to a tile's side, which is a power of two."""
    return max(MIN_SIDE, 1 << (size - 1).bit_length())
