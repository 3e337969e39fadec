"""Chooses which of a stack's modules share a `vmap`, by checking each option against plain PyTorch."""

from collections.abc import Iterable, Sequence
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
DRAWS_RANDOM_NUMBERS = "it draws random numbers, which must be each member's own"
# Relative to a gradient's norm. They are loose because rounding may flip a ReLU.
TOLERANCE = {"float64": 1e-6, "float32": 1e-2, "bf16": 0.2}


class StackingStrategy:
    """Divides a stack's members into groups, and runs each group's forward and backward pass.

    The mode `together` puts all members in one `vmap`, and `apart` runs each in plain PyTorch. The mode `by seed`
    has one `vmap` for each seed: members with one seed would draw the same dropout alone, so they may share it.
    """

    def __init__(
        self, members: Sequence[Member], seeds: Sequence[int], optimizer: Optimizer, loss: Loss
    ) -> None:
        self._members = members
        self._seeds = seeds
        self._optimizer = optimizer
        self._loss = loss
        self._step = 0
        self.set_mode("apart")

    def set_mode(self, mode: Mode) -> None:
        """Regroup the members."""
        self.mode = mode
        self.groups: list[EagerGroup] = []
        for indices in _partition(self._seeds, mode):
            if mode == "together" or len(indices) > 1:
                group = VmapGroup(indices, self._members, self._optimizer, shared_draws=mode == "by seed")
                self.groups.append(group)
            else:
                self.groups.append(EagerGroup(indices, self._members, self._optimizer))
        group_order = torch.tensor([index for group in self.groups for index in group.indices])
        self._to_member_order = group_order.argsort().to(self._optimizer.flat.device)

    def choose_mode(self, batches: Sequence[Any], precision: str) -> str | None:
        """Set the first mode that agrees with plain PyTorch on these batches.

        Returns the reason why the mode is not `together`, or None if it is.
        """
        reason = why_unstackable(self._members)
        if reason:
            return reason
        self.set_mode("apart")
        expected = self._dry_run(batches)  # an error here is the user's own
        for mode in ("together", "by seed"):
            self.set_mode(mode)
            try:
                self._check_mode(batches, expected, TOLERANCE[precision])
            except Exception as error:
                if mode == "together" or not isinstance(error, UnstackableError):
                    reason = describe_vmap_error(error)
            else:
                return reason
        self.set_mode("apart")
        return reason

    def _check_mode(
        self, batches: Sequence[Any], expected: tuple[Tensor, list[Tensor]], tolerance: float
    ) -> None:
        """Raise unless the current mode gives the expected losses and gradients."""
        random_state = host_random_state()
        losses, grads = self._dry_run(batches)
        if self.mode == "together" and host_random_state() != random_state:
            raise UnstackableError(DRAWS_RANDOM_NUMBERS)
        expected_losses, expected_grads = expected
        if not (_agree([losses], [expected_losses], tolerance) and _agree(grads, expected_grads, tolerance)):
            raise UnstackableError("under `vmap` its loss or gradient is not what it is alone")

    def _dry_run(self, batches: Sequence[Any]) -> tuple[Tensor, list[Tensor]]:
        """Return the losses and each parameter's gradients at step 0, leaving the weights as they were."""
        weights = self._optimizer.flat.clone()  # a forward pass may change them, as `max_norm` does
        try:
            self.set_batches(batches, 0)
            losses = self.backward()
            grads = self._members[0].layout.views(self._optimizer.grad.clone())
            return losses, list(grads.values())
        finally:
            self._optimizer.flat.copy_(weights)

    def set_batches(self, batches: Sequence[Any], step: int) -> None:
        """Hand each group its members' batches for `step`."""
        self._step = step
        for group in self.groups:
            group.set_batches(batches)
        self._reseed(self.groups[0])  # here, and not in `backward`, which may be replayed as a CUDA graph

    def backward(self) -> Tensor:
        """Return the members' losses on the current batches, and write their gradients to the optimizer."""
        losses = []
        for group in self.groups:
            if group is not self.groups[0]:
                self._reseed(group)
            losses.append(group.backward(self._loss))
        if len(losses) == 1:
            return losses[0]
        return torch.cat(losses)[self._to_member_order]

    def commit_buffers(self) -> None:
        """Copy the buffers that the last `backward` left into the members' modules."""
        for group in self.groups:
            group.commit_buffers()

    def _reseed(self, group: EagerGroup) -> None:
        if self.mode != "together":  # members that are together draw nothing
            reseed(self._seeds[group.indices[0]], "loss", self._step)


def _partition(seeds: Sequence[int], mode: Mode) -> list[list[int]]:
    """Return the indices of each group's members."""
    if mode == "together":
        return [list(range(len(seeds)))]
    if mode == "apart":
        return [[index] for index in range(len(seeds))]
    by_seed: dict[int, list[int]] = {}
    for index, seed in enumerate(seeds):
        by_seed.setdefault(seed, []).append(index)
    return list(by_seed.values())


def _agree(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    """Whether each tensor (K, ...) is within a relative tolerance of the expected one, for every member."""
    errors = _member_norms(map(torch.sub, actual, expected))
    norms = _member_norms(expected)
    # A tensor that should be 0 holds nothing but rounding, so the member's largest norm sets a floor.
    floor = norms.amax(0) / 100
    return not (errors > tolerance * (norms + floor)).any()


def _member_norms(tensors: Iterable[Tensor]) -> Tensor:
    """Return the norms (tensors, K)."""
    return torch.stack([tensor.reshape(len(tensor), -1).square().sum(1).sqrt() for tensor in tensors])


def describe_vmap_error(error: Exception) -> str:
    """Return why `vmap` failed, in words. A lack of memory or a GPU's fault is raised again, for the engine."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError | torch.AcceleratorError | FastPathError):
        raise error
    if isinstance(error, UnstackableError):
        return str(error)
    if "randomness" in str(error):
        return DRAWS_RANDOM_NUMBERS
    first_sentence = str(error).split(". ")[0].strip()
    return f"`vmap` can't run it ({type(error).__name__}: {first_sentence[:200]})"
