"""NVML's answers, shaped as its documentation gives them. The library's own constants and errors are used."""

import sys
from types import SimpleNamespace

import pynvml

A100, T4, V100 = "NVIDIA A100-SXM4-40GB", "Tesla T4", "Tesla V100-SXM2-16GB"
CAPABILITIES = {A100: (8, 0), T4: (7, 5), V100: (7, 0)}
CUDA_13 = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120")  # torch's build for it


def mig(*profiles):
    """An A100 in MIG mode. None is a place with no instance."""
    return {"name": A100, "instances": profiles}


def broken(error):
    """A GPU of which NVML gives a handle, and nothing else."""
    return {"name": A100, "error": error}


SEVEN = mig(*["1g.5gb"] * 7)


def pretend(patch, *cards):
    """Give this process 32 cores and these cards. A card is a name, or what `mig` or `broken` returns."""
    import sweeper.planning.gpus  # noqa: F401

    install(patch, cards, lambda: 40 * 2**30)
    patch.setattr("joblib.cpu_count", lambda: 32)
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def install(patch, cards, free_memory):
    """A handle here is (card, instance or None)."""
    cards = [card if isinstance(card, dict) else {"name": card} for card in cards]

    def card_of(handle):
        if "error" in cards[handle[0]]:
            raise pynvml.NVMLError(cards[handle[0]]["error"])
        return cards[handle[0]]

    def mode(handle):
        if card_of(handle)["name"] != A100:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [int("instances" in card_of(handle))] * 2  # current and pending

    def instance(handle, index):
        if not (*card_of(handle)["instances"], *[None] * 7)[index]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return handle[0], index

    def name(handle):
        card = card_of(handle)
        return card["name"] if handle[1] is None else f"{card['name']} MIG {card['instances'][handle[1]]}"

    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: (index, None),
        "nvmlDeviceGetCudaComputeCapability": lambda handle: CAPABILITIES[card_of(handle)["name"]],
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(free=free_memory()),
        "nvmlDeviceGetMigMode": mode,
        "nvmlDeviceGetMaxMigDeviceCount": lambda handle: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": instance,
        "nvmlDeviceGetName": name,
        "nvmlDeviceGetUUID": lambda h: f"GPU-{h[0]}0ab-cdef" if h[1] is None else f"MIG-{h[0]}{h[1]}ab-cdef",
    }
    for function, answer in answers.items():
        patch.setattr(pynvml, function, answer)
    gpus = sys.modules["sweeper.planning.gpus"]  # it may be in the middle of its import
    patch.setattr(gpus, "torch_build", lambda: gpus.Build(CUDA_13))
