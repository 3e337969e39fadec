"""A sequence task that is written for one model, and trained in stacks."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, SupportsFloat, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

import sweeper
from sweeper import nn
from trainables.streams import Stream
from trainables.transformer.blocks import EVERY
from trainables.transformer.config import Config
from trainables.transformer.draws import Draws
from trainables.transformer.module import GPT, from_weights, load
from trainables.transformer.parameters import Interface
from trainables.transformer.training import Hidden, Training
from trainables.transformer.transfer import donor_need

C = TypeVar("C", bound=Config)


class Task(ABC, Generic[C]):
    """Data and a loss. Each member of a stack has an instance of its own, so no tensor has a member axis."""

    read: slice = EVERY
    """The positions at which the model predicts."""

    continues: ClassVar[bool] = False
    """Whether a longer run may go on from a shorter. If so, the task's config lacks what tells them apart."""

    def __init__(self, config: C, draw: Draws) -> None:
        """`draw` is for what stays fixed, such as a pool or a split. A donor with the same seed shares it."""
        self.config = config

    @classmethod
    @abstractmethod
    def interface(cls, config: C) -> Interface: ...

    @abstractmethod
    def sample(self, draw: Draws, count: int, step: Tensor | None) -> tuple[Tensor, Any]:
        """Tokens and targets of `count` sequences: the batch after `step` updates, or for None the test set.

        Targets are a tensor, or a tuple or dict of them. A GPU records this and `loss` once and replays
        them, so in training they must not read a tensor's value in Python.
        """

    @abstractmethod
    def loss(self, predictions: Tensor, targets: Any) -> Tensor:
        """Of predictions (count, positions read, outputs). Its mean is taken."""

    def measure(self, model: GPT, tokens: Tensor, targets: Any) -> Mapping[str, SupportsFloat]:
        """Metrics beside `test_loss`, from a plain copy of the model and the test set."""
        return {}


class TaskStack(Training[Any]):
    """Only the data and the loss are worked out member by member. The models still compute as one."""

    task: ClassVar[type[Task[Any]]]

    @classmethod
    def interface(cls, config: Config) -> Interface:
        return cls.task.interface(config)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self._batches = self.stream("batches")
        self._pools = Stream("pool", self.seeds("pool"), device=self.device)
        with torch.device(self.device):
            self.tasks = [self._task(member) for member in range(len(configs))]
            self._check()
            test = self.stream("test", inherited=True)
            self._test = self._sample(self.tasks, test, self.config.train.test_sequences, None)

    def _task(self, member: int) -> Task[Any]:
        config = self.configs[member]
        if self.task.continues:
            config = config.model_copy(update={"train": config.train.model_copy()})
            for name in ("steps", "schedule", "final_fraction"):
                del vars(config.train)[name]
        return self.task(config, Draws(self._pools.keys[member], self.dtype))

    def _sample(
        self, tasks: Sequence[Task[Any]], stream: Stream, count: int, step: Tensor | None
    ) -> tuple[Tensor, list[Any]]:
        """The tokens of these first members, stacked, and the targets of each."""
        keys = stream.bits(0 if step is None else step, 1)
        samples = [task.sample(Draws(keys[k], self.dtype), count, step) for k, task in enumerate(tasks)]
        tokens, interface = torch.stack([own for own, _ in samples]), self.layout.interface
        wanted = (count, interface.length, *[interface.inputs] * (not interface.ids))
        if tokens.shape[1:] != wanted or tokens.is_floating_point() == interface.ids:
            raise ValueError(
                f"{self.task.__name__}.sample gave {tokens.dtype} tokens of shape {tuple(tokens.shape[1:])},"
                f" and its interface asks for {'integers' if interface.ids else 'reals'} of shape {wanted}."
            )
        if interface.ids and (tokens.is_cpu or step is None):
            self._check_ids(tokens)
        elif interface.ids:  # a GPU's step must not wait for the answer
            in_range = (tokens >= 0) & (tokens < interface.inputs)
            torch._assert_async(in_range.all(), f"{self.task.__name__}.sample gave an id out of range.")
        return tokens.to(torch.int64 if interface.ids else self.dtype), [targets for _, targets in samples]

    def _check_ids(self, tokens: Tensor) -> None:
        """The members' embeddings are one table, so an id out of range would train a neighbour's."""
        (least, most), size = map(int, tokens.aminmax()), self.layout.interface.inputs
        if least < 0 or most >= size:
            raise ValueError(
                f"{self.task.__name__}.sample gave ids from {least} to {most},"
                f" and its interface allows 0 to {size - 1}."
            )

    def _check(self) -> None:
        """Refuse a task whose results would depend on its stack, or on a restart."""
        name, first, step = self.task.__name__, self.tasks[0], torch.tensor(0)
        if any(task.read != first.read for task in self.tasks):
            raise ValueError(f"{name}.read differs between members. Its field can't be marked Varies.")
        tasks = (first, first, self._task(0))
        once, *again = (self._sample([task], self._batches, self.config.train.batch, step) for task in tasks)
        try:
            torch.testing.assert_close(again, [once, once], rtol=0, atol=0, equal_nan=True)
        except AssertionError:
            raise ValueError(
                f"{name} gave two different batches for one step."
                " Take every random number from `draw`, and change nothing in `sample`."
            ) from None

    def user_objects(self) -> list[object]:
        return [*self.tasks, *nn.globals_of(sys.modules[self.task.__module__])]

    def _losses(self, states: Tensor, targets: list[Any]) -> Tensor:
        members = zip(self.tasks, self.model.head(states).unbind(), targets, strict=True)
        return torch.stack([task.loss(predictions, own).mean() for task, predictions, own in members])

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        with torch.device(self.device):  # so that a task need not say where its tensors go
            tokens, targets = self._sample(self.tasks, self._batches, self.config.train.batch, step)
        states = hidden(tokens, self.tasks[0].read)
        with torch.device(self.device):
            return self._losses(states, targets)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        (tokens, targets), read = self._test, self.tasks[0].read
        pieces = self.chunks(tokens.shape[1])
        states = torch.cat([self.model.hidden(tokens[:, rows[0]], read) for rows in pieces], 1)
        with torch.device(self.device):
            if self.task.measure is not Task.measure:
                self._report_own(step)
            copies = tree_map_only(Tensor, Tensor.clone, targets)  # a loss may change them in place
            return {"test_loss": self._losses(states, copies)}

    def _report_own(self, step: int) -> None:
        """Members may have different metrics, so each reports its own."""
        members = zip(self.tasks, self.trials, self.model.flat, *self._test, strict=True)
        for task, trial, row, tokens, targets in members:
            if not trial.diverged:
                model = from_weights(task.config.model, self.layout.named_views(row))
                trial.report(task.measure(model, tokens, targets), step)

    @classmethod
    def prefixes(cls, config: Config) -> list[sweeper.Prefix]:
        return super().prefixes(config) if cls.task.continues else []


T = TypeVar("T", bound=type[Task[Any]])


def trainable(task: T) -> T:
    """Make the task's module a trainable, by giving it a `Stack`.

    It also gets `Config`, `needs`, `load` and `describe`, unless it has its own.
    """
    names = vars(sys.modules[task.__module__])
    if task.__abstractmethods__:
        raise TypeError(f"{task.__name__} lacks {', '.join(sorted(task.__abstractmethods__))}.")
    if "Stack" in names:
        raise TypeError(f"{task.__module__} has a Stack already. Give each task a file of its own.")
    if not issubclass(names.setdefault("Config", Config), Config):
        raise TypeError("A task's Config must be a subclass of trainables.transformer.Config.")
    stack: type[TaskStack] = type("Stack", (TaskStack,), {"task": task, "__module__": task.__module__})

    def embedding(config: Config) -> dict[str, Any]:
        return {name: getattr(task.interface(config), name) for name in ("inputs", "length", "ids")}

    def needs(config: Config) -> dict[str, sweeper.Need]:
        return donor_need(task.__module__, config, embedding)

    for name, value in {"Stack": stack, "needs": needs, "load": load, "describe": stack.describe}.items():
        names.setdefault(name, value)
    return task
