"""AdamW over a stack's flat parameters, with each member's own settings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainables.transformer.config import Train


def update(flat: Tensor, grad: Tensor, mean: Tensor, square: Tensor, trains: Tensor, rates: Tensor) -> None:
    """One step, in place. All are (K, size) but `rates`, which is (6, K, 1).

    Where `trains` is 0 the moments stay 0 and nothing decays, so the weight keeps its bits.
    """
    scale, decay, rate1, rate2, step_size, eps = rates
    grad = grad.mul_(trains).mul_(scale)
    mean.lerp_(grad, rate1)
    square.lerp_(grad.square_(), rate2)
    flat.addcmul_(flat * decay, trains, value=-1)
    flat.addcdiv_(mean * step_size, square.sqrt().add_(eps), value=-1)


class AdamW:
    def __init__(self, flat: Tensor, trains: Tensor, settings: Sequence[Train]) -> None:
        """`trains` is 1 for each parameter that trains, and 0 for a frozen one."""
        self.flat, self.trains = flat, trains
        self.grad, self.mean, self.square = (torch.zeros_like(flat) for _ in range(3))
        self.update = update
        self._clips = any(s.clip for s in settings)
        rows = [(s.clip or torch.inf, s.lr, s.weight_decay, s.eps, *s.betas) for s in settings]
        table = torch.tensor(rows, dtype=torch.float64, device=flat.device).T[..., None]
        self._clip, self._lr, self._eps, self._betas = table[0], table[1], table[3], table[4:]
        self._constants = (torch.ones_like(self._lr), self._lr * table[2], *(1 - self._betas))

    def step(self, count: Tensor) -> None:
        """Apply `grad` as update number `count`, from 1."""
        scale, *constants = self._constants
        if self._clips:
            norm = (self.grad * self.trains).square().sum(1, keepdim=True).sqrt()
            scale = (self._clip / (norm + 1e-6)).clamp(max=1)
        bias1, bias2 = 1 - self._betas**count
        root = bias2.sqrt()  # both bias corrections move into the step size and eps
        rates = torch.stack([scale, *constants, self._lr * root / bias1, self._eps * root])
        self.update(self.flat, self.grad, self.mean, self.square, self.trains, rates.to(self.flat.dtype))
