"""In-context linear regression, the task of the model recycling paper (Smith et al., 2024).

`train_loss` is the mean squared error over all positions, and `test_loss` that at the last, on new tasks. The plateau
ends once `train_loss` has lost a tenth of the signal's variance for three points: by default, below 0.9.
"""

from sweeper import Need, Plateau
from trainables.regression.config import Config
from trainables.regression.experiment import Stack
from trainables.transformer.module import load
from trainables.transformer.transfer import donor_need

__all__ = ["Config", "Stack", "describe", "headline", "load", "needs", "plateau", "version"]

version = 1
headline = ("train_loss", "test_loss")
describe = Stack.describe


def needs(config: Config) -> dict[str, Need]:
    return donor_need(__name__, config, _embedding_fields)


def _embedding_fields(config: Config) -> dict[str, int]:
    return {"task.dim": config.task.dim, "task.pairs": config.task.pairs}


def plateau(config: Config) -> Plateau:
    """Return the rule that the loss is a tenth of the signal below that of predicting 0, signal plus σ²."""
    below = 0.9 * config.task.signal + config.task.noise**2
    return Plateau(metric="train_loss", below=round(below, 12), lasting=3)
