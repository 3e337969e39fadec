"""Regression sequences, and what the classical estimators make of them. K members, B sequences, N pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.streams import Stream, normal

LEAST_PENALTY = 1e-9  # ridge tends to least squares, of least norm where there are too few examples


def tasks(stream: Stream, rows: Tensor, dim: int) -> Tensor:
    """(K, rows, dim), uniform on the unit sphere."""
    return F.normalize(normal(stream.bits(rows, dim)), dim=-1)


def examples(stream: Stream, rows: Tensor, w: Tensor, pairs: int, noise: Tensor) -> tuple[Tensor, Tensor]:
    """x (K, B, N, dim) and y (K, B, N), for the tasks w (K, B, dim) and each member's noise (K, 1)."""
    draws = normal(stream.bits(rows, pairs * (w.shape[2] + 1))).unflatten(2, (pairs, -1))
    x = draws[..., 1:]
    return x, (x * w[:, :, None]).sum(-1) + noise[..., None] * draws[..., 0]


def tokens(x: Tensor, y: Tensor) -> Tensor:
    """x, y, x, ..., x, with each y padded with zeros. Nothing reads the last y."""
    return torch.stack([x, F.pad(y[..., None], (0, x.shape[3] - 1))], 3).flatten(2, 3)[:, :, :-1]


def ridge_errors(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """The error (..., N) in predicting each y from the pairs before it.

    One factorisation serves every position: the errors are the innovations of y under the kernel x·x.
    """
    kernel = x @ x.mT + max(penalty, LEAST_PENALTY) * torch.eye(x.shape[-2], dtype=x.dtype)
    root: Tensor = torch.linalg.cholesky(kernel)
    white: Tensor = torch.linalg.solve_triangular(root, y[..., None], upper=False)[..., 0]
    return white * root.diagonal(dim1=-2, dim2=-1)
