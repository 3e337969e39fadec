"""Groups of members whose losses and gradients are computed in one pass."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from sweeper.nn.config_view import UnstackableError
from sweeper.nn.member import Member
from sweeper.nn.optimizer import Optimizer

# loss(module, batch, the group's indices in the stack, the member's position in the group under `vmap`)
Loss = Callable[[torch.nn.Module, Any, tuple[int, ...], Tensor | None], Tensor]


class EagerGroup:
    """Runs one member in plain PyTorch. The module's buffers do not change until `commit_buffers`."""

    def __init__(self, indices: Sequence[int], members: Sequence[Member], optimizer: Optimizer) -> None:
        """`members` are the whole stack's, and `indices` select the group's."""
        self.indices = tuple(indices)
        self.members = [members[index] for index in indices]
        self.batch_reallocated = False  # whether the last batch is not where a CUDA graph would read it
        self._first = self.members[0]
        self._flat = optimizer.flat
        self._grads = self._first.layout.views(optimizer.grad)
        self._new_buffers: dict[str, Tensor] = {}
        self._batch_leaves: list[Any] = []
        self._batch_signature: object = None  # on a GPU: everything about the batch but its tensors' values

    def set_batches(self, batches: Sequence[Any]) -> None:
        """Copy the member's batch out of the whole stack's. A loss may change the copy in place."""
        leaves, tree = tree_flatten(batches[self.indices[0]])
        self._store_batch(leaves, tree, shared=True)

    def _store_batch(self, leaves: list[Any], tree: TreeSpec, shared: bool) -> None:
        """Store a batch, which is `shared` if it has no member axis. A GPU reuses the last batch's memory."""
        self._batch_tree = tree
        self._batch_is_shared = shared
        if self._flat.is_cuda:
            signature = tree, shared, _signatures(leaves)
            if signature == self._batch_signature:
                self.batch_reallocated = False
                for stored, leaf in zip(self._batch_leaves, leaves, strict=True):
                    if isinstance(stored, Tensor):
                        stored.detach().copy_(leaf.detach(), non_blocking=True)
                return
            self.batch_reallocated = self._batch_signature is not None
            self._batch_signature = signature
        self._batch_leaves = [move_like(leaf, self._flat, copy=shared) for leaf in leaves]

    def _leaves_for_loss(self) -> list[Any]:
        """Return the batch's leaves.

        On a GPU they are copies: a graph is checked by several steps on one batch, which a loss may change.
        """
        if not self._flat.is_cuda:
            return self._batch_leaves
        return [move_like(leaf, self._flat, copy=True) for leaf in self._batch_leaves]

    def backward(self, loss_fn: Loss) -> Tensor:
        """Return the loss of each of the group's members, and write their gradients to the optimizer."""
        member = self._first
        batch = tree_unflatten(self._leaves_for_loss(), self._batch_tree)
        self._new_buffers = {name: buffer.clone() for name, buffer in member.buffers.items()}
        try:
            with member.using_tensors(self._new_buffers), self._deterministic_attention():
                loss = loss_fn(member.module, batch, self.indices, None)
        except Exception:
            member.reattach()
            if member.is_finite():
                raise
            return self._flat.new_full((1,), math.nan)  # this member has diverged, and the others go on
        self._write_grads(loss, member.weights, self.indices[0])
        member.reattach()
        return loss.detach().to(self._flat.dtype)[None]

    def commit_buffers(self) -> None:
        """Copy the buffers that the last `backward` left into the members' modules."""
        for name, buffer in self._first.buffers.items():
            buffer.copy_(self._new_buffers[name].detach())

    def _deterministic_attention(self) -> AbstractContextManager[Any]:
        """Return a context that avoids a GPU's fused attention, whose backward pass adds in any order."""
        return sdpa_kernel(SDPBackend.MATH) if self._flat.is_cuda else nullcontext()

    def _write_grads(self, loss: Tensor, weights: Any, rows: int | slice | Tensor) -> None:
        """Differentiate `loss`, and write the gradients to these rows of the optimizer's."""
        names = self._first.trainable_names
        grads = torch.autograd.grad(loss, [weights[name] for name in names], materialize_grads=True)
        for name, grad in zip(names, grads, strict=True):
            self._grads[name][rows] = grad.to_dense()


class VmapGroup(EagerGroup):
    """Runs several members under `vmap`, as the first one's module with the tensors of each."""

    def __init__(
        self, indices: Sequence[int], members: Sequence[Member], optimizer: Optimizer, shared_draws: bool
    ) -> None:
        """With `shared_draws`, all members get the same random numbers. Without, a draw is an error."""
        super().__init__(indices, members, optimizer)
        device = self._flat.device
        is_whole_stack = len(indices) == len(members)
        self._rows = slice(None) if is_whole_stack else torch.tensor(indices, device=device)
        self._weights = self._first.layout.views(self._flat)
        self._positions = torch.arange(len(indices), device=device)
        self._randomness = "same" if shared_draws else "error"

    def set_batches(self, batches: Sequence[Any]) -> None:
        """Store one batch if all the members have the same object, and else stack theirs on a member axis."""
        distinct = {id(batches[index]): batches[index] for index in self.indices}
        if len(distinct) == 1:
            super().set_batches(batches)
            return
        leaves_by_batch, tree = _flatten_alike(list(distinct.values()))
        row_of_batch = {batch_id: row for row, batch_id in enumerate(distinct)}
        rows = _index_tensor(tuple(row_of_batch[id(batches[index])] for index in self.indices))
        leaves = []
        for tensors in zip(*leaves_by_batch, strict=True):
            stacked = torch.stack(tensors)
            leaves.append(stacked.index_select(0, rows.to(stacked.device)))
        self._store_batch(leaves, tree, shared=False)

    def backward(self, loss_fn: Loss) -> Tensor:
        first = self._first
        weights = {
            name: view[self._rows].requires_grad_(first.weights[name].requires_grad)
            for name, view in self._weights.items()
        }
        buffers = {
            name: torch.stack([member.buffers[name] for member in self.members]) for name in first.buffers
        }
        names = [*weights, *buffers]
        leaves = self._leaves_for_loss()

        def member_loss(position: Tensor, *member_inputs: Tensor) -> tuple[Tensor, ...]:
            """Return one member's loss and new buffers, from its weights, buffers and batch, in that order."""
            tensors = dict(zip(names, member_inputs[: len(names)], strict=True))
            member_leaves = leaves if self._batch_is_shared else member_inputs[len(names) :]
            batch = tree_unflatten(member_leaves, self._batch_tree)
            with first.using_tensors(tensors):
                loss = loss_fn(first.module, batch, self.indices, position)
            return loss, *(tensors[name] for name in buffers)

        inputs = [self._positions, *weights.values(), *buffers.values()]
        if not self._batch_is_shared:
            inputs += leaves
        with sdpa_kernel(SDPBackend.MATH):  # `vmap` would loop over the members in the other kernels
            losses, *new_buffers = torch.func.vmap(member_loss, randomness=self._randomness)(*inputs)
        self._new_buffers = dict(zip(buffers, new_buffers, strict=True))
        self._write_grads(losses.sum(), weights, self._rows)
        detached: Tensor = losses.detach().to(self._flat.dtype)
        return detached

    def commit_buffers(self) -> None:
        for name, rows in self._new_buffers.items():
            torch._foreach_copy_([member.buffers[name] for member in self.members], rows.detach().unbind())


def move_like(leaf: Any, like: Tensor, copy: bool = False) -> Any:
    """Return a tensor on the device of `like`, and in its dtype if it holds floats. Other values pass through."""
    if not isinstance(leaf, Tensor):
        return leaf
    dtype = like.dtype if leaf.is_floating_point() else None
    return leaf.to(like.device, dtype, copy=copy)


def _flatten_alike(batches: Sequence[Any]) -> tuple[list[list[Tensor]], TreeSpec]:
    """Return each batch's tensors, and their common structure. Raise unless the batches can be stacked."""
    first_leaves, first_tree = tree_flatten(batches[0])
    all_tensors = all(map(torch.is_tensor, first_leaves))
    signatures = _signatures(first_leaves)
    leaves_by_batch = [first_leaves]
    for batch in batches[1:]:
        leaves, tree = tree_flatten(batch)
        if not all_tensors or tree != first_tree or _signatures(leaves) != signatures:
            raise UnstackableError("their batches are not tensors of one shape")
        leaves_by_batch.append(leaves)
    return leaves_by_batch, first_tree


@lru_cache
def _index_tensor(rows: tuple[int, ...]) -> Tensor:
    return torch.tensor(rows)


def _signatures(leaves: Sequence[Any]) -> list[Any]:
    return list(map(_signature, leaves))


def _signature(leaf: Any) -> Any:
    """Return what two batches must have in common at a leaf."""
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype, leaf.requires_grad
    if isinstance(leaf, int | float | str | None):
        return leaf
    return object()  # it may hold anything, so it equals no other
