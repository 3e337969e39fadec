"""What a machine or a cluster offers a sweep."""

import math
import platform
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import joblib

from sweeper.planning import gpus
from sweeper.planning.identity import digest
from sweeper.space.load import SearchSpace

AUTOSCALER_SLOTS = 8  # what an autoscaler is asked for, unless resources.slots says


class Node(NamedTuple):
    cpus: float
    gpus: float
    accelerators: frozenset[str] = frozenset()  # its GPUs' type and MIG profile

    def __str__(self) -> str:
        kinds = f" ({', '.join(sorted(self.accelerators))})" if self.accelerators else ""
        return f"{self.cpus:g} cores and {self.gpus:g} GPUs{kinds}"


@dataclass(frozen=True)
class Slots:
    """Equal shares of the machines. Under `gpu: auto` a slot is a whole GPU, which several jobs may share."""

    count: int
    cpu: int
    gpu: float
    hardware: str
    stack: int | None  # the search space's limit on members
    accelerator: str | None = None  # as the cluster spells it
    devices: tuple[str, ...] = ()  # the ids of this machine's GPUs, for a Ray of our own
    per_gpu: int = 1  # the most jobs that may share a slot's GPU under `gpu: auto`, as the cores allow
    unusable: tuple[str, ...] = ()  # a sentence on each kind of GPU that was passed over

    @property
    def fingerprint(self) -> str:
        """A digest of all in it that packing depends on."""
        return digest(
            {name: value for name, value in vars(self).items() if name not in ("per_gpu", "unusable")}
        )

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def key(self, shape: str, *more: object) -> str:
        """Where the speed of a stack of this shape on such a slot is kept."""
        return digest([self.hardware, self.cpu, self.gpu, shape, *more])

    def capacity(self, nodes: Sequence[Node]) -> int:
        """How many such slots these nodes hold. A share never spans two GPUs."""
        total = 0
        for node in nodes:
            if self.accelerator and self.accelerator not in node.accelerators:
                continue
            count = int(node.cpus // self.cpu)
            if self.gpu:
                count = min(count, int(node.gpus) * int(1 / self.gpu))
            total += count
        return total

    def __str__(self) -> str:
        cores = f"{self.cpu} cores" if self.cpu > 1 else f"{self.cpu} core"
        return f"{self.gpu:.3g} × {self.hardware} and {cores}" if self.gpu else cores


def local(space: SearchSpace) -> Slots:
    """The slots that this machine offers a search space."""
    resources = space.sections.resources
    present, unusable = gpus.usable() if resources.gpu else ([], [])
    chosen = [gpu for gpu in present if gpu.is_a(resources.accelerator or gpu.name)]
    node = Node(joblib.cpu_count(), len(chosen))
    for candidate in _candidate_slots(space):
        capacity = candidate.capacity([node])
        if not capacity:
            continue
        if candidate.gpu:
            hardware = chosen[0].name
            devices = tuple(gpu.id for gpu in chosen)
        else:
            hardware = f"{platform.machine()} CPU of {platform.node()}"
            devices = ()
        count = min(capacity, resources.slots or capacity)
        slots = replace(candidate, count=count, hardware=hardware, devices=devices, unusable=tuple(unusable))
        return _with_gpu_sharing(slots, space, [node])
    inventory = f"{node.cpus:g} cores"
    for name, number in Counter(gpu.name for gpu in present).items():
        inventory += f", {number} × {name}"
    if not present and not unusable:
        inventory += " and no GPU"
    raise _unsatisfiable(space, " ".join([f"This machine has {inventory}.", *unusable]))


def on_cluster(space: SearchSpace, nodes: Sequence[Node], grows: Callable[[Slots], bool] | None) -> Slots:
    """The slots that a cluster offers a search space.

    `grows` asks the cluster's autoscaler, if it has one, whether it can add such a slot.
    """
    resources = space.sections.resources
    spelled = {kind.lower(): kind for node in nodes for kind in node.accelerators}
    accelerator = resources.accelerator and spelled.get(resources.accelerator.lower(), resources.accelerator)
    for candidate in _candidate_slots(space):
        slots = replace(
            candidate, accelerator=accelerator, hardware=accelerator or f"cluster {candidate.device}"
        )
        capacity = slots.capacity(nodes)
        if capacity or (grows and grows(slots)):
            count = resources.slots or max(capacity, AUTOSCALER_SLOTS)
            return _with_gpu_sharing(
                replace(slots, count=count if grows else min(count, capacity)), space, nodes
            )
    autoscaler = ", and its autoscaler adds no such node" if grows else ""
    raise _unsatisfiable(space, f"The cluster has {describe_nodes(nodes)}{autoscaler}.")


def _with_gpu_sharing(slots: Slots, space: SearchSpace, nodes: Sequence[Node]) -> Slots:
    """Under `gpu: auto`, let as many jobs share a GPU as there are cores beside it."""
    resources = space.sections.resources
    hosts = [node for node in nodes if slots.capacity([node])]
    if resources.gpu != "auto" or not slots.gpu or not hosts:
        return slots
    per_gpu = min(int(node.cpus // slots.cpu // node.gpus) for node in hosts)
    if resources.slots:
        per_gpu = min(per_gpu, math.ceil(resources.slots / slots.count))
    return replace(slots, per_gpu=max(1, per_gpu))


def describe_nodes(nodes: Iterable[Node]) -> str:
    """The nodes as text, with equal ones counted together."""
    kinds = sorted(Counter(map(str, nodes)).items())
    return "; ".join(f"{number} {'nodes' if number > 1 else 'node'} of {node}" for node, number in kinds)


def rounded_down(share: float) -> float:
    """A share of a GPU in Ray's unit of ten-thousandths.

    Rounding down keeps seven shares of 1/7 on one GPU.
    """
    return int(share * 10_000 + 1e-6) / 10_000


def _candidate_slots(space: SearchSpace) -> list[Slots]:
    """The slots that would do, the best first."""
    resources = space.sections.resources
    shares = [1.0, 0.0] if resources.gpu == "auto" else [rounded_down(resources.gpu)]
    if resources.accelerator:
        shares = [share for share in shares if share]
    return [
        Slots(count=0, cpu=resources.cpu, gpu=share, hardware="", stack=resources.stack) for share in shares
    ]


def _unsatisfiable(space: SearchSpace, available: str) -> Exception:
    """The error for resources that can't be met, for which Ray would wait for ever."""
    asked = space.sections.resources.model_dump(include={"gpu", "cpu", "accelerator"}, exclude_defaults=True)
    words = ", ".join(
        f"{name}: {value:g}" if name != "accelerator" else f"{name}: {value}" for name, value in asked.items()
    )
    return space.error_at("resources", f"asks for {words or 'a core'}, which can't be met. {available}")
