"""The simulated GPU's memory. Processes that share the GPU tell each other their use through a folder."""

import fcntl
import os
import weakref
from contextlib import contextmanager

import psutil

CONTEXT_BYTES = 300 * 2**20


def used_by_processes(folder, but=None):
    """The bytes that live processes have taken."""
    total = 0
    for file in folder.glob("[0-9]*") if folder else ():
        try:
            if int(file.name) != but and psutil.Process(int(file.name)).status() != psutil.STATUS_ZOMBIE:
                total += int(file.read_text())
        except psutil.NoSuchProcess:
            continue
    return total


class Allocation:
    """The memory of one storage. `pool` is the graph's, if it was allocated during a capture."""

    def __init__(self, storage, pool):
        self.storage, self.size, self.pool = weakref.ref(storage), storage.nbytes(), pool


class Pool:
    """Memory that is kept for reuse once its tensors are freed, as by torch's allocator. It never fragments."""

    def __init__(self):
        self.live = self.reserved = 0

    def free(self, size):
        self.live -= size


class Memory:
    def __init__(self, total, folder=None):
        self.total, self.fraction, self._folder = total, 1.0, folder
        self.has_context = False
        self.peak = self.refusals = 0
        self._common, self._graph_pools = Pool(), weakref.WeakSet()

    @property
    def reserved(self):
        return self._common.reserved + sum(pool.reserved for pool in self._graph_pools)

    def create_context(self):
        if not self.has_context:
            self.has_context = True
            self._publish()

    def allocate(self, storage, graph_pool=None):
        """Tag a storage as the GPU's. Only the graph can reuse what is freed in its own pool."""
        self.create_context()
        pool, size = graph_pool or self._common, storage.nbytes()
        if graph_pool:
            self._graph_pools.add(graph_pool)
        if (more := pool.live + size - pool.reserved) > 0:
            with self._alone():
                self._reserve(pool, more)
        pool.live += size
        storage.allocation = Allocation(storage, graph_pool)
        weakref.finalize(storage, pool.free, size)

    def empty_cache(self):
        self._common.reserved = self._common.live
        self._publish()

    @contextmanager
    def _alone(self):
        """Keep other processes from taking the same room meanwhile."""
        if not self._folder:
            yield
            return
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _reserve(self, pool, more):
        import torch

        room = self.total - CONTEXT_BYTES - used_by_processes(self._folder, but=os.getpid())
        if self.reserved + more > min(room, self.fraction * self.total):
            self.refusals += 1
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {more / 2**20:.2f} MiB.")
        pool.reserved += more
        self.peak = max(self.peak, self.reserved)
        self._publish()

    def _publish(self):
        if self._folder and self.has_context:
            draft = self._folder / f"draft-{os.getpid()}"
            draft.write_text(str(CONTEXT_BYTES + self.reserved))
            draft.rename(self._folder / str(os.getpid()))
