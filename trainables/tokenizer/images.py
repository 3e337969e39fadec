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
    """Images are (n, side, side, 3), from 0 to 1."""

    def sample(self, bits: Tensor) -> Tensor:
        """A training image for each random number."""

    def chunks(self) -> Iterator[Tensor]:
        """All the images in order, in pieces."""


class RenderedImages:
    def __init__(self, side: int, device: str) -> None:
        self._render, self._rows = Renderer(side, device), shapes3d.split()[0]

    def sample(self, bits: Tensor) -> Tensor:
        return self._render(self._rows[bits % len(self._rows)])

    def chunks(self) -> Iterator[Tensor]:
        return map(self._render, torch.arange(shapes3d.COUNT).split(CHUNK))


class FileImages:
    """The file unpacks to 5.9 GB and can't be read by row, so training uses a random part of the training
    images that fits in memory: 64,000 at full size, and all of them at 16×16."""

    def __init__(self, path: Path, side: int, device: str) -> None:
        self._path, self._side, self._device = path, side, device
        rows = shapes3d.split()[0][: MAX_CACHED_BYTES // (3 * side**2)]
        self._cached = torch.empty(len(rows), side, side, 3, dtype=torch.uint8)
        for number, block in enumerate(shapes3d.read(path, side)):
            inside = rows // shapes3d.BLOCK == number
            self._cached[inside] = block[rows[inside] % shapes3d.BLOCK]

    def sample(self, bits: Tensor) -> Tensor:
        return self._cached[bits % len(self._cached)].to(self._device) / 255

    def chunks(self) -> Iterator[Tensor]:
        for block in shapes3d.read(self._path, self._side):
            yield from (chunk.to(self._device) / 255 for chunk in block.split(CHUNK // 8))
