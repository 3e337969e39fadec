"""AdamW and SGD over a stack's flat parameters, with each member's own settings and schedule."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sweeper.nn.config import Train

PAGE = 256  # updates whose rates are worked out at once


class Optimizer:
    """Parameters are one (K, size) tensor, so a step is a few operations whatever the model.

    SGD with momentum is Adam's update with a denominator of 1, so members may differ in optimizer too.
    """

    def __init__(self, flat: Tensor, lr_scale: Tensor, decays: Tensor, settings: Sequence[Train]) -> None:
        """Each parameter's multiple of its member's learning rate, 0 if frozen, and its weight decay."""
        self.flat, self.lr_scale, self._settings = flat, lr_scale, settings
        self.grad, self.exp_avg, self.exp_avg_sq = (torch.zeros_like(flat) for _ in range(3))
        self.update: Callable[..., None] = self.plain_update
        self.paged = flat.is_cpu  # a CUDA graph can't look anything up in Python
        self._schedule = Schedule(self._column)
        sgd = self._column(lambda s: s.optimizer == "sgd").bool()
        self._trains = None if lr_scale.all() else lr_scale.sign()
        self._decays = decays * lr_scale * ~sgd
        self._in_effect = (
            None if (lr_scale == 1).all() else lr_scale,
            self._decays if self._decays.any() else None,
        )
        self._page: tuple[int, Sequence[Tensor]] = -1, ()
        self._penalties = decays * lr_scale.sign() * sgd if (decays * sgd).any() else None
        self._clip = self._column(lambda s: s.clip or math.inf) if any(s.clip for s in settings) else None
        self._eps = self._column(lambda s: s.eps).where(~sgd, 1)
        beta1 = self._column(lambda s: s.betas[0]).where(~sgd, self._column(lambda s: s.momentum))
        self._rates = 1 - torch.stack([beta1, self._column(lambda s: s.betas[1]).where(~sgd, 1)])
        self._betas = (1 - self._rates) * ~sgd  # SGD corrects no bias
        self._gain = (1 / self._rates[0]).where(sgd, 1)  # and sums its gradients, where Adam averages them

    def step(self, count: Tensor) -> None:
        """Apply `grad` as update number `count`, from 1."""
        if self._trains is not None:
            self.grad.mul_(self._trains)
        if self._clip is not None:
            norm = self.grad.square().sum(1, keepdim=True).sqrt()
            self.grad.mul_((self._clip / (norm + 1e-6)).clamp(max=1).to(self.grad.dtype))
        if self._penalties is not None:
            self.grad.addcmul_(self.flat, self._penalties)
        rates = self._looked_up(int(count)) if self.paged else self._rates_at(count)
        each = self._in_effect if self.update is self.plain_update else (self.lr_scale, self._decays)
        self.update(self.flat, self.grad, self.exp_avg, self.exp_avg_sq, *each, rates)

    def _looked_up(self, count: int) -> Tensor:
        """On a CPU, working out one update's rates would cost as much as the update."""
        page, row = divmod(count, PAGE)
        if page != self._page[0]:
            counts = torch.arange(page * PAGE, (page + 1) * PAGE).view(-1, 1, 1)
            self._page = page, self._rates_at(counts).transpose(0, 1).contiguous().unbind()
        return self._page[1][row]

    def _rates_at(self, count: Tensor) -> Tensor:
        """(5, ..., K, 1), for one update or for several."""
        lr = self._schedule.lr(count)
        bias1, bias2 = (1 - beta**count for beta in self._betas)
        root = bias2.sqrt()  # both bias corrections move into the step size and eps
        rates = lr, *self._rates.unbind(), lr * self._gain * root / bias1, self._eps * root
        return torch.stack(torch.broadcast_tensors(*rates)).to(self.flat.dtype)

    @staticmethod
    def plain_update(
        flat: Tensor,
        grad: Tensor,
        exp_avg: Tensor,
        exp_avg_sq: Tensor,
        lr_scale: Tensor | None,
        decays: Tensor | None,
        rates: Tensor,
    ) -> None:
        """In place. All are (K, size) but `rates`, which is (5, K, 1). A kernel may stand in for it."""
        lr, rate1, rate2, step_size, eps = rates.unbind()
        exp_avg.lerp_(grad, rate1)
        exp_avg_sq.lerp_(grad.square_(), rate2)
        if decays is not None:
            flat.addcmul_(flat * lr, decays, value=-1)
        steps = exp_avg * step_size if lr_scale is None else (exp_avg * step_size).mul_(lr_scale)
        roots = (
            exp_avg_sq.rsqrt().reciprocal_()
        )  # `sqrt` goes to MKL, which is slow at 0 and on AMD's processors
        flat.addcdiv_(steps, roots.add_(eps), value=-1)

    def _column(self, setting: Callable[[Train], float]) -> Tensor:
        rows = [[setting(own)] for own in self._settings]
        return torch.tensor(rows, dtype=torch.float64, device=self.flat.device)


class Schedule:
    """Each member's learning rate, worked out on the device so that a CUDA graph can replay it."""

    def __init__(self, column: Callable[[Callable[[Train], float]], Tensor]) -> None:
        self._peak, self._warmup = column(lambda s: s.lr), column(lambda s: s.warmup)
        self._span = column(lambda s: max(1, s.steps - s.warmup))
        self._fall = column(lambda s: 0 if s.schedule == "constant" else 1 - s.final_fraction)
        self._cosine = column(lambda s: s.schedule == "cosine").bool()
        self._constant = not (self._warmup.any() or self._fall.any())

    def lr(self, count: Tensor) -> Tensor:
        """(K, 1), for update number `count`. The first after the warm-up is at the peak."""
        if self._constant:
            return self._peak
        progress = ((count - 1 - self._warmup) / self._span).clamp(0, 1)
        fallen = torch.where(self._cosine, (1 - torch.cos(math.pi * progress)) / 2, progress)
        return self._peak * (count / self._warmup).clamp(max=1) * (1 - self._fall * fallen)
