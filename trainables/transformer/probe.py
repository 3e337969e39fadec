"""Linear probes: what can be read from a hidden state with one linear layer and a softmax."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

PENALTY = 1e-4  # on the squared weights over whitened features, so that an optimum always exists
RIDGE = 1e-4  # of the mean variance: fainter directions are not blown up, for they may be rounding
ITERATIONS = 100
MAX_NUMBERS = 2**25  # features and logits of the members that are fitted at once, which bounds the memory


def score(fit: Tensor, fit_labels: Tensor, test: Tensor, test_labels: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the test accuracy (K,), averaged over a probe for each target.

    Features are (K, n, D) and labels (K, n, targets). Target i has `sizes[i]` classes.
    """
    numbers_per_member = fit.shape[1] * (fit.shape[2] + len(sizes) * max(sizes))
    group_size = max(1, MAX_NUMBERS // numbers_per_member)
    splits = [tensor.split(group_size) for tensor in (fit, fit_labels, test, test_labels)]
    return torch.cat([_score(*group, sizes=sizes) for group in zip(*splits, strict=True)])


def _score(
    fit: Tensor, fit_labels: Tensor, test: Tensor, test_labels: Tensor, *, sizes: Sequence[int]
) -> Tensor:
    fit, test = _whiten(fit, test)
    weights = _fit(fit, fit_labels, sizes)
    predictions = _logits(weights, test, sizes).argmax(2)
    return (predictions == test_labels.mT).double().mean((1, 2))


def accuracy(features: Tensor, labels: Tensor) -> Tensor:
    """Fit a probe on the first half of features (n, ...) and classes (n,), and return its accuracy on the rest."""
    if labels.shape != features.shape[:1] or len(labels) < 2:
        shapes = f"{tuple(features.shape)} and {tuple(labels.shape)}"
        raise ValueError(f"A probe needs features (n, ...) and labels (n,), with n at least 2, not {shapes}.")
    classes, labels = labels.unique(return_inverse=True)
    fit, test = features.detach().reshape(1, len(labels), -1).tensor_split(2, 1)
    fit_labels, test_labels = labels[None, :, None].tensor_split(2, 1)
    return score(fit, fit_labels, test, test_labels, [len(classes)])[0]


def _whiten(fit: Tensor, test: Tensor) -> tuple[Tensor, Tensor]:
    """Return both sets as (K, D + 1, n), where `fit` has unit covariance. The last feature is 1, for the bias."""
    mean = fit.mean(1, keepdim=True)
    centred = (fit - mean).double()
    covariance = centred.mT @ centred / fit.shape[1]
    variances = covariance.diagonal(dim1=1, dim2=2)
    variances += RIDGE * variances.mean(1, keepdim=True) + 1e-30
    cholesky = torch.linalg.cholesky_ex(covariance).L.to(fit.dtype)  # never raises for a diverged member

    def whiten(x: Tensor) -> Tensor:
        whitened = torch.linalg.solve_triangular(cholesky, (x - mean).mT, upper=False)
        return F.pad(whitened, (0, 0, 0, 1), value=1.0)

    return whiten(fit), whiten(test)


def _logits(weights: Tensor, features: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the logits (K, targets, classes, n). Classes that a target lacks are never chosen."""
    logits: Tensor = (weights @ features).unflatten(1, (len(sizes), -1))
    for target, size in enumerate(sizes):
        if size < logits.shape[2]:
            logits[:, target, size:] = -torch.inf
    return logits


def _fit(features: Tensor, labels: Tensor, sizes: Sequence[int]) -> Tensor:
    """Minimise the cross-entropy with Nesterov's method.

    On whitened features its curvature is at most 1/2 (Böhning, 1992), so the step needs no search.
    """
    count = features.shape[2]
    rate = 1 / (0.5 + PENALTY)
    one_hot = F.one_hot(labels, max(sizes)).flatten(2).mT.to(features.dtype)
    # The part of the gradient that does not depend on the weights.
    target_term = one_hot @ features.mT / count
    weights = lookahead = torch.zeros_like(target_term)
    for i in range(ITERATIONS):
        probabilities = _logits(lookahead, features, sizes).softmax(2).flatten(1, 2)
        gradient = torch.baddbmm(target_term, probabilities, features.mT, beta=-1, alpha=1 / count)
        previous = weights
        weights = lookahead * (1 - rate * PENALTY) - rate * gradient
        lookahead = weights.lerp(previous, -i / (i + 3))
    return weights
