"""Training PyTorch models in stacks: the config, the optimizer and the loop that they all share."""

from sweeper.nn.config import Config, Seeds, Train
from sweeper.nn.loop import Loop
from sweeper.nn.optimizer import Optimizer

__all__ = ["Config", "Loop", "Optimizer", "Seeds", "Train"]
