"""How far a stack of a user's modules can be computed together. It is tried, and checked, before training."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from sweeper.contract.errors import FastPathError
from sweeper.nn.config_view import UnstackableError
from sweeper.nn.groups import EagerGroup, Loss, VmapGroup
from sweeper.nn.member import Member, why_unstackable
from sweeper.nn.optimizer import Optimizer
from sweeper.nn.python_state import host_random_state
from sweeper.nn.source import reseed

Mode = Literal["together", "by seed", "apart"]
DRAWS = "it draws random numbers, which must be each member's own"
TOLERANCE = {"float64": 1e-6, "float32": 1e-2, "bf16": 0.2}  # of a gradient's norm; a ReLU may flip


class StackingStrategy:
    """Members are `together` in one `vmap`, `apart` in plain PyTorch, or in one `vmap` for each seed.

    Members with one seed would draw the same dropout alone, so `by seed` they may share their draws.
    """

    def __init__(
        self, members: Sequence[Member], seeds: Sequence[int], optimizer: Optimizer, loss: Loss
    ) -> None:
        self._members, self._seeds, self._optimizer, self._loss = members, seeds, optimizer, loss
        self.set_mode("apart")

    def set_mode(self, mode: Mode) -> None:
        indices_by_key: dict[int, list[int]] = {}
        for place, seed in enumerate(self._seeds):
            indices_by_key.setdefault({"together": 0, "by seed": seed, "apart": place}[mode], []).append(
                place
            )
        self.mode = mode
        self.groups = [
            VmapGroup(places, self._members, self._optimizer, draws=mode == "by seed")
            if mode == "together" or len(places) > 1
            else EagerGroup(places, self._members, self._optimizer)
            for places in indices_by_key.values()
        ]
        order = torch.tensor([place for places in indices_by_key.values() for place in places])
        self._order = order.argsort().to(self._optimizer.flat.device)

    def choose(self, batches: Sequence[Any], precision: str) -> str | None:
        """Take the first way that agrees with plain PyTorch on these batches, and say why not `together`."""
        if reason := why_unstackable(self._members):
            return reason
        self.set_mode("apart")
        expected = self._rehearse(batches)  # an error here is the user's own
        for mode in ("together", "by seed"):
            self.set_mode(mode)
            try:
                before = host_random_state()
                found = self._rehearse(batches)
                if mode == "together" and host_random_state() != before:
                    raise UnstackableError(DRAWS)
                if not all(map(partial(_agree, tolerance=TOLERANCE[precision]), found, expected)):
                    raise UnstackableError("under `vmap` its loss or gradient is not what it is alone")
                return reason
            except Exception as error:
                if mode == "together" or not isinstance(error, UnstackableError):
                    reason = describe_vmap_error(error)
        self.set_mode("apart")
        return reason

    def set_batches(self, batches: Sequence[Any], step: int) -> None:
        self._step = step
        for group in self.groups:
            group.set_batches(batches)
        self._reseed(self.groups[0])  # here, and not in the step, which may be a CUDA graph

    def backward(self) -> Tensor:
        """The members' losses on what they were fed. Their gradients go to the optimizer."""
        losses = []
        for group in self.groups:
            if group is not self.groups[0]:
                self._reseed(group)
            losses.append(group.backward(self._loss))
        return torch.cat(losses)[self._order] if len(losses) > 1 else losses[0]

    def _reseed(self, group: EagerGroup) -> None:
        if self.mode != "together":  # members that are together draw nothing
            reseed(self._seeds[group.places[0]], "loss", self._step)

    def commit_buffers(self) -> None:
        """Keep what the last pass did to the buffers."""
        for group in self.groups:
            group.commit_buffers()

    def _rehearse(self, batches: Sequence[Any]) -> list[list[Tensor]]:
        """The losses, and each parameter's gradients."""
        weights = self._optimizer.flat.clone()  # a forward pass may change them, as `max_norm` does
        try:
            self.set_batches(batches, 0)
            return [
                [self.backward()],
                list(self._members[0].layout.views(self._optimizer.grad.clone()).values()),
            ]
        finally:
            self._optimizer.flat.copy_(weights)


def _agree(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    """Part by part, for each member. A part that should be 0 is all rounding, so the whole sets a floor."""

    def norms(parts: Iterable[Tensor]) -> Tensor:
        return torch.stack([part.reshape(len(part), -1).square().sum(1).sqrt() for part in parts])

    errors, sizes = norms(map(torch.sub, found, expected)), norms(expected)
    return not (errors > tolerance * (sizes + sizes.amax(0) / 100)).any()


def describe_vmap_error(error: Exception) -> str:
    """Why `vmap` failed. A lack of memory or a GPU's fault is no such reason, and is raised again for the engine."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError | torch.AcceleratorError | FastPathError):
        raise error
    if isinstance(error, UnstackableError):
        return str(error)
    if "randomness" in str(error):
        return DRAWS
    return f"`vmap` can't run it ({type(error).__name__}: {str(error).split('. ')[0].strip()[:200]})"
