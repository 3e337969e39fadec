"""What this machine offers a sweep."""

import platform
from dataclasses import dataclass

import joblib

from sweeper.space.load import SearchSpace
from sweeper.space.validation import blame


@dataclass(frozen=True)
class Slots:
    """Equal shares of the machine. One shape serves a whole sweep, so that Ray can reuse its actors."""

    count: int
    cpu: int
    gpu: float
    hardware: str
    stack: int | None  # the search space's limit on members

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def __str__(self) -> str:
        cores = f"{self.cpu} core{'s' * (self.cpu > 1)}"
        return f"{self.gpu:.3g} × {self.hardware} and {cores}" if self.gpu else cores


def find(space: SearchSpace) -> Slots:
    """Refuse what the machine can never give, since Ray would wait for it for ever."""
    wanted, cores = space.sections.resources, joblib.cpu_count()
    gpus = _gpus() if wanted.gpu else []
    if wanted.cpu > cores:
        raise blame("resources.cpu", f"is more than this machine's {cores} cores.", space.written, space.file)
    if wanted.gpu not in ("auto", 0) and not gpus:
        rule = "asks for a GPU, and torch finds none on this machine. Use `auto` or 0 to run on the CPU."
        raise blame("resources.gpu", rule, space.written, space.file)
    if not gpus:
        cpu = f"{platform.machine()} CPU of {platform.node()}"
        return Slots(cores // wanted.cpu, wanted.cpu, 0, cpu, wanted.stack)
    # Ray counts in ten-thousandths. Rounding down keeps seven shares of 1/7 on one GPU.
    share = 1.0 if wanted.gpu == "auto" else int(wanted.gpu * 10_000 + 1e-6) / 10_000
    count = min(len(gpus) * int(1 / share), cores // wanted.cpu)
    return Slots(count, wanted.cpu, share, gpus[0], wanted.stack)


def _gpus() -> list[str]:
    import torch

    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
