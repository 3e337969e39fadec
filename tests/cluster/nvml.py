"""NVML's answers, shaped as its documentation gives them. The library's own constants and errors are used."""

import pynvml

A100 = "NVIDIA A100-SXM4-40GB"


def mig(*profiles):
    """An A100 in MIG mode. None is a place with no instance."""
    return {"name": A100, "instances": profiles}


SEVEN = mig(*["1g.5gb"] * 7)


def pretend(patch, *cards):
    """A card is a name, or what `mig` returns. A handle here is (card, instance or None)."""
    cards = [card if isinstance(card, dict) else {"name": card} for card in cards]

    def mode(handle):
        if "A100" not in cards[handle[0]]["name"]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [int("instances" in cards[handle[0]])] * 2  # current and pending

    def instance(handle, index):
        if not (*cards[handle[0]]["instances"], *[None] * 7)[index]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return handle[0], index

    def name(handle):
        card = cards[handle[0]]
        return card["name"] if handle[1] is None else f"{card['name']} MIG {card['instances'][handle[1]]}"

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: (index, None),
        "nvmlDeviceGetMigMode": mode,
        "nvmlDeviceGetMaxMigDeviceCount": lambda handle: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": instance,
        "nvmlDeviceGetName": name,
        "nvmlDeviceGetUUID": lambda h: f"GPU-{h[0]}0ab-cdef" if h[1] is None else f"MIG-{h[0]}{h[1]}ab-cdef",
    }
    for function, answer in answers.items():
        patch.setattr(pynvml, function, answer)
    patch.setattr("sweeper.planning.gpus.torch_can_use_them", lambda: True)
    patch.setattr("joblib.cpu_count", lambda: 32)
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
