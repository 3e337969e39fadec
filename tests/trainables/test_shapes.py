"""Which configs of the transformer's trainables may share a stack."""

from typing import Annotated

import pytest

from sweeper.nn import Varies
from trainables import hidden_factor, regression, transformer, word_selection


def share_a_stack(module, first, second):
    configs = [module.Config.model_validate(module.Config.nest(values)) for values in (first, second)]
    return module.Stack.shape(configs[0]) == module.Stack.shape(configs[1])


@pytest.mark.parametrize(
    ("module", "change"),
    [
        (regression, {"seed": 1, "train.lr": 0.1, "train.steps": 5, "transfer.depth": 1}),
        (regression, {"model.weight_std": 1, "model.position_std": 1, "model.input_std": 1}),
        (regression, {"task.pool": "all", "task.prior": "gaussian", "task.noise": 1}),
        (hidden_factor, {"task.mappings": 4, "task.fixed_share": 0.5, "task.fixed_steps": 3}),
        (hidden_factor, {"task.weights_loss": 1, "task.context_loss": 1}),
        (word_selection, {"task.weights_loss": 1}),
    ],
)
def test_members_may_differ_in_marked_fields(module, change):
    assert share_a_stack(module, {}, change)


@pytest.mark.parametrize(
    ("module", "change"),
    [
        (regression, {"model.dropout": 0}),
        (regression, {"train.test_sequences": 8}),
        (regression, {"task.references": True}),
        (hidden_factor, {"train.eval_sequences": 8}),
        (hidden_factor, {"probe.every": 2}),
        (hidden_factor, {"tokenizer.seed": 1}),
        (word_selection, {"task.sequences": 8}),
    ],
)
def test_any_other_field_splits_stacks(module, change):
    assert not share_a_stack(module, {}, change)


def test_members_agree_on_whether_they_report_a_posterior():
    references = {"task.references": True}
    assert not share_a_stack(regression, references, references | {"task.pool": "all"})


def test_a_mark_does_not_free_a_field_that_the_transformer_needs_in_common():
    class Model(transformer.Model):
        width: Annotated[int, Varies] = 16

    class Config(regression.Config):
        model: Model = Model()

    assert regression.Stack.shape(Config()) != regression.Stack.shape(Config(model={"width": 32}))
