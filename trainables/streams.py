"""Random streams that are pure functions of (seed, generation, purpose, position).

They have no state to save, a CUDA graph can replay them, and their bits are the same on every device.
The generator is SplitMix64 (Steele, Lea and Flood, 2014), which can jump to any position.
"""

import hashlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor


def _signed(bits: int) -> int:
    """Return the int64 that has the same low 64 bits."""
    return (bits + 2**63) % 2**64 - 2**63


GOLDEN = _signed(0x9E3779B97F4A7C15)
ROW_STRIDE = _signed(GOLDEN << 32)


class Stream:
    """An endless table of random numbers for each member. A row is a step, or a sequence."""

    def __init__(
        self, purpose: str, seeds: Sequence[int], generations: Sequence[int] = (), device: str = "cpu"
    ) -> None:
        keys = []
        for seed, generation in zip(seeds, generations or [0] * len(seeds), strict=True):
            digest = hashlib.sha256(f"{seed}/{generation}/{purpose}".encode()).digest()
            keys.append(_signed(int.from_bytes(digest[:8])))
        self.keys = torch.tensor(keys, device=device)

    def bits(self, rows: Tensor | int, count: int) -> Tensor:
        """Return the first `count` numbers of each row, uniform in [0, 2^63).

        `rows` is one row, or has shape (1 or members, n). The result is (members, [n,] count).
        """
        keys = self.keys
        if isinstance(rows, Tensor):
            if rows.dim():
                keys = keys[:, None]
            start = keys + rows * ROW_STRIDE
        else:
            start = keys + _signed(rows * ROW_STRIDE)
        z = start[..., None] + torch.arange(1, count + 1, device=keys.device) * GOLDEN
        z = (z ^ _shift(z, 30)) * _signed(0xBF58476D1CE4E5B9)
        z = (z ^ _shift(z, 27)) * _signed(0x94D049BB133111EB)
        return _shift(z ^ _shift(z, 31), 1)


def _shift(z: Tensor, by: int) -> Tensor:
    """Shift right as if unsigned. `>>` alone would copy the sign."""
    return (z >> by) & ((1 << (64 - by)) - 1)


def uniform(bits: Tensor) -> Tensor:
    """Turn random bits into float64 in the open interval (0, 1)."""
    return ((bits >> 11).double() + 0.5) * 2.0**-52


def normal(bits: Tensor) -> Tensor:
    """Turn random bits into float64 from N(0, 1)."""
    return (2 * uniform(bits) - 1).erfinv() * math.sqrt(2)
