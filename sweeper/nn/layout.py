"""Where a model's named parameters lie in one flat row."""

import math
from collections.abc import Mapping, Sequence

from torch import Tensor

# In elements. Vector units and cuBLAS are fastest on aligned data, and every member's row is aligned alike.
ALIGN = 16


class FlatLayout:
    """Lays named parameters end to end in a row, each padded to a multiple of `ALIGN` elements.

    A stack's parameters are one (K, size) tensor with a row for each member, so the optimizer updates one
    tensor and not hundreds.
    """

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self.size = 0
        self._slices: dict[str, slice] = {}
        for name, shape in self.shapes.items():
            numel = math.prod(shape)
            self._slices[name] = slice(self.size, self.size + numel)
            self.size += math.ceil(numel / ALIGN) * ALIGN

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """Return each parameter as a view of `rows` (..., at least `size`), with the same leading axes."""
        return {
            name: rows[..., self._slices[name]].view(rows.shape[:-1] + shape)
            for name, shape in self.shapes.items()
        }
