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
    return (bits + 2**63) % 2**64 - 2**63


GOLDEN = _signed(0x9E3779B97F4A7C15)
ROW = _signed(GOLDEN << 32)


class Stream:
    """For each member, an endless table of random numbers. A row is a step, or a sequence."""

    def __init__(
        self, purpose: str, seeds: Sequence[int], generations: Sequence[int] = (), device: str = "cpu"
    ) -> None:
        names = (f"{s}/{g}/{purpose}" for s, g in zip(seeds, generations or [0] * len(seeds), strict=True))
        keys = [_signed(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])) for name in names]
        self.keys = torch.tensor(keys, device=device)

    def bits(self, rows: Tensor | int, count: int) -> Tensor:
        """The first `count` numbers of each row, uniform in [0, 2^63).

        `rows` is one row, or has shape (1 or members, n). The result is (members, [n,] count).
        """
        keys = self.keys[:, None] if isinstance(rows, Tensor) and rows.dim() else self.keys
        start = keys + (rows * ROW if isinstance(rows, Tensor) else _signed(rows * ROW))
        z = start[..., None] + torch.arange(1, count + 1, device=keys.device) * GOLDEN
        z = (z ^ _shift(z, 30)) * _signed(0xBF58476D1CE4E5B9)
        z = (z ^ _shift(z, 27)) * _signed(0x94D049BB133111EB)
        return _shift(z ^ _shift(z, 31), 1)


def _shift(z: Tensor, by: int) -> Tensor:
    return (z >> by) & ((1 << 64 - by) - 1)  # >> alone would copy the sign


def uniform(bits: Tensor) -> Tensor:
    """Random bits as float64 in the open interval (0, 1)."""
    return ((bits >> 11).double() + 0.5) * 2.0**-52


def normal(bits: Tensor) -> Tensor:
    """Random bits as float64 from N(0, 1)."""
    return (2 * uniform(bits) - 1).erfinv() * math.sqrt(2)
