"""A stand-in for Shapes3D that needs no download: the same six factors, in a similar room.

Only scale, shape and orientation change the geometry, so 480 scenes are ray-marched once, and each image
is one of them, coloured.
"""

import colorsys

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.tokenizer.shapes3d import SIDE, factors_of

SCENES = 480
SKY = 3  # the surfaces 0 to 2 are the floor, the walls and the object, in the order of their hues
COLOURS = [*(colorsys.hsv_to_rgb(hue / 10, 1, 1) for hue in range(10)), (0.6, 0.85, 1.0)]


class Renderer:
    def __init__(self, side: int, device: str) -> None:
        """Trace the scenes on the CPU, so that the images are the same whatever `device` colours them."""
        traced = [_trace(scenes, side) for scenes in torch.arange(SCENES).split(2**15 // side**2)]
        self._surface, self._light = (torch.cat(part).to(device) for part in zip(*traced, strict=True))
        self._colours = torch.tensor(COLOURS, device=device)
        self._side = side

    def __call__(self, rows: Tensor) -> Tensor:
        """Return the images (n, side, side, 3), from 0 to 1."""
        rows = rows.to(self._colours.device)
        hues = factors_of(rows)[:, :SKY]
        palette = self._colours[F.pad(hues, (0, 1), value=len(COLOURS) - 1)]  # the last colour is the sky's
        scene = rows % SCENES
        pixels = palette.gather(1, self._surface[scene, :, None].expand(-1, -1, 3))
        return pixels.mul_(self._light[scene, :, None]).view(-1, self._side, self._side, 3)


def _trace(scenes: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return the surface that each pixel shows, and how brightly it is lit: both (scenes, pixels)."""
    scale, shape, orientation = factors_of(scenes)[:, 3:].T
    size = torch.linspace(0.75, 1.25, 8)[scale, None]
    eye, ray = _camera(torch.linspace(-30, 30, 15).deg2rad()[orientation], side)

    def distances(point: Tensor) -> Tensor:
        return _distances(point, size, shape[:, None])

    depth = torch.zeros(ray.shape[1:])
    for _ in range(64):
        depth = (depth + distances(eye + depth * ray).amin(0)).clamp(max=30)
    point = eye + depth * ray
    nearest, surface = distances(point).min(0)
    slopes = [distances(point + 0.01 * axis[:, None, None]).amin(0) - nearest for axis in torch.eye(3)]
    sun = F.normalize(torch.tensor([0.5, 0.8, -0.5]), dim=0)[:, None, None]
    facing = (F.normalize(torch.stack(slopes), dim=0) * sun).sum(0).clamp(min=0)
    lit = torch.stack([distances(point + 0.3 * k * sun).amin(0) > 0 for k in range(1, 10)]).all(0)
    sky = depth >= 20
    return surface.masked_fill(sky, SKY), (0.6 + 0.4 * lit * facing).masked_fill(sky, 1)


def _camera(angle: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return the eye (3, scenes, 1), which circles the object, and its rays (3, scenes, pixels)."""
    eye = torch.stack([5.2 * angle.sin(), torch.full_like(angle, 2.3), -5.2 * angle.cos()])[..., None]
    forward = F.normalize(torch.tensor([0, 1.1, 0])[:, None, None] - eye, dim=0)
    right = F.normalize(torch.stack([forward[2], torch.zeros_like(forward[1]), -forward[0]]), dim=0)
    up = torch.linalg.cross(forward, right, dim=0)
    stride = SIDE // side
    ticks = torch.linspace(-0.45, 0.45, SIDE)[stride // 2 :: stride]
    down, across = torch.cartesian_prod(ticks, ticks).T
    return eye, F.normalize(forward + across * right - down * up, dim=0)


def _distances(point: Tensor, size: Tensor, shape: Tensor) -> Tensor:
    """Return the signed distances (3, scenes, pixels) from each point to the floor, the walls and the object."""
    x, y, z = point
    height = y - size
    radius = (x * x + z * z).sqrt()
    cube = x.abs().maximum(z.abs()).maximum(0.9 * height.abs()) - 0.85 * size
    cylinder = (radius - 0.85 * size).maximum(height.abs() - size)
    sphere = radius.hypot(height) - size
    capsule = radius.hypot(((y - 1.3 * size).abs() - 0.6 * size).clamp(min=0)) - 0.7 * size
    solid = torch.stack([cube, cylinder, sphere, capsule]).take_along_dim(shape[None], 0)[0]
    walls = (6 - x.abs().maximum(z)).maximum(y - 2.6)
    return torch.stack([y, walls, solid])
