"""CUDA graphs: launches are recorded by address, and a replay runs those and no Python."""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tests.simulated_gpu.memory import Pool
from tests.simulated_gpu.state import on_gpu, tensors, unsimulated


class FreedMemoryError(BaseException):
    """A real GPU reads freed memory in silence, so no `except Exception` may hear of it."""


class Address:
    """Where a tensor lay at the capture. It does not keep the tensor alive."""

    def __init__(self, tensor):
        self.allocation, self.dtype = tensor.untyped_storage().allocation, tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        self.is_conj = tensor.is_conj()


class Graph:
    def __init__(self, gpu):
        self._gpu, self.pool, self._launches = gpu, Pool(), []
        self._older = {}  # the storages from before the capture that it touches, with their contents then
        self._own = {}  # its own allocations, each with the memory that serves once its tensor is freed

    @contextmanager
    def capturing(self, **_options):
        self._gpu.memory.empty_cache()
        self._gpu.graph = self
        try:
            yield
        finally:
            self._gpu.graph = None
            self._take_back()
        self._gpu.check()

    def addresses(self, values):
        return tree_map_only(Tensor, self._address, values)

    def add(self, kernel, inputs, result=None):
        self._launches.append((kernel, inputs, self.addresses(tensors(result))))

    def replay(self):
        self._gpu.check()
        self._gpu.replays += 1
        if self._gpu.stand_in:
            return
        with unsimulated():
            for kernel, inputs, outputs in self._launches:
                args, kwargs = tree_map_only(Address, self._tensor, inputs)
                for address, values in zip(outputs, tensors(kernel(*args, **kwargs)), strict=True):
                    self._tensor(address).copy_(values)

    def _address(self, tensor):
        if not on_gpu(tensor):
            return tensor.clone()  # a scalar on the host, whose value is baked in
        storage = tensor.untyped_storage()
        if storage.allocation.pool is self.pool:
            self._own.setdefault(storage.allocation, None)
        elif storage.allocation not in self._older and not self._gpu.stand_in:
            self._older[storage.allocation] = storage.clone()
        return Address(tensor)

    def _tensor(self, address):
        allocation, storage = address.allocation, address.allocation.storage()
        if storage is None and allocation not in self._own:
            raise FreedMemoryError(
                f"The graph reads a tensor {tuple(address.layout[1])} that has been freed."
            )
        if storage is None:
            if self._own[allocation] is None:
                self._own[allocation] = torch.UntypedStorage(allocation.size)
            storage = self._own[allocation]
        tensor = torch.empty(0, dtype=address.dtype).set_(storage, *address.layout)
        return tensor.conj() if address.is_conj else tensor

    def _take_back(self):
        """A capture runs nothing. Older tensors are as they were, and its own hold nothing until a replay."""
        with unsimulated():
            for allocation, before in self._older.items():
                if (storage := allocation.storage()) is not None:
                    storage.copy_(before)
            for allocation in self._own:
                if (storage := allocation.storage()) is not None:
                    storage.fill_(255)  # NaN, as any float
        self._older = {}
