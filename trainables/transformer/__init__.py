"""The one stacked transformer: K independent GPT-2 style models.

An experiment is a `Task`, written for one model. One that wants the member axis subclasses `Training`.
"""

from trainables.transformer.config import Config, Model, Train
from trainables.transformer.draws import Draws
from trainables.transformer.module import GPT
from trainables.transformer.parameters import Interface
from trainables.transformer.task import Task, trainable
from trainables.transformer.training import Hidden, Training

__all__ = ["GPT", "Config", "Draws", "Hidden", "Interface", "Model", "Task", "Train", "Training", "trainable"]
