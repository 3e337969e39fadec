"""The predictors that a model is compared with. Each predicts every y (..., N) from the pairs before it."""

from collections.abc import Iterable

import torch
from torch import Tensor

# Without noise, ridge tends to least squares of least norm, and the posterior to the task that fits best.
MIN_VARIANCE = 1e-9


def ridge(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """Return ridge regression's predictions.

    One factorisation serves every position: the errors are the innovations of y under the kernel x·x.
    """
    kernel = x @ x.mT + max(penalty, MIN_VARIANCE) * torch.eye(x.shape[-2], dtype=x.dtype)
    cholesky: Tensor = torch.linalg.cholesky(kernel)
    whitened: Tensor = torch.linalg.solve_triangular(cholesky, y[..., None], upper=False)[..., 0]
    return y - whitened * cholesky.diagonal(dim1=-2, dim2=-1)


def posterior_mean(x: Tensor, y: Tensor, pool: Iterable[Tensor], noise: float) -> Tensor:
    """Return the posterior mean's predictions under a uniform prior on a pool: the dMMSE of Raventós et al.

    The pool comes in chunks (tasks, dim).
    """
    mean = torch.zeros_like(y)
    log_evidence = torch.full_like(y, -torch.inf)
    for w in pool:
        predictions = x @ w.T  # (..., N, tasks)
        squared_errors = (predictions - y[..., None]).square_().roll(1, -2)
        squared_errors[..., 0, :] = 0
        log_likelihood = squared_errors.cumsum_(-2).mul_(-0.5 / max(noise**2, MIN_VARIANCE))
        chunk_log_evidence = log_likelihood.logsumexp(-1)
        chunk_mean = (log_likelihood.softmax(-1) * predictions).sum(-1)
        chunk_weight = (chunk_log_evidence - log_evidence).sigmoid()
        mean = mean.lerp(chunk_mean, chunk_weight)
        log_evidence = log_evidence.logaddexp(chunk_log_evidence)
    return mean
