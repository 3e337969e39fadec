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
    """A task's data and loss. Each member of a stack has an instance of its own, so no tensor has a member axis."""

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
        """Return `count` sequences' tokens and targets: the batch after `step` updates, or for None the test set.

        Targets are a tensor, or a tuple or dict of them. A GPU records this and `loss` once and replays
        them, so in training they must not read a tensor's value in Python.
        """

    @abstractmethod
    def loss(self, predictions: Tensor, targets: Any) -> Tensor:
        """Return the loss of predictions (count, positions read, outputs). Its mean is taken."""

    def measure(self, model: GPT, tokens: Tensor, targets: Any) -> Mapping[str, SupportsFloat]:
        """Return metrics beside `test_loss`, from a plain copy of the model and the test set."""
        return {}


class TaskStack(Training[Any]):
    """Trains a `Task`. Its data and loss are computed member by member, and the models as one."""

    task: ClassVar[type[Task[Any]]]

    @classmethod
    def interface(cls, config: Config) -> Interface:
        return cls.task.interface(config)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self._batch_stream = self.stream("batches")
        self._pool_stream = Stream("pool", self.seeds("pool"), device=self.device)
        with torch.device(self.device):
            self.tasks = [self._make_task(member) for member in range(len(configs))]
            self._check_task()
            test_stream = self.stream("test", inherited=True)
            test_size = self.config.train.test_sequences
            self._test_tokens, self._test_targets = self._sample(self.tasks, test_stream, test_size, None)

    def _make_task(self, member: int) -> Task[Any]:
        config = self.configs[member]
        if (
            self.task.continues
        ):  # remove the fields that tell a longer run from a shorter, so reading one fails
            config = config.model_copy(update={"train": config.train.model_copy()})
            for name in ("steps", "schedule", "final_fraction"):
                del vars(config.train)[name]
        return self.task(config, Draws(self._pool_stream.keys[member], self.dtype))

    def _sample(
        self, tasks: Sequence[Task[Any]], stream: Stream, count: int, step: Tensor | None
    ) -> tuple[Tensor, list[Any]]:
        """Return the stacked tokens and each task's targets. `tasks` are those of the first members."""
        keys = stream.bits(0 if step is None else step, 1)
        samples = [task.sample(Draws(keys[k], self.dtype), count, step) for k, task in enumerate(tasks)]
        tokens = torch.stack([member_tokens for member_tokens, _ in samples])
        targets = [member_targets for _, member_targets in samples]
        self._check_form(tokens, count)
        interface = self.layout.interface
        if not interface.ids:
            return tokens.to(self.dtype), targets
        if tokens.is_cpu or step is None:
            self._check_ids(tokens)
        else:  # a GPU's step must not wait for the answer
            in_range = (tokens >= 0) & (tokens < interface.inputs)
            torch._assert_async(in_range.all(), f"{self.task.__name__}.sample gave an id out of range.")
        return tokens.to(torch.int64), targets

    def _check_form(self, tokens: Tensor, count: int) -> None:
        """Refuse tokens whose shape or dtype is not what the interface asks for."""
        interface = self.layout.interface
        shape = (count, interface.length) if interface.ids else (count, interface.length, interface.inputs)
        if tokens.shape[1:] != shape or tokens.is_floating_point() == interface.ids:
            raise ValueError(
                f"{self.task.__name__}.sample gave {tokens.dtype} tokens of shape {tuple(tokens.shape[1:])},"
                f" and its interface asks for {'integers' if interface.ids else 'reals'} of shape {shape}."
            )

    def _check_ids(self, tokens: Tensor) -> None:
        """Refuse an id out of range. The members' embeddings are one table, so it would train a neighbour's."""
        lowest, highest = map(int, tokens.aminmax())
        size = self.layout.interface.inputs
        if lowest < 0 or highest >= size:
            raise ValueError(
                f"{self.task.__name__}.sample gave ids from {lowest} to {highest},"
                f" and its interface allows 0 to {size - 1}."
            )

    def _check_task(self) -> None:
        """Refuse a task whose results would depend on its stack, or on a restart."""
        name = self.task.__name__
        first = self.tasks[0]
        if any(task.read != first.read for task in self.tasks):
            raise ValueError(f"{name}.read differs between members. Its field can't be marked Varies.")

        def first_batch(task: Task[Any]) -> tuple[Tensor, list[Any]]:
            return self._sample([task], self._batch_stream, self.config.train.batch, torch.tensor(0))

        rebuilt = self._make_task(0)
        expected = first_batch(first)
        repeats = [first_batch(first), first_batch(rebuilt)]
        try:
            torch.testing.assert_close(repeats, [expected, expected], rtol=0, atol=0, equal_nan=True)
        except AssertionError:
            raise ValueError(
                f"{name} gave two different batches for one step."
                " Take every random number from `draw`, and change nothing in `sample`."
            ) from None

    def user_objects(self) -> list[object]:
        return [*self.tasks, *nn.globals_of(sys.modules[self.task.__module__])]

    def _losses(self, states: Tensor, targets: list[Any]) -> Tensor:
        predictions = self.model.head(states).unbind()
        losses = [task.loss(predictions[k], targets[k]).mean() for k, task in enumerate(self.tasks)]
        return torch.stack(losses)

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        with torch.device(self.device):  # so that a task need not say where its tensors go
            tokens, targets = self._sample(self.tasks, self._batch_stream, self.config.train.batch, step)
        states = hidden(tokens, self.tasks[0].read)
        with torch.device(self.device):
            return self._losses(states, targets)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        read = self.tasks[0].read
        chunks = (self._test_tokens[:, rows[0]] for rows in self.chunks(self.config.train.test_sequences))
        states = torch.cat([self.model.hidden(tokens, read) for tokens in chunks], 1)
        with torch.device(self.device):
            if self.task.measure is not Task.measure:
                self._report_task_metrics(step)
            # A loss may change its targets in place, so it gets copies.
            targets = tree_map_only(Tensor, Tensor.clone, self._test_targets)
            return {"test_loss": self._losses(states, targets)}

    def _report_task_metrics(self, step: int) -> None:
        """Report what `Task.measure` returns, member by member, since their metrics may differ."""
        members = zip(
            self.tasks, self.trials, self.model.flat, self._test_tokens, self._test_targets, strict=True
        )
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
    namespace = vars(sys.modules[task.__module__])
    if task.__abstractmethods__:
        raise TypeError(f"{task.__name__} lacks {', '.join(sorted(task.__abstractmethods__))}.")
    if "Stack" in namespace:
        raise TypeError(f"{task.__module__} has a Stack already. Give each task a file of its own.")
    namespace.setdefault("Config", Config)
    if not issubclass(namespace["Config"], Config):
        raise TypeError("A task's Config must be a subclass of trainables.transformer.Config.")
    stack: type[TaskStack] = type("Stack", (TaskStack,), {"task": task, "__module__": task.__module__})

    def embedding_fields(config: Config) -> dict[str, Any]:
        interface = task.interface(config)
        return {"inputs": interface.inputs, "length": interface.length, "ids": interface.ids}

    def needs(config: Config) -> dict[str, sweeper.Need]:
        return donor_need(task.__module__, config, embedding_fields)

    namespace["Stack"] = stack
    namespace.setdefault("needs", needs)
    namespace.setdefault("load", load)
    namespace.setdefault("describe", stack.describe)
    return task
