"""What the in-context classification tasks share: their loss, their accuracy, and mappings of set entropy."""

from trainables.classification.config import Train
from trainables.classification.experiment import LAST, Classification, cross_entropy
from trainables.classification.mappings import MappedTask, Pools, warm_up_prefixes
from trainables.classification.plateaus import above_chance, from_context

__all__ = [
    "LAST",
    "Classification",
    "MappedTask",
    "Pools",
    "Train",
    "above_chance",
    "cross_entropy",
    "from_context",
    "warm_up_prefixes",
]
