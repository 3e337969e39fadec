"""Images by row, whether they come from the file or from the renderer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from trainables.tokenizer import shapes3d
from trainables.tokenizer.renderer import Renderer

MAX_CACHED_BYTES = 750 * 2**20
CHUNK = 1000


class Images(Protocol):
    """A source of images (n, side, side, 3), with values from 0 to 1."""

    def sample(self, bits: Tensor) -> Tensor:
        """Return a training image for each random number."""

    def chunks(self) -> Iterator[Tensor]:
        """Yield all the images in order, in chunks."""


class RenderedImages:
    def __init__(self, side: int, device: str) -> None:
        self._render = Renderer(side, device)
        self._train_rows, _ = shapes3d.split()

    def sample(self, bits: Tensor) -> Tensor:
        return self._render(self._train_rows[bits % len(self._train_rows)])

    def chunks(self) -> Iterator[Tensor]:
        return map(self._render, torch.arange(shapes3d.COUNT).split(CHUNK))


class FileImages:
    """Images from the Shapes3D file.

    The file unpacks to 5.9 GB and can't be read by row, so training uses a random part of the training images
    that fits in memory: 64,000 at full size, and all of them at 16×16.
    """

    def __init__(self, path: Path, side: int, device: str) -> None:
        self._path = path
        self._side = side
        self._device = device
        train_rows, _ = shapes3d.split()
        rows = train_rows[: MAX_CACHED_BYTES // (3 * side**2)]
        self._cached = torch.empty(len(rows), side, side, 3, dtype=torch.uint8)
        for number, block in enumerate(shapes3d.read(path, side)):
            in_block = rows // shapes3d.BLOCK == number
            self._cached[in_block] = block[rows[in_block] % shapes3d.BLOCK]

    def sample(self, bits: Tensor) -> Tensor:
        return self._cached[bits % len(self._cached)].to(self._device) / 255

    def chunks(self) -> Iterator[Tensor]:
        for block in shapes3d.read(self._path, self._side):
            yield from (chunk.to(self._device) / 255 for chunk in block.split(CHUNK // 8))
