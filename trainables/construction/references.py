"""What the construction is scored beside. B sequences, N pairs, F factors, V labels."""

from collections.abc import Iterator, Sequence
from math import comb

import torch
import torch.nn.functional as F
from torch import Tensor


def bayes(values: Tensor, labels: Tensor, ranges: Sequence[int]) -> Tensor:
    """The exact posterior (B, N, V) of each label given the pairs before it, in the random setting."""
    said = F.one_hot(labels, max(ranges)).double()
    unused = (said.cumsum(1) == said)[:, :, None] & (
        torch.arange(max(ranges)) < torch.tensor(ranges)[:, None]
    )
    earlier = torch.ones(labels.shape[1], labels.shape[1]).tril(-1)[..., None]
    # Under a factor, a value that was seen keeps its label, and a new one takes any label that is unused.
    known = torch.einsum("bijf,bjv->bifv", ((values[:, :, None] == values[:, None]) * earlier).double(), said)
    under = F.normalize(torch.where(known.any(-1, keepdim=True), known, unused.double()), p=1, dim=-1)
    likelihood = (under * said[:, :, None]).sum(-1).cumprod(1)
    belief = F.normalize(F.pad(likelihood, (0, 0, 1, 0), value=1.0)[:, :-1], p=1, dim=-1, eps=1e-300)
    return (belief[..., None] * under).sum(2)


def published(factors: int, values: int, pairs: int) -> Iterator[float]:
    """Proposition E.3's accuracy after 0, 1, 2... examples, as printed. It is not a valid probability."""
    found = 0.0
    for i in range(pairs):
        error = 0.0
        for j in range(i + 1):
            q = (values - 1) ** (i - j) / values**i
            ties = (
                comb(factors, k) * (k - 1) / k * q**k * (1 - q) ** (factors - k)
                for k in range(2, factors + 1)
            )
            error += comb(i, j) * sum(ties)
        found += (1 - found) * (1 - error)
        yield (values - 1) * (values ** (i - 1) - (values - 1) ** (i - 1)) / values**i * found + 1 / values
