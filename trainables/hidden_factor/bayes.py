"""The best that any predictor can do, with the context and without. B sequences, N pairs, F factors, V labels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.classification import MappedTask
from trainables.classification.mappings import pool


def posterior(values: Tensor, labels: Tensor, ranges: Sequence[int]) -> Tensor:
    """In the random setting, each label's probability (B, N, V) given the pairs before it. `values` is (B, N, F)."""
    one_hot_labels = F.one_hot(labels, max(ranges)).double()
    device, pairs = labels.device, labels.shape[1]
    allowed = torch.arange(max(ranges), device=device) < torch.tensor(ranges, device=device)[:, None]
    unused = (one_hot_labels.cumsum(1) == one_hot_labels)[:, :, None] & allowed
    earlier = torch.ones(pairs, pairs, device=device).tril(-1)[..., None]
    # Under a factor, a value that was seen keeps its label, and a new one takes any label that is unused.
    known = torch.einsum(
        "bijf,bjv->bifv", ((values[:, :, None] == values[:, None]) * earlier).double(), one_hot_labels
    )
    by_factor = F.normalize(torch.where(known.any(-1, keepdim=True), known, unused.double()), p=1, dim=-1)
    likelihood = (by_factor * one_hot_labels[:, :, None]).sum(-1).cumprod(1)
    factor_posterior = F.normalize(
        F.pad(likelihood, (0, 0, 1, 0), value=1.0)[:, :-1], p=1, dim=-1, eps=1e-300
    )
    return (factor_posterior[..., None] * by_factor).sum(2)


def expected_accuracy(scores: Tensor, truth: Tensor) -> Tensor:
    """The chance of being right, when a tie for the best score is broken at random."""
    best = scores >= scores.amax(-1, keepdim=True) - 1e-12
    return best.gather(-1, truth[..., None])[..., 0] / best.sum(-1).double()


def context_free_ceiling(task: MappedTask, seed: int, values: Tensor) -> Tensor:
    """The accuracy of giving each image its likeliest label under the seed's pool. `values` is (images, F)."""
    if task.mappings == "all":
        return torch.tensor(task.chance, dtype=torch.float64)
    mappings = pool(task, seed, task.mappings)  # (mappings, F, values): the label of each value
    counts = torch.stack([(mappings == label).sum(0) for label in range(max(task.ranges))], -1)
    label_given_factor = counts.double() / task.mappings  # (F, values, V)
    label_given_image = label_given_factor[torch.arange(len(task.sizes)), values].mean(1)  # (images, V)
    return label_given_image.amax(1).mean()
