"""The hidden-factor task's extra losses and probes."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import sweeper
from trainables.classification import LAST, Classification, cross_entropy, warm_up_prefixes
from trainables.hidden_factor.bayes import context_free_ceiling, expected_accuracy, posterior
from trainables.hidden_factor.config import Config
from trainables.hidden_factor.data import Data, Images, Sequences
from trainables.streams import Stream
from trainables.tokenizer import load_tokens
from trainables.transformer import Interface, probe

BY_EXAMPLES = "accuracy_by_examples.json"


def accuracy_by_examples(outputs: Path) -> list[float]:
    """Return a finished trial's test accuracy after 0, 1, 2... examples."""
    return list(json.loads((outputs / BY_EXAMPLES).read_text()))


class Stack(Classification[Config, Sequences]):
    read = slice(0, None, 2)

    @classmethod
    def interface(cls, config: Config) -> Interface:
        task = config.task
        labels = max(task.ranges)
        heads = {"weights_head": sum(task.sizes), "context_head": len(task.sizes)}
        return Interface(config.tokenizer.latent + labels, 2 * task.pairs - 1, labels, extra_heads=heads)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self.data = Data(configs, load_tokens(trials[0].needs["tokens"]), self.dtype, self.device)
        self._weights_loss = self.column(lambda c: c.task.weights_loss, self.dtype)[:, 0]
        self._context_loss = self.column(lambda c: c.task.context_loss, self.dtype)[:, 0]

    def sequences(
        self, stream: Stream, rows: Tensor, held_out: bool, step: Tensor | None = None
    ) -> Sequences:
        return self.data.sequences(stream, rows, self.data.test if held_out else self.data.train, step)

    def extra_loss(self, states: Tensor, batch: Sequences) -> Tensor | None:
        terms = []
        if any(config.task.weights_loss for config in self.configs):
            logits = self.model.head(states, "weights_head").split(self.config.task.sizes, -1)
            losses = torch.stack(list(map(cross_entropy, logits, batch.values.unbind(-1))))
            terms.append(self._weights_loss * losses.mean((0, 2, 3)))
        if any(config.task.context_loss for config in self.configs):
            factor = batch.factor[..., None].expand_as(batch.labels)
            losses = cross_entropy(self.model.head(states, "context_head"), factor)
            terms.append(self._context_loss * losses.mean((1, 2)))
        return torch.stack(terms).sum(0) if terms else None

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        metrics = super().measure(step, last)
        if step == 0:
            metrics["context_free_ceiling"] = self._context_free_ceilings()
        probe_config = self.config.probe
        is_probe_step = step in self.evaluations[:: probe_config.every]
        # The closing evaluation probes unless the regular one at the same step already has.
        should_probe = not is_probe_step if last else is_probe_step
        if should_probe:
            metrics["weights_score"] = self.weights_score(self._depth_after(probe_config.weights_layer))
            metrics["context_score"] = self.context_score(self._depth_after(probe_config.context_layer))
        return metrics

    def _depth_after(self, layer: int | None) -> int:
        """Return the number of blocks up to and including `layer`, which by default is the middle one."""
        if layer is None:
            layer = self.model.layers // 2
        return layer + 1

    def _context_free_ceilings(self) -> Tensor:
        values = self.data.test.values.cpu()
        return torch.stack([context_free_ceiling(c.task, c.seed_of("pool"), values) for c in self.configs])

    def profile(self) -> dict[str, tuple[int, Tensor]]:
        depths = range(self.model.layers + 1)
        _, accuracy = self.scores(self.read)
        for trial, curve in zip(self.trials, accuracy.tolist(), strict=True):
            (trial.outputs / BY_EXAMPLES).write_text(json.dumps(curve))
        return {
            "accuracy_by_examples": (0, accuracy),
            "bayes_by_examples": (0, self._bayes_accuracy()),
            "weights_score_by_layer": (0, torch.stack([self.weights_score(depth) for depth in depths], 1)),
            "context_score_by_layer": (0, torch.stack([self.context_score(depth) for depth in depths], 1)),
        }

    def _bayes_accuracy(self) -> Tensor:
        """Return the Bayes-optimal accuracy (K, N) on the test set, by number of examples."""
        ranges = self.config.task.ranges
        sums = []
        for batch in self.test_set():
            # One member at a time, since the posterior compares all pairs.
            accuracies = [
                expected_accuracy(posterior(values, labels, ranges), labels)
                for values, labels in zip(batch.values, batch.labels, strict=True)
            ]
            sums.append(torch.stack(accuracies).sum(1))
        return torch.stack(sums).sum(0) / self.train_config.test_sequences

    def weights_score(self, depth: int) -> Tensor:
        """Return how well every factor can be read, after `depth` blocks, from an image that has no context."""

        def states_and_values(images: Images) -> tuple[Tensor, Tensor]:
            picks = torch.arange(min(self.config.probe.images, len(images.tokens)), device=self.device)
            picks = picks.expand(len(self.configs), -1)  # the split has shuffled them
            chunks = (self.data.image_tokens(images, chunk[..., None]) for chunk in picks.split(1024, 1))
            states = [self.model.hidden(tokens, LAST, depth)[:, :, 0] for tokens in chunks]
            return torch.cat(states, 1), F.embedding(picks, images.values)

        fit = states_and_values(self.data.train)
        test = states_and_values(self.data.test)
        return probe.score(*fit, *test, self.config.task.sizes)

    def context_score(self, depth: int) -> Tensor:
        """Return how well the hidden factor can be read, after `depth` blocks, at the last image."""

        def states_and_factors(held_out: bool, count: int) -> tuple[Tensor, Tensor]:
            states, factors = [], []
            for batch in self.test_set(held_out, count):
                states.append(self.model.hidden(batch.tokens, LAST, depth)[:, :, 0].clone())
                factors.append(batch.factor[..., None])
            return torch.cat(states, 1), torch.cat(factors, 1)

        fit = states_and_factors(held_out=False, count=self.config.probe.sequences)
        test = states_and_factors(held_out=True, count=self.train_config.eval_size)
        return probe.score(*fit, *test, [len(self.config.task.sizes)])

    @classmethod
    def probe_states(cls, config: Config) -> int:
        return max(2 * config.probe.images, config.probe.sequences + config.train.eval_size)

    @classmethod
    def periods(cls, config: Config) -> list[int]:
        periods = []
        for evaluation_period in super().periods(config):
            periods += [evaluation_period, evaluation_period * config.probe.every]
        return periods

    @classmethod
    def prefixes(cls, config: Config) -> list[sweeper.Prefix]:
        return warm_up_prefixes(super().prefixes(config))
