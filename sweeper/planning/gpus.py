"""This machine's GPUs and MIG instances, as NVML lists them. It only ever reads."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NamedTuple

import pynvml


class Gpu(NamedTuple):
    """A whole GPU, or one MIG instance of one."""

    id: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str  # such as NVIDIA A100-SXM4-40GB MIG 1g.5gb

    @property
    def profile(self) -> str | None:
        return self.name.partition(" MIG ")[2] or None

    def is_a(self, accelerator: str) -> bool:
        """Whether it is of this type, such as A100 or RTX-4090, or has this MIG profile."""
        return f" {_words(accelerator)} " in f" {_words(self.name)} "


def visible() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES allows. A GPU in MIG mode stands for its instances."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:  # no driver
        return []
    try:
        cards = [_card(index) for index in range(pynvml.nvmlDeviceGetCount())]
    finally:
        pynvml.nvmlShutdown()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return [gpu for _, gpus in cards for gpu in gpus]
    chosen: list[Gpu] = []
    for token in map(str.strip, allowed.split(",")):
        found = _named(token, cards)
        if found is None:  # CUDA stops at the first that it doesn't know, such as -1
            break
        chosen += [gpu for gpu in found if gpu not in chosen]
    return chosen


def torch_can_use_them() -> bool:
    return not version("torch").endswith("+cpu")


def _named(token: str, cards: Sequence[tuple[str, list[Gpu]]]) -> list[Gpu] | None:
    """An index, or the start of a GPU's or an instance's UUID."""
    if token.isdecimal() and int(token) < len(cards):
        # An index stays one, since CUDA may number the GPUs in another order than NVML does.
        return [gpu if gpu.profile else gpu._replace(id=token) for gpu in cards[int(token)][1]]
    everything = [*cards, *((gpu.id, [gpu]) for _, gpus in cards for gpu in gpus if gpu.profile)]
    matches = [gpus for uuid, gpus in everything if uuid.startswith(token)]
    return matches[0] if len(token) > len("GPU-") and len(matches) == 1 else None


def _card(index: int) -> tuple[str, list[Gpu]]:
    """A GPU's UUID, and what can be trained on in it."""
    with suppress(pynvml.NVMLError_NoPermission, pynvml.NVMLError_GpuIsLost):  # another job's, or broken
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        whole = _describe(handle)
        with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
            current, _pending = pynvml.nvmlDeviceGetMigMode(handle)
            if current == pynvml.NVML_DEVICE_MIG_ENABLE:
                return whole.id, list(_instances(handle))
        return whole.id, [whole]
    return "", []


def _instances(handle: Any) -> Iterator[Gpu]:
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):  # the places have gaps
            yield _describe(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index))


def _describe(handle: Any) -> Gpu:
    return Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))


def _words(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.lower())
