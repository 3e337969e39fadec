"""What a sampled axis is drawn from."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist
from typing import Any

from sweeper.space.document import Node

USAGE = {
    "uniform": "[low, high], with low under high",
    "log_uniform": "[low, high]: the real bounds, above 0 and with low under high",
    "int": "[low, high]: whole numbers, both included",
    "normal": "[mean, deviation], with a deviation above 0",
    "log_normal": "[mean, deviation] of the logarithm, with a deviation above 0",
    "beta": "[a, b], both above 0",
    "weighted": "[[value, weight], ...], with weights of 0 or more",
}
BOUNDED = ("uniform", "log_uniform", "int")
EPSILON = 1e-9  # keeps a quantile finite


@dataclass(frozen=True)
class Distribution:
    """The distribution of a sampled axis.

    For a bounded distribution the sampler draws the value itself. For any other it draws a probability, whose
    quantile is the value.
    """

    kind: str
    args: tuple[Any, ...]
    q: float | None = None  # values are rounded to its multiples, which are integers if it is one

    @property
    def bounds(self) -> tuple[Any, ...]:
        """The range that the sampler draws from."""
        return self.args if self.kind in BOUNDED else (EPSILON, 1 - EPSILON)

    def value(self, draw: float) -> Any:
        """The axis's value for a sampler's draw."""
        if self.kind == "int":
            return int(draw)
        if self.kind == "weighted":
            totals = list(accumulate(weight for _, weight in self.args))
            return self.args[bisect_right(totals, draw * totals[-1])][0]
        x = draw if self.kind in BOUNDED else self._quantile(draw)
        if self.q:
            multiple = round(x / self.q) * self.q
            return multiple if isinstance(self.q, int) else float(f"{multiple:.12g}")
        if self.kind not in BOUNDED:
            return float(f"{x:.9g}")
        # Six digits of the range are enough, and can be read and typed.
        low, high = self.args
        digits = 6 + max(0, int(math.log10(max(abs(low), abs(high)) / (high - low))))
        return float(min(max(float(f"{x:.{digits}g}"), low), high))

    def _quantile(self, probability: float) -> float:
        if self.kind == "beta":
            from scipy.special import betaincinv

            return float(betaincinv(*self.args, probability))
        x = NormalDist(*self.args).inv_cdf(probability)
        return math.exp(min(x, 700)) if self.kind == "log_normal" else x

    def written(self) -> dict[str, Any]:
        """The distribution as a search space writes it."""
        entry: dict[str, Any] = {self.kind: list(self.args)}
        if self.q:
            entry["q"] = self.q
        return entry


def parse(name: str, kind: str, node: Node) -> Distribution:
    entry = node.plain()
    args = entry[kind]
    q = entry.get("q")
    if not (isinstance(args, list) and _are_valid_args(kind, args)):
        raise node.error(f"{kind}, for {name}, takes {USAGE[kind]}.")
    if "q" in node.value and (kind in ("int", "weighted") or not (is_number(q) and q > 0)):
        raise node.error(f"q, for {name}, takes a number above 0, beside a distribution of real numbers.")
    if kind == "int":
        args = [int(bound) for bound in args]
    return Distribution(kind, tuple(args), q)


def is_number(value: Any) -> bool:
    """Whether a value is a finite int or float, and not a bool."""
    return type(value) in (int, float) and abs(value) < 1e300


def _are_valid_args(kind: str, args: list[Any]) -> bool:
    if kind == "weighted":
        well_formed = all(isinstance(p, list) and len(p) == 2 and is_number(p[1]) and p[1] >= 0 for p in args)
        return well_formed and any(weight for _, weight in args)
    if len(args) != 2 or not all(map(is_number, args)):
        return False
    first: float = args[0]
    second: float = args[1]
    if kind == "int":
        return first <= second and first % 1 == 0 and second % 1 == 0
    if kind == "uniform":
        return first < second
    if kind == "log_uniform":
        return 0 < first < second
    if kind == "beta":
        return first > 0 and second > 0
    return second > 0  # the deviation of a normal or a log-normal
