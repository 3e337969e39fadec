"""Shapes3D (Kim and Mnih, 2018): its factors, its split, and its file.

The set holds every combination of six factors once, and an image is known by its row.
"""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import h5py
import torch
from torch import Tensor

from trainables.streams import Stream

FACTORS = {"floor_hue": 10, "wall_hue": 10, "object_hue": 10, "scale": 8, "shape": 4, "orientation": 15}
COUNT = math.prod(FACTORS.values())
SIDE = 64
DOWNLOAD = {
    "url": "https://storage.googleapis.com/3d-shapes/3dshapes.h5",
    "sha256": "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785",
}
BLOCK = 15_000  # the rows of a chunk in the published file


def factors_of(rows: Tensor) -> Tensor:
    """Return the index (..., 6) of each factor's value. The last factor changes fastest."""
    sizes = list(FACTORS.values())
    return torch.stack([rows // math.prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes)], -1)


@cache
def split() -> tuple[Tensor, Tensor]:
    """Return the rows of the training images (80%) and of the test images, in one fixed shuffled order."""
    shuffled = Stream("split", [0]).bits(0, COUNT)[0].argsort()
    return shuffled[: COUNT * 4 // 5], shuffled[COUNT * 4 // 5 :]


def check_layout(path: Path) -> None:
    """Raise ValueError unless the file is laid out as 3dshapes.h5 is."""
    try:
        with h5py.File(path) as file:
            images = file.get("images")
            actual = (images.shape, str(images.dtype)) if isinstance(images, h5py.Dataset) else None
    except OSError as error:
        raise ValueError(f"is not a whole HDF5 file ({error}). Was its download cut short?") from None
    expected = (COUNT, SIDE, SIDE, 3), "uint8"
    if actual != expected:
        raise ValueError(f"is not 3dshapes.h5: its `images` should be {expected}, and are {actual}.")


def read(path: Path, side: int) -> Iterator[Tensor]:
    """Yield every image in order, as blocks (n, side, side, 3) of uint8.

    A chunk of the file holds a few pixels of 15,000 images, so reading one image costs as much as a block.
    """
    stride = SIDE // side
    with h5py.File(path) as file:
        images = file["images"]
        for start in range(0, COUNT, BLOCK):
            block = torch.from_numpy(images[start : start + BLOCK])
            yield block[:, stride // 2 :: stride, stride // 2 :: stride].contiguous()
            del block
