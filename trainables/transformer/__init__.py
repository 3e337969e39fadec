"""The one stacked transformer: K independent GPT-2 style models, their optimizer and their loop.

An experiment subclasses `Config` and `Training`, and adds only its data, its loss and its measurements.
"""

from trainables.transformer.config import Config, Model, Train
from trainables.transformer.parameters import Interface
from trainables.transformer.training import Hidden, Training

__all__ = ["Config", "Hidden", "Interface", "Model", "Train", "Training"]
