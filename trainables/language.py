"""The model and the optimizer of the paper's two language tasks."""

from pydantic import NonNegativeFloat, PositiveInt

from trainables import classification, transformer
from trainables.transformer.config import Activation


class Model(transformer.Model):
    layers: PositiveInt = 6
    width: PositiveInt = 368
    activation: Activation = "gelu_tanh"


class Train(classification.Train):
    batch: PositiveInt = 64
    lr: NonNegativeFloat = 2e-5
    weight_decay: NonNegativeFloat = 0.01
