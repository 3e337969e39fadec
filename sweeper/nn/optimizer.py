"""AdamW and SGD over a stack's flat parameters, with each member's own settings and schedule."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sweeper.nn.config import Train

PAGE = 256  # updates whose coefficients are computed at once

# Returns a setting of every member as a (K, 1) tensor.
Column = Callable[[Callable[[Train], float]], Tensor]


class Optimizer:
    """Updates a stack's parameters, which are one (K, size) tensor, in a few operations whatever the model.

    SGD with momentum is Adam's update with a denominator of 1, so members may differ in optimizer too.
    """

    def __init__(self, flat: Tensor, lr_scale: Tensor, decays: Tensor, settings: Sequence[Train]) -> None:
        """`lr_scale` and `decays` have the shape of `flat`.

        They hold each parameter's multiple of its member's learning rate (0 if frozen), and its weight decay.
        """
        self.flat = flat
        self.lr_scale = lr_scale
        self.grad = torch.zeros_like(flat)
        self.exp_avg = torch.zeros_like(flat)
        self.exp_avg_sq = torch.zeros_like(flat)
        self.update: Callable[..., None] = self.plain_update
        self._settings = settings
        self._schedule = Schedule(self._column)

        # Whether coefficients are computed `PAGE` updates at a time. A CUDA graph can't look them up in Python.
        self.paged = flat.is_cpu
        self._page_number = -1
        self._page: Sequence[Tensor] = ()

        # Each of these is None where it would have no effect, so that a step can skip it.
        is_sgd = self._column(lambda train: train.optimizer == "sgd").bool()
        self._trainable_mask = None if lr_scale.all() else lr_scale.sign()
        self._l2_penalty = decays * lr_scale.sign() * is_sgd if (decays * is_sgd).any() else None
        self._max_norm = None
        if any(train.clip for train in settings):
            self._max_norm = self._column(lambda train: train.clip or math.inf)
        self._decoupled_decay = decays * lr_scale * ~is_sgd
        self._decoupled_decay_or_none = self._decoupled_decay if self._decoupled_decay.any() else None
        self._lr_scale_or_none = None if (lr_scale == 1).all() else lr_scale

        # For SGD, beta2 = 1 keeps `exp_avg_sq` at 0, so eps = 1 makes the denominator 1.
        momentum = self._column(lambda train: train.momentum)
        beta1 = self._column(lambda train: train.betas[0]).where(~is_sgd, momentum)
        beta2 = self._column(lambda train: train.betas[1]).where(~is_sgd, 1)
        self._eps = self._column(lambda train: train.eps).where(~is_sgd, 1)
        self._lerp_weights = 1 - torch.stack([beta1, beta2])
        # SGD corrects no bias, and sums its gradients where Adam averages them.
        self._correction_betas = (1 - self._lerp_weights) * ~is_sgd
        self._step_scale = (1 / self._lerp_weights[0]).where(is_sgd, 1)

    def step(self, count: Tensor) -> None:
        """Apply `grad` as update number `count`, from 1."""
        if self._trainable_mask is not None:
            self.grad.mul_(self._trainable_mask)
        if self._max_norm is not None:
            norm = self.grad.square().sum(1, keepdim=True).sqrt()
            clip_factor = (self._max_norm / (norm + 1e-6)).clamp(max=1)
            self.grad.mul_(clip_factor.to(self.grad.dtype))
        if self._l2_penalty is not None:
            self.grad.addcmul_(self.flat, self._l2_penalty)
        coefficients = self._paged_coefficients(int(count)) if self.paged else self._coefficients(count)
        state = self.flat, self.grad, self.exp_avg, self.exp_avg_sq
        if self.update is self.plain_update:
            self.update(*state, self._lr_scale_or_none, self._decoupled_decay_or_none, coefficients)
        else:  # a kernel takes no None
            self.update(*state, self.lr_scale, self._decoupled_decay, coefficients)

    def _paged_coefficients(self, count: int) -> Tensor:
        """Look up one update's coefficients. On a CPU, computing them alone would cost as much as the update."""
        page_number, row = divmod(count, PAGE)
        if page_number != self._page_number:
            counts = torch.arange(page_number * PAGE, (page_number + 1) * PAGE).view(-1, 1, 1)
            self._page = self._coefficients(counts).transpose(0, 1).contiguous().unbind()
            self._page_number = page_number
        return self._page[row]

    def _coefficients(self, count: Tensor) -> Tensor:
        """Return the five coefficients (5, ..., K, 1) that `plain_update` takes, for one update or several."""
        lr = self._schedule.lr(count)
        bias_correction1, bias_correction2 = (1 - beta**count for beta in self._correction_betas)
        bias_correction2_sqrt = bias_correction2.sqrt()
        # Both bias corrections move into the step size and eps.
        step_size = lr * self._step_scale * bias_correction2_sqrt / bias_correction1
        eps = self._eps * bias_correction2_sqrt
        one_minus_beta1, one_minus_beta2 = self._lerp_weights.unbind()
        coefficients = torch.broadcast_tensors(lr, one_minus_beta1, one_minus_beta2, step_size, eps)
        return torch.stack(coefficients).to(self.flat.dtype)

    @staticmethod
    def plain_update(
        flat: Tensor,
        grad: Tensor,
        exp_avg: Tensor,
        exp_avg_sq: Tensor,
        lr_scale: Tensor | None,
        decays: Tensor | None,
        coefficients: Tensor,
    ) -> None:
        """Apply one AdamW update in place, overwriting `grad`. A kernel may stand in for this function.

        `coefficients` is (5, K, 1), and the other tensors are (K, size).
        """
        lr, one_minus_beta1, one_minus_beta2, step_size, eps = coefficients.unbind()
        exp_avg.lerp_(grad, one_minus_beta1)
        exp_avg_sq.lerp_(grad.square_(), one_minus_beta2)
        if decays is not None:
            flat.addcmul_(flat * lr, decays, value=-1)
        numerator = exp_avg * step_size
        if lr_scale is not None:
            numerator.mul_(lr_scale)
        # `sqrt` goes to MKL, which is slow at 0 and on AMD's processors.
        denominator = exp_avg_sq.rsqrt().reciprocal_().add_(eps)
        flat.addcdiv_(numerator, denominator, value=-1)

    def _column(self, setting: Callable[[Train], float]) -> Tensor:
        """Return a setting of every member as a (K, 1) tensor."""
        rows = [[setting(train)] for train in self._settings]
        return torch.tensor(rows, dtype=torch.float64, device=self.flat.device)


class Schedule:
    """Computes each member's learning rate on the device, so that a CUDA graph can replay it."""

    def __init__(self, column: Column) -> None:
        self._peak_lr = column(lambda train: train.lr)
        self._warmup_steps = column(lambda train: train.warmup)
        self._decay_steps = column(lambda train: max(1, train.steps - train.warmup))
        self._total_decay = column(
            lambda train: 0 if train.schedule == "constant" else 1 - train.final_fraction
        )
        self._is_cosine = column(lambda train: train.schedule == "cosine").bool()
        self._all_constant = not (self._warmup_steps.any() or self._total_decay.any())

    def lr(self, count: Tensor) -> Tensor:
        """Return the learning rates (K, 1) of update number `count`. The first after the warm-up is the peak."""
        if self._all_constant:
            return self._peak_lr
        progress = ((count - 1 - self._warmup_steps) / self._decay_steps).clamp(0, 1)
        decayed = torch.where(self._is_cosine, (1 - torch.cos(math.pi * progress)) / 2, progress)
        warmup_factor = (count / self._warmup_steps).clamp(max=1)
        return self._peak_lr * warmup_factor * (1 - self._total_decay * decayed)
