"""What a machine or a cluster offers a sweep."""

import platform
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import joblib

from sweeper.planning import gpus
from sweeper.planning.identity import digest
from sweeper.space.load import SearchSpace

GROWN_SLOTS = 8  # what an autoscaler is asked for, unless resources.slots says


class Node(NamedTuple):
    cpus: float
    gpus: float
    accelerators: frozenset[str] = frozenset()  # its GPUs' type and MIG profile

    def __str__(self) -> str:
        kinds = f" ({', '.join(sorted(self.accelerators))})" if self.accelerators else ""
        return f"{self.cpus:g} cores and {self.gpus:g} GPUs{kinds}"


@dataclass(frozen=True)
class Slots:
    """Equal shares of the machines. One shape serves a whole sweep, so that Ray can reuse its actors."""

    count: int
    cpu: int
    gpu: float
    hardware: str
    stack: int | None  # the search space's limit on members
    accelerator: str | None = None  # as the cluster spells it
    devices: tuple[str, ...] = ()  # the ids of this machine's GPUs, for a Ray of our own

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def key(self, shape: str, *more: object) -> str:
        """Where the speed of a stack of this shape on such a slot is kept."""
        return digest([self.hardware, self.cpu, self.gpu, shape, *more])

    def on(self, nodes: Sequence[Node]) -> int:
        """How many of them these nodes hold. A share never spans two GPUs."""
        suitable = (node for node in nodes if not self.accelerator or self.accelerator in node.accelerators)
        by_gpu = (lambda node: int(node.gpus) * int(1 / self.gpu)) if self.gpu else (lambda node: node.cpus)
        return sum(int(min(node.cpus // self.cpu, by_gpu(node))) for node in suitable)

    def __str__(self) -> str:
        cores = f"{self.cpu} core{'s' * (self.cpu > 1)}"
        return f"{self.gpu:.3g} × {self.hardware} and {cores}" if self.gpu else cores


def local(space: SearchSpace) -> Slots:
    wanted = space.sections.resources
    present = gpus.visible() if wanted.gpu else []
    chosen = [
        gpu for gpu in present if gpus.torch_can_use_them() and gpu.is_a(wanted.accelerator or gpu.name)
    ]
    node = Node(joblib.cpu_count(), len(chosen))
    if found := next((slots for slots in _shapes(space) if slots.on([node])), None):
        hardware = chosen[0].name if found.gpu else f"{platform.machine()} CPU of {platform.node()}"
        count = min(found.on([node]), wanted.slots or found.on([node]))
        return replace(
            found, count=count, hardware=hardware, devices=tuple(g.id for g in chosen if found.gpu)
        )
    has = [f"{node.cpus:g} cores", *(f"{n} × {name}" for name, n in Counter(g.name for g in present).items())]
    unusable = " Its torch is a CPU build." if present and not gpus.torch_can_use_them() else ""
    raise _refuse(space, f"This machine has {', '.join(has)}{' and no GPU' * (not present)}.{unusable}")


def on_cluster(space: SearchSpace, nodes: Sequence[Node], grows: Callable[[Slots], bool] | None) -> Slots:
    """`grows` asks the cluster's autoscaler, if it has one, whether it can add such a slot."""
    wanted = space.sections.resources
    spelled = {kind.lower(): kind for node in nodes for kind in node.accelerators}
    accelerator = wanted.accelerator and spelled.get(wanted.accelerator.lower(), wanted.accelerator)
    for shape in _shapes(space):
        slots = replace(shape, accelerator=accelerator, hardware=accelerator or f"cluster {shape.device}")
        present = slots.on(nodes)
        if present or (grows and grows(slots)):
            count = wanted.slots or max(present, GROWN_SLOTS)
            return replace(slots, count=count if grows else min(count, present))
    has = census(nodes)
    raise _refuse(space, f"The cluster has {has}{', and its autoscaler adds no such node' * bool(grows)}.")


def census(nodes: Iterable[Node]) -> str:
    kinds = sorted(Counter(map(str, nodes)).items())
    return "; ".join(f"{number} node{'s' * (number > 1)} of {node}" for node, number in kinds)


def _shapes(space: SearchSpace) -> list[Slots]:
    """The slots that would do, the best first."""
    wanted = space.sections.resources
    # Ray counts in ten-thousandths. Rounding down keeps seven shares of 1/7 on one GPU.
    shares = [1.0, 0.0] if wanted.gpu == "auto" else [int(wanted.gpu * 10_000 + 1e-6) / 10_000]
    return [
        Slots(0, wanted.cpu, share, "", wanted.stack) for share in shares if share or not wanted.accelerator
    ]


def _refuse(space: SearchSpace, has: str) -> Exception:
    """At once, since Ray would wait for ever."""
    asked = space.sections.resources.model_dump(include={"gpu", "cpu", "accelerator"}, exclude_defaults=True)
    words = ", ".join(
        f"{name}: {value:g}" if name != "accelerator" else f"{name}: {value}" for name, value in asked.items()
    )
    return space.blame("resources", f"asks for {words or 'a core'}, which can't be met. {has}")
