"""The predictors that a model is compared with. Each predicts every y (..., N) from the pairs before it."""

from collections.abc import Iterable

import torch
from torch import Tensor

# Without noise, ridge tends to least squares of least norm, and the posterior to the task that fits best.
LEAST = 1e-9


def ridge(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """One factorisation serves every position: the errors are the innovations of y under the kernel x·x."""
    kernel = x @ x.mT + max(penalty, LEAST) * torch.eye(x.shape[-2], dtype=x.dtype)
    root: Tensor = torch.linalg.cholesky(kernel)
    white: Tensor = torch.linalg.solve_triangular(root, y[..., None], upper=False)[..., 0]
    return y - white * root.diagonal(dim1=-2, dim2=-1)


def posterior_mean(x: Tensor, y: Tensor, pool: Iterable[Tensor], noise: float) -> Tensor:
    """Under a uniform prior on a pool, which comes in pieces (tasks, dim): the dMMSE of Raventós et al."""
    mean, evidence = torch.zeros_like(y), torch.full_like(y, -torch.inf)
    for w in pool:
        guesses = x @ w.T  # (..., N, tasks)
        misfit = (guesses - y[..., None]).square_().roll(1, -2)
        misfit[..., 0, :] = 0
        likelihood = misfit.cumsum_(-2).mul_(-0.5 / max(noise**2, LEAST))  # its logarithm
        added = likelihood.logsumexp(-1)
        mean = mean.lerp((likelihood.softmax(-1) * guesses).sum(-1), (added - evidence).sigmoid())
        evidence = evidence.logaddexp(added)
    return mean
