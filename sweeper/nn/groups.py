"""Members whose losses and gradients are computed in one pass."""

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

# Of a module, its batch, the members that it stands for, and its place among them.
Loss = Callable[[torch.nn.Module, Any, tuple[int, ...], Tensor | None], Tensor]


class EagerGroup:
    """One member, in plain PyTorch. Its parameters and buffers are left as they were until `commit`."""

    def __init__(self, places: Sequence[int], members: Sequence[Member], optimizer: Optimizer) -> None:
        self.places, self.members = tuple(places), [members[place] for place in places]
        self._flat, self._first = optimizer.flat, self.members[0]
        self._grads = self._first.layout.views(optimizer.grad)
        self._buffers: dict[str, Tensor] = {}
        self._leaves: list[Any] = []  # of the batch
        self._form: object = None  # of the batch on a GPU: all but its tensors' values
        self.batch_reallocated = False  # whether the last batch is not where a CUDA graph would read it

    def set_batches(self, batches: Sequence[Any]) -> None:
        """Take its own from every member's batch, as a copy, since a loss may change it in place."""
        leaves, tree = tree_flatten(batches[self.places[0]])
        self._hold(leaves, tree, shared=True)

    def _hold(self, leaves: list[Any], tree: TreeSpec, shared: bool) -> None:
        """Keep a batch, which is `shared` if it has no member axis. On a GPU it goes where the last one lay."""
        self._tree, self._shared = tree, shared
        if self._flat.is_cuda:
            form = tree, shared, _forms(leaves)
            if form == self._form:
                self.batch_reallocated = False
                for held, leaf in zip(self._leaves, leaves, strict=True):
                    if isinstance(held, Tensor):
                        held.detach().copy_(leaf.detach(), non_blocking=True)
                return
            self.batch_reallocated, self._form = self._form is not None, form
        self._leaves = [move_like(leaf, self._flat, copy=shared) for leaf in leaves]

    def _batch_leaves(self) -> list[Any]:
        """On a GPU these are copies: a graph is checked by several steps on one batch, which a loss may change."""
        if not self._flat.is_cuda:
            return self._leaves
        return [move_like(leaf, self._flat, copy=True) for leaf in self._leaves]

    def backward(self, loss: Loss) -> Tensor:
        """The members' losses. Their gradients go to the optimizer."""
        member, batch = self._first, tree_unflatten(self._batch_leaves(), self._tree)
        self._buffers = {name: buffer.clone() for name, buffer in member.buffers.items()}
        try:
            with member.using_tensors(self._buffers), self._attention():
                value = loss(member.module, batch, self.places, None)
        except Exception:
            member.reattach()
            if member.is_finite():
                raise
            return self._flat.new_full((1,), math.nan)  # it has diverged, and the others go on
        self._differentiate(value, member.weights, self.places[0])
        member.reattach()
        return value.detach().to(self._flat.dtype)[None]

    def commit_buffers(self) -> None:
        for name, buffer in self._first.buffers.items():
            buffer.copy_(self._buffers[name].detach())

    def _attention(self) -> AbstractContextManager[Any]:
        """On a GPU, the backward pass of torch's fused attention adds in any order."""
        return sdpa_kernel(SDPBackend.MATH) if self._flat.is_cuda else nullcontext()

    def _differentiate(self, value: Tensor, weights: Any, rows: int | slice | Tensor) -> None:
        names = self._first.trained
        grads = torch.autograd.grad(value, [weights[name] for name in names], materialize_grads=True)
        for name, grad in zip(names, grads, strict=True):
            self._grads[name][rows] = grad.to_dense()


class VmapGroup(EagerGroup):
    """Several members under `vmap`, which runs the first one's module with the tensors of each."""

    def __init__(
        self, places: Sequence[int], members: Sequence[Member], optimizer: Optimizer, draws: bool
    ) -> None:
        """If it `draws`, all get the same random numbers. Otherwise a draw is an error."""
        super().__init__(places, members, optimizer)
        device = self._flat.device
        self._rows = slice(None) if len(places) == len(members) else torch.tensor(places, device=device)
        self._weights = self._first.layout.views(self._flat)
        self._order = torch.arange(len(places), device=device)
        self._randomness = "same" if draws else "error"

    def set_batches(self, batches: Sequence[Any]) -> None:
        distinct = {id(batches[place]): batches[place] for place in self.places}
        flattened = [tree_flatten(batch) for batch in distinct.values()]
        (leaves, tree), shared = flattened[0], len(distinct) == 1
        if not shared:
            alike = ((other, _forms(own)) == (tree, _forms(leaves)) for own, other in flattened[1:])
            if not (all(map(torch.is_tensor, leaves)) and all(alike)):
                raise UnstackableError("their batches are not tensors of one shape")
            numbers = {key: number for number, key in enumerate(distinct)}
            rows = _index(tuple(numbers[id(batches[place])] for place in self.places))
            leaves = [
                torch.stack(parts).index_select(0, rows.to(parts[0].device))
                for parts in zip(*(own for own, _ in flattened), strict=True)
            ]
        self._hold(leaves, tree, shared)

    def backward(self, loss: Loss) -> Tensor:
        first, count = self._first, len(self._weights)
        weights = {
            name: view[self._rows].requires_grad_(first.weights[name].requires_grad)
            for name, view in self._weights.items()
        }
        buffers = {name: torch.stack([m.buffers[name] for m in self.members]) for name in first.buffers}
        names = [*weights, *buffers]
        leaves = self._batch_leaves()

        def one(place: Tensor, *own: Tensor) -> tuple[Tensor, ...]:
            tensors = dict(zip(names, own, strict=False))
            batch = tree_unflatten(leaves if self._shared else own[len(names) :], self._tree)
            with first.using_tensors(tensors):
                value = loss(first.module, batch, self.places, place)
            return value, *(tensors[name] for name in names[count:])

        inputs = self._order, *weights.values(), *buffers.values(), *([] if self._shared else leaves)
        with sdpa_kernel(SDPBackend.MATH):  # `vmap` would loop over the members in the other kernels
            losses, *after = torch.func.vmap(one, randomness=self._randomness)(*inputs)
        self._buffers = dict(zip(buffers, after, strict=True))
        self._differentiate(losses.sum(), weights, self._rows)
        values: Tensor = losses.detach().to(self._flat.dtype)
        return values

    def commit_buffers(self) -> None:
        for name, rows in self._buffers.items():
            torch._foreach_copy_([member.buffers[name] for member in self.members], rows.detach().unbind())


def move_like(leaf: Any, like: Tensor, copy: bool = False) -> Any:
    """A tensor on the weights' device, and in their precision if it is of floats."""
    if not isinstance(leaf, Tensor):
        return leaf
    return leaf.to(like.device, like.dtype if leaf.is_floating_point() else None, copy=copy)


@lru_cache
def _index(rows: tuple[int, ...]) -> Tensor:
    return torch.tensor(rows)


def _forms(leaves: Sequence[Any]) -> list[Any]:
    return list(map(_form, leaves))


def _form(leaf: Any) -> Any:
    """What two batches must have in common at a leaf. An object that may hold anything is like no other."""
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype, leaf.requires_grad
    return leaf if isinstance(leaf, int | float | str | None) else object()
