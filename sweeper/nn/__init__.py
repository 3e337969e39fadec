"""Training PyTorch models in stacks: the config, the optimizer and the loop that they all share."""

from sweeper.nn.config import Config, Seeds, Train, Varies
from sweeper.nn.config_view import split
from sweeper.nn.determinism import deterministic
from sweeper.nn.layout import FlatLayout
from sweeper.nn.loop import Loop
from sweeper.nn.optimizer import Optimizer
from sweeper.nn.python_state import globals_of
from sweeper.nn.source import reseed

__all__ = [
    "Config",
    "FlatLayout",
    "Loop",
    "Optimizer",
    "Seeds",
    "Train",
    "Varies",
    "deterministic",
    "globals_of",
    "reseed",
    "split",
]
