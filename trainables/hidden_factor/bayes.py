"""The best that any predictor can do, with the context and without. B sequences, N pairs, F factors, V labels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.classification import MappedTask
from trainables.classification.mappings import pool


def posterior(values: Tensor, labels: Tensor, ranges: Sequence[int]) -> Tensor:
    """Return each label's probability (B, N, V) given the pairs before it, when all mappings are equally likely.

    `values` is (B, N, F).
    """
    one_hot_labels = F.one_hot(labels, max(ranges)).double()
    device = labels.device
    pairs = labels.shape[1]
    allowed = torch.arange(max(ranges), device=device) < torch.tensor(ranges, device=device)[:, None]
    unused = (one_hot_labels.cumsum(1) == one_hot_labels)[:, :, None] & allowed
    earlier = torch.ones(pairs, pairs, device=device).tril(-1)[..., None]
    # Under a factor, a value that was seen keeps its label, and a new one takes any label that is unused.
    same_as_earlier = (values[:, :, None] == values[:, None]) * earlier  # (B, N, N, F)
    seen_labels = torch.einsum("bijf,bjv->bifv", same_as_earlier.double(), one_hot_labels)
    candidates = torch.where(seen_labels.any(-1, keepdim=True), seen_labels, unused.double())
    by_factor = F.normalize(candidates, p=1, dim=-1)  # (B, N, F, V)
    likelihood = (by_factor * one_hot_labels[:, :, None]).sum(-1).cumprod(1)
    likelihood_of_earlier = F.pad(likelihood, (0, 0, 1, 0), value=1.0)[:, :-1]
    factor_posterior = F.normalize(likelihood_of_earlier, p=1, dim=-1, eps=1e-300)
    return (factor_posterior[..., None] * by_factor).sum(2)


def expected_accuracy(scores: Tensor, truth: Tensor) -> Tensor:
    """Return the chance of being right, when a tie for the best score is broken at random."""
    best = scores >= scores.amax(-1, keepdim=True) - 1e-12
    return best.gather(-1, truth[..., None])[..., 0] / best.sum(-1).double()


def context_free_ceiling(task: MappedTask, seed: int, values: Tensor) -> Tensor:
    """Return the accuracy of giving each image (images, F) its likeliest label under the seed's pool."""
    if task.mappings == "all":
        return torch.tensor(task.chance, dtype=torch.float64)
    mappings = pool(task, seed, task.mappings)  # (mappings, F, values): the label of each value
    counts = torch.stack([(mappings == label).sum(0) for label in range(max(task.ranges))], -1)
    label_given_factor = counts.double() / task.mappings  # (F, values, V)
    label_given_image = label_given_factor[torch.arange(len(task.sizes)), values].mean(1)  # (images, V)
    return label_given_image.amax(1).mean()
