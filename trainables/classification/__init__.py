"""What the in-context classification tasks share: their loss, their accuracy, and mappings of set entropy."""

from trainables.classification.experiment import LAST, Classification, above_chance, cross_entropy
from trainables.classification.mappings import MappedTask, Pools, warm_up_prefixes

__all__ = [
    "LAST",
    "Classification",
    "MappedTask",
    "Pools",
    "above_chance",
    "cross_entropy",
    "warm_up_prefixes",
]
