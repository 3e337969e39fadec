"""One member's own `nn.Module`, whose parameters are views of its row in the optimizer."""

import hashlib
import inspect
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from sweeper.nn.config import Train
from sweeper.nn.layout import FlatLayout


class Member:
    def __init__(self, module: Any, dtype: torch.dtype, device: str) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"`model` must return an nn.Module, and it returned {type(module).__name__}.")
        self.module = module.to(device, dtype)
        self.weights, self.buffers = dict(module.named_parameters()), dict(module.named_buffers())
        self.layout = FlatLayout({name: weight.shape for name, weight in self.weights.items()})
        self._homes: list[tuple[Tensor, Tensor]] = []  # each parameter, and its view of the row
        self.trained = [name for name, weight in self.weights.items() if weight.requires_grad]
        if not self.trained:
            raise ValueError("`model` returned a module with no parameter to train.")
        # Where each tensor is registered. A tied one is in several places.
        names = {id(tensor): name for name, tensor in (self.weights | self.buffers).items()}
        self._places: list[tuple[dict[str, Any], str, str]] = [
            (table, key, names[id(tensor)])
            for part in module.modules()
            for table in (part._parameters, part._buffers)
            for key, tensor in table.items()
            if tensor is not None
        ]
        self.buffers = {name: buffer.clone() for name, buffer in self.buffers.items()}  # it may be the data's
        for table, key, name in self._places:
            table[key] = self.buffers.get(name, table[key])

    def move_to(self, row: Tensor) -> None:
        self._homes = [(self.weights[name], view) for name, view in self.layout.views(row).items()]
        self.reattach()

    def reattach(self) -> None:
        """Make each parameter a view of its row again, with its present values, if the module has moved it.

        An RNN's `flatten_parameters` moves them on a GPU, and so does any assignment to `.data`. The optimizer
        would go on updating the row, and the module would no longer train.
        """
        for weight, home in self._homes:
            if weight.data_ptr() != home.data_ptr():
                weight.data = home.copy_(weight.data)

    def write_lr_scale_and_decay(
        self, lr_scale: Tensor, decays: Tensor, train: Train, groups: Iterable[Mapping[str, Any]] | None
    ) -> None:
        """Fill its rows for the optimizer. `groups` are as `torch.optim` takes them."""
        names = {id(weight): name for name, weight in self.weights.items()}
        pace, decay = self.layout.views(lr_scale), self.layout.views(decays)
        if groups is None:
            groups = [{"params": self.weights.values()}]
        for group in groups:
            if "params" not in group or group.keys() - {"params", "lr", "weight_decay"}:
                raise ValueError(f"A group has params, and may have lr and weight_decay, not {list(group)}.")
            if (lr := group.get("lr", train.lr)) and not train.lr:
                raise ValueError("A group's lr is kept as a multiple of train.lr, which then can't be 0.")
            for weight in [group["params"]] if isinstance(group["params"], Tensor) else group["params"]:
                if (name := names.pop(id(weight), None)) is None:
                    raise ValueError(
                        "`groups` gave a tensor twice, or one that is not the model's parameter."
                    )
                pace[name].fill_(lr / train.lr if lr and weight.requires_grad else 0)
                decay[name].fill_(group.get("weight_decay", train.decay_of(weight.dim())))
        for name in names.values():  # in no group, so not trained
            pace[name].zero_()

    @contextmanager
    def using_tensors(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        """Lend the module other tensors. A buffer that it replaces is replaced in the dict."""
        places = [(table, key, name, table[key]) for table, key, name in self._places if name in tensors]
        for table, key, name, _ in places:
            table[key] = tensors[name]
        try:
            yield
        finally:
            for table, key, name, own in places:
                tensors[name], table[key] = table[key], own

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """The module in `eval` mode. Whatever is done to its modes and tensors is undone."""
        modes = [(part, part.training) for part in self.module.modules()]
        saved = [(tensor.data, tensor.data.clone()) for tensor in self.weights.values()]
        try:
            with self.using_tensors({name: buffer.clone() for name, buffer in self.buffers.items()}):
                self.module.eval()
                yield
        finally:
            for part, mode in modes:
                part.training = mode
            self.reattach()
            for tensor, before in saved:
                tensor.copy_(before)

    def is_finite(self) -> bool:
        return all(weight.isfinite().all() for weight in self.weights.values())


def why_unstackable(members: Sequence[Member]) -> str | None:
    """Why these modules can't be run as one, if that shows without running them."""
    for name, part in members[0].module.named_modules(prefix="model"):
        if getattr(part, "padding_idx", None) is not None:
            return f"{name} has a padding_idx, which `vmap` can lose for all members but the first"
        if isinstance(part, nn.RNNBase):  # a failed try would leave `vmap`'s tensors in its list of weights
            return f"{name} is an RNN, and `vmap` can't run it"
    first, *others = map(_traits, members)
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


def _traits(member: Member) -> dict[str, Any]:
    """A stack runs one module with every member's tensors, so all of this must be common."""
    tensors, parts = member.weights | member.buffers, dict(member.module.named_modules(prefix="model"))
    names = {id(item): name for name, item in (*tensors.items(), *parts.items())}

    def plain(value: Any) -> Any:
        if id(value) in names:
            return names[id(value)]
        if isinstance(value, Tensor):
            return value.shape, plain(value.detach().to_dense().cpu().flatten().view(torch.uint8).numpy())
        if isinstance(value, np.ndarray):
            return value.shape, hashlib.sha256(value.tobytes()).digest()
        if is_dataclass(value) and not isinstance(value, type):
            return type(value), plain([getattr(value, field.name) for field in fields(value)])
        if isinstance(value, dict):  # hooks are numbered anew in each module
            return [(key if isinstance(key, str) else None, plain(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, weakref.ref):
            return plain(value())
        if isinstance(value, partial):
            return plain([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return value.__func__, plain(value.__self__)
        if inspect.isfunction(value):
            names[id(value)] = value.__qualname__  # it may refer to itself
            return value.__code__, plain(
                [value.__defaults__, *(c.cell_contents for c in value.__closure__ or ())]
            )
        return value

    traits: dict[str, Any] = {
        f"model.{name}": (t.shape, t.dtype, t.requires_grad) for name, t in tensors.items()
    }
    for name, part in parts.items():
        traits[name] = type_before_parametrizations(part)
        traits |= {
            f"{name}.{key}": plain(value) for key, value in vars(part).items() if "state_dict" not in key
        }
    return traits
