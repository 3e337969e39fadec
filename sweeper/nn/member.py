"""One member's own `nn.Module`, whose parameters are views of its row in the optimizer."""

import hashlib
import inspect
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from sweeper.nn.config import Train
from sweeper.nn.layout import FlatLayout


class Registration(NamedTuple):
    """Where a submodule keeps one of its tensors. A tied tensor has several registrations."""

    table: dict[str, Any]  # the submodule's `_parameters` or `_buffers`
    key: str
    name: str  # the tensor's name in the whole module


class Member:
    """Wraps a user's module, so that its tensors can live in the optimizer or be swapped for others."""

    def __init__(self, module: Any, dtype: torch.dtype, device: str) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"`model` must return an nn.Module, and it returned {type(module).__name__}.")
        self.module = module.to(device, dtype)
        self.weights = dict(module.named_parameters())
        self.trainable_names = [name for name, weight in self.weights.items() if weight.requires_grad]
        if not self.trainable_names:
            raise ValueError("`model` returned a module with no parameter to train.")
        self.layout = FlatLayout({name: weight.shape for name, weight in self.weights.items()})
        self._weights_and_views: list[tuple[Tensor, Tensor]] = []
        self._registrations = _registrations(module)
        # A buffer may be one of the data's tensors, which members share, so each member takes a copy.
        self.buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        for table, key, name in self._registrations:
            if name in self.buffers:
                table[key] = self.buffers[name]

    def move_to(self, row: Tensor) -> None:
        """Copy the parameters into `row`, and make them views of it."""
        views = self.layout.views(row)
        self._weights_and_views = [(weight, views[name]) for name, weight in self.weights.items()]
        self.reattach()

    def reattach(self) -> None:
        """Make each parameter a view of its row again, with its present values, if the module has moved it.

        An RNN's `flatten_parameters` moves them on a GPU, and so does any assignment to `.data`. The optimizer
        would go on updating the row, and the module would no longer train.
        """
        for weight, view in self._weights_and_views:
            if weight.data_ptr() != view.data_ptr():
                view.copy_(weight.data)
                weight.data = view

    def write_lr_scale_and_decay(
        self, lr_scale: Tensor, decays: Tensor, train: Train, groups: Iterable[Mapping[str, Any]] | None
    ) -> None:
        """Fill the member's rows of `lr_scale` and `decays`, from parameter groups as `torch.optim` takes them."""
        lr_scale_views = self.layout.views(lr_scale)
        decay_views = self.layout.views(decays)
        ungrouped = {id(weight): name for name, weight in self.weights.items()}
        if groups is None:
            groups = [{"params": self.weights.values()}]
        for group in groups:
            if "params" not in group or group.keys() - {"params", "lr", "weight_decay"}:
                raise ValueError(f"A group has params, and may have lr and weight_decay, not {list(group)}.")
            lr = group.get("lr", train.lr)
            if lr and not train.lr:
                raise ValueError("A group's lr is kept as a multiple of train.lr, which then can't be 0.")
            weights = group["params"]
            if isinstance(weights, Tensor):
                weights = [weights]
            for weight in weights:
                if id(weight) not in ungrouped:
                    raise ValueError(
                        "`groups` gave a tensor twice, or one that is not the model's parameter."
                    )
                name = ungrouped.pop(id(weight))
                lr_scale_views[name].fill_(lr / train.lr if lr and weight.requires_grad else 0)
                decay_views[name].fill_(group.get("weight_decay", train.decay_of(weight.dim())))
        for name in ungrouped.values():  # a parameter that is in no group does not train
            lr_scale_views[name].zero_()

    @contextmanager
    def using_tensors(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        """Swap these tensors into the module, by name. If it replaces a buffer, `tensors` gets the new one."""
        swaps = [
            (table, key, name, table[key]) for table, key, name in self._registrations if name in tensors
        ]
        for table, key, name, _ in swaps:
            table[key] = tensors[name]
        try:
            yield
        finally:
            for table, key, name, original in swaps:
                tensors[name] = table[key]
                table[key] = original

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the module in `eval` mode. On leaving, undo whatever was done to its modes and tensors."""
        modes = [(submodule, submodule.training) for submodule in self.module.modules()]
        saved_weights = [(weight.data, weight.data.clone()) for weight in self.weights.values()]
        buffer_copies = {name: buffer.clone() for name, buffer in self.buffers.items()}
        try:
            with self.using_tensors(buffer_copies):
                self.module.eval()
                yield
        finally:
            for submodule, training in modes:
                submodule.training = training
            self.reattach()
            for weight, saved in saved_weights:
                weight.copy_(saved)

    def is_finite(self) -> bool:
        return all(weight.isfinite().all() for weight in self.weights.values())


def _registrations(module: nn.Module) -> list[Registration]:
    """Return every registration of the module's parameters and buffers."""
    names = {id(tensor): name for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    registrations = []
    for submodule in module.modules():
        for table in (submodule._parameters, submodule._buffers):
            for key, tensor in table.items():
                if tensor is not None:
                    registrations.append(Registration(table, key, names[id(tensor)]))
    return registrations


def why_unstackable(members: Sequence[Member]) -> str | None:
    """Return why these modules can't share a `vmap`, if that shows without running them."""
    for name, submodule in members[0].module.named_modules(prefix="model"):
        if getattr(submodule, "padding_idx", None) is not None:
            return f"{name} has a padding_idx, which `vmap` can lose for all members but the first"
        # Trying an RNN would fail, and leave `vmap`'s tensors in its list of weights.
        if isinstance(submodule, nn.RNNBase):
            return f"{name} is an RNN, and `vmap` can't run it"
    first, *others = map(_structure, members)
    for other in others:
        for name in first | other:
            if name not in first or name not in other or not _equal(first[name], other[name]):
                return f"they differ in {name}, and only the values of parameters and buffers may"
    return None


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (RuntimeError, ValueError):  # an object that compares arrays
        return False


def _structure(member: Member) -> dict[str, Any]:
    """Return, by dotted name, everything about a module but the values of its parameters and buffers.

    `vmap` runs one module with every member's tensors, so the members must agree on all of it.
    """
    tensors = member.weights | member.buffers
    submodules = dict(member.module.named_modules(prefix="model"))
    names = {id(item): name for name, item in (*tensors.items(), *submodules.items())}
    structure: dict[str, Any] = {}
    for name, tensor in tensors.items():
        structure[f"model.{name}"] = tensor.shape, tensor.dtype, tensor.requires_grad
    for name, submodule in submodules.items():
        structure[name] = type_before_parametrizations(submodule)
        for attribute, value in vars(submodule).items():
            if "state_dict" not in attribute:
                structure[f"{name}.{attribute}"] = _comparable(value, names)
    return structure


def _comparable(value: Any, names: dict[int, str]) -> Any:
    """Return a form of an attribute's value that `==` can compare between members.

    `names` has, by id, the member's own tensors and submodules. Each is replaced by its name.
    """
    if id(value) in names:
        return names[id(value)]
    if isinstance(value, Tensor):
        raw_bytes = value.detach().to_dense().cpu().flatten().view(torch.uint8).numpy()
        return value.shape, _comparable(raw_bytes, names)
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).digest()
    if is_dataclass(value) and not isinstance(value, type):
        return type(value), _comparable([getattr(value, field.name) for field in fields(value)], names)
    if isinstance(value, dict):
        # Only keys that are strings count, since hooks are numbered anew in each module.
        keys = [key if isinstance(key, str) else None for key in value]
        return list(zip(keys, _comparable(list(value.values()), names), strict=True))
    if isinstance(value, list | tuple):
        return [_comparable(item, names) for item in value]
    if isinstance(value, weakref.ref):
        return _comparable(value(), names)
    if isinstance(value, partial):
        return _comparable([value.func, value.args, value.keywords], names)
    if inspect.ismethod(value):
        return value.__func__, _comparable(value.__self__, names)
    if inspect.isfunction(value):
        names[id(value)] = value.__qualname__  # it may refer to itself
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, _comparable([value.__defaults__, *captured], names)
    return value
