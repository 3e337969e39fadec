"""The accuracy that the paper claims for its construction."""

from collections.abc import Iterator
from math import comb


def published(factors: int, values: int, pairs: int) -> Iterator[float]:
    """Yield Proposition E.3's accuracy after 0, 1, 2... examples, as printed. It is not a valid probability."""
    p_factor_found = 0.0
    for i in range(pairs):
        error = 0.0
        for j in range(i + 1):
            q = (values - 1) ** (i - j) / values**i
            ties = (
                comb(factors, k) * (k - 1) / k * q**k * (1 - q) ** (factors - k)
                for k in range(2, factors + 1)
            )
            error += comb(i, j) * sum(ties)
        p_factor_found += (1 - p_factor_found) * (1 - error)
        gain = (values - 1) * (values ** (i - 1) - (values - 1) ** (i - 1)) / values**i
        yield gain * p_factor_found + 1 / values
