"""This machine's GPUs and MIG instances, as NVML lists them, and whether torch can use each. It only ever reads."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import pynvml

NO_DRIVER = (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded)
UNREADABLE = (pynvml.NVMLError, UnicodeDecodeError)  # some drivers give a name that is no text
CPU_BUILD = "torch is a CPU build. Install a CUDA build of torch"


class Gpu(NamedTuple):
    """A whole GPU, or one MIG instance of one."""

    id: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str  # such as NVIDIA A100-SXM4-40GB MIG 1g.5gb
    capability: tuple[int, int] = (0, 0)
    handle: Any = None  # NVML's
    fault: str = ""  # why NVML can't read it

    @property
    def profile(self) -> str | None:
        return self.name.partition(" MIG ")[2] or None

    def is_a(self, accelerator: str) -> bool:
        """Whether it is of this type, such as A100 or RTX-4090, or has this MIG profile."""
        return f" {_normalized(accelerator)} " in f" {_normalized(self.name)} "


Card = tuple[str, list[Gpu]]  # a GPU's UUID, and what can be trained on in it


class Build(NamedTuple):
    """What the installed torch can do with GPUs."""

    architectures: Sequence[str]  # that it has code for, such as sm_80 and compute_90
    fault: str = ""  # why it can use none


def visible() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES allows. One in MIG mode stands for its instances."""
    cards = _cards()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return [gpu for _, gpus in cards for gpu in gpus]
    chosen: dict[str, Gpu] = {}
    for token in map(str.strip, allowed.split(",")):
        named = _resolve_token(token, cards)
        if named is None:  # CUDA stops at the first that it doesn't know, such as -1
            break
        chosen |= {gpu.id: gpu for gpu in named}
    return list(chosen.values())


def usable() -> tuple[list[Gpu], list[str]]:
    """The visible GPUs that torch can train on, and a sentence on each kind that it can't."""
    faults = [(gpu, gpu.fault or _torch_fault(gpu)) for gpu in visible()]
    sentences = {f"{gpu.name} can't be used: {fault}.": None for gpu, fault in faults if fault}
    return [gpu for gpu, fault in faults if not fault], list(sentences)


def free_memory(id: str) -> int | None:
    """The bytes that no process has taken on this GPU or instance. None if they can't be read."""
    with suppress(pynvml.NVMLError):
        for gpu in _resolve_token(id, _cards()) or ():
            if not gpu.fault:
                return int(pynvml.nvmlDeviceGetMemoryInfo(gpu.handle).free)
    return None


@cache
def torch_build() -> Build:
    if version("torch").endswith("+cpu"):  # this spares the import
        return Build((), CPU_BUILD)
    import torch

    if not torch.version.cuda:
        return Build((), CPU_BUILD)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return Build(torch.cuda.get_arch_list())
    reason = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
    advice = "Update the driver, or install torch for an older CUDA"
    return Build((), f"torch's CUDA {torch.version.cuda} does not start on this driver{reason}. {advice}")


def _torch_fault(gpu: Gpu) -> str:
    """Why torch can't use a GPU. It is empty if it can."""
    build = torch_build()
    if build.fault:
        return build.fault
    if not build.architectures or any(_runs_on(name, gpu.capability) for name in build.architectures):
        return ""
    major, minor = gpu.capability
    return (
        f"it is sm_{major}{minor}, and this torch is built for {', '.join(build.architectures)}."
        " Install a build of torch that has it"
    )


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Whether code built for this architecture runs on a GPU of this capability.

    Machine code (sm) runs on later GPUs of its own generation, and PTX (compute) on any later GPU.
    """
    kind, _, number = architecture.partition("_")
    target = divmod(int(number.rstrip("af")), 10)
    if number.endswith("a"):  # for that one architecture
        return target == capability
    return target <= capability and (kind == "compute" or target[0] == capability[0])


def _resolve_token(token: str, cards: Sequence[Card]) -> list[Gpu] | None:
    """The GPUs that one entry of CUDA_VISIBLE_DEVICES names: an index, or the start of a UUID.

    None if unknown.
    """
    if token.isdecimal() and int(token) < len(cards):
        # An index stays one, since CUDA may number the GPUs in another order than NVML does.
        return [gpu if gpu.profile else gpu._replace(id=token) for gpu in cards[int(token)][1]]
    instances = [(gpu.id, [gpu]) for _, gpus in cards for gpu in gpus if gpu.profile]
    matches = [gpus for uuid, gpus in (*cards, *instances) if uuid.startswith(token)]
    return matches[0] if len(token) > len("GPU-") and len(matches) == 1 else None


def _cards() -> list[Card]:
    """Every card that NVML lists.

    NVML is left running, as its handles last only so long. To start it again costs nothing.
    """
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except NO_DRIVER:
        return []
    except pynvml.NVMLError as error:  # as after a driver is upgraded, until the machine restarts
        return [_unreadable(0, error)]
    return [_card(index) for index in range(count)]


def _card(index: int) -> Card:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        capability = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        gpu = _describe(handle, capability)
        if _has_instances(handle):
            return gpu.id, list(_instances(handle, capability))
        return gpu.id, [gpu]
    except pynvml.NVMLError_NoPermission:  # another job's
        return "", []
    except UNREADABLE as error:
        return _unreadable(index, error)


def _unreadable(index: int, error: Exception) -> Card:
    fault = f"NVML can't read it ({error}). Check the driver with nvidia-smi"
    return "", [Gpu(str(index), f"GPU {index}", fault=fault)]


def _has_instances(handle: Any) -> bool:
    try:
        current, _pending = pynvml.nvmlDeviceGetMigMode(handle)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return False
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def _instances(handle: Any, capability: tuple[int, int]) -> Iterator[Gpu]:
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(*UNREADABLE):  # the indices have gaps, and an instance may be another job's
            yield _describe(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index), capability)


def _describe(handle: Any, capability: tuple[int, int]) -> Gpu:
    return Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), capability, handle)


def _normalized(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.lower())
