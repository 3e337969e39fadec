"""Tracks the existing tensors that a step reads and writes, so that its effects can be undone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Batch norm changes these arguments, and its schema does not say so.
UNDECLARED_WRITES = ("running_mean", "running_var")


class TensorTracker(TorchDispatchMode):
    """Records the existing tensors that operations read, and saves the values of those that they change.

    A tensor is existing if it was allocated before the tracker was last entered. The tracker does not see custom
    kernels, so what they change must be in `state`, which is saved on the host.
    """

    def __init__(self, state: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.storages: dict[int, UntypedStorage] = {}  # of the existing tensors, by address
        self._state = [(tensor, tensor.to("cpu", copy=True)) for tensor in state]
        self._state_addresses = set(map(_address, state))
        # Each view that was written to, and its original values.
        self._changed: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}
        self._allocated: set[int] = set()

    def __enter__(self) -> "TensorTracker":
        """Start tracking anew, but keep the original values that were saved before."""
        self.storages = {}
        self._allocated = set()
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        for tensor in _tensors((args, kwargs)):
            if _address(tensor) not in self._allocated:
                self.storages[_address(tensor)] = tensor.untyped_storage()
        for tensor in _written(func, args, kwargs):
            if _address(tensor) in self.storages and _address(tensor) not in self._state_addresses:
                self._save(tensor)
        result = func(*args, **kwargs)
        for tensor in _tensors(result):
            if _address(tensor) not in self.storages:
                self._allocated.add(_address(tensor))
        return result

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """On leaving, put back the original values of the state and of all that has been seen to change."""
        try:
            yield
        finally:
            # Where views overlap, the one that was saved first has the original values, and so goes last.
            for tensor, original in (*reversed(self._changed.values()), *self._state):
                tensor.detach().copy_(original)

    def _save(self, tensor: Tensor) -> None:
        view = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if view not in self._changed:
            self._changed[view] = (tensor.detach(), tensor.detach().clone())


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(values: Any) -> list[Tensor]:
    """Return the tensors among these that have memory of their own. Sparse ones lack it, as do autograd's zeros."""
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor))
    return [tensor for tensor in tensors if tensor.layout == torch.strided and not tensor._is_zerotensor()]


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    """Return the arguments whose values an operation changes in place."""
    if torch.Tag.inplace_view in func.tags:  # such as `squeeze_`, which changes only a shape
        return []
    parameters = func._schema.arguments
    arguments = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)}
    arguments.update(kwargs)
    written = [
        arguments.get(parameter.name)
        for parameter in parameters
        if parameter.is_write or parameter.name in UNDECLARED_WRITES
    ]
    return _tensors(written)
