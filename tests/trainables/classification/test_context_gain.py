"""`context_gain` and the context-free ceiling, against predictors whose scores are known."""

import itertools
from collections import Counter

import pytest
import torch
import torch.nn.functional as F

import sweeper
from tests.gpu.stacks import stack
from trainables import hidden_factor
from trainables.classification.mappings import pool
from trainables.hidden_factor.bayes import context_free_ceiling
from trainables.hidden_factor.config import Task
from trainables.transformer.module import from_weights

FOUR_BY_FOUR = {"floor_hue": 4, "wall_hue": 0, "object_hue": 4, "scale": 4, "shape": 4, "orientation": 0}
LAST_INPUT = {"hidden_factor": 1, "word_selection": 5, "sst_icl": 7}  # its tokens, with any arrow


def predicting(made, logits):
    """Have a stack predict `logits(tokens)`, which is (K, B, labels), at the last position."""
    made.model.hidden = lambda tokens, read: logits(tokens)[:, :, None].double()
    made.model.head = lambda states: states
    return made


@pytest.mark.parametrize("name", LAST_INPUT)
def test_the_gain_is_accuracy_less_that_after_the_next_sequences_examples(name, tmp_path):
    settings = {"model.weight_std": 0.5, "train.test_sequences": 41}  # the last piece has one sequence
    made = stack(name, tmp_path, "cpu", settings)
    model = from_weights(made.config.model, made.layout.named_views(made.model.flat[1]))
    batch = made.sequences(made.stream("test", inherited=True), torch.arange(42)[None], True)
    tokens, labels, cut = batch.tokens[1], batch.labels[1, :, -1], -LAST_INPUT[name]

    def accuracy(other):
        inputs = [torch.cat([tokens[i + other, :cut], tokens[i, cut:]]) for i in range(41)]
        return float((model(torch.stack(inputs))[:, -1].argmax(1) == labels[:41]).double().mean())

    with torch.no_grad():
        assert made.measure(1, False)["context_gain"][1] == pytest.approx(accuracy(0) - accuracy(1))


def test_a_blind_predictor_gains_nothing_and_one_that_reads_the_examples_gains_all_above_chance(tmp_path):
    settings = {"task.words": 500, "task.examples": 1, "train": {"test_sequences": 2000, "batch": 250}}

    def measured(position):
        def logits(tokens):
            return F.one_hot(tokens[..., 6:10].gather(2, position(tokens))[..., 0], 501)

        made = predicting(stack("word_selection", tmp_path, "cpu", settings, [{}]), logits)
        return [float(made.measure(1, False)[name]) for name in ("accuracy", "context_gain")]

    accuracy, gain = measured(lambda tokens: tokens[..., :1] * 0)
    assert (accuracy, gain) == (pytest.approx(0.25, abs=0.04), 0)
    accuracy, gain = measured(lambda tokens: (tokens[..., :4] == tokens[..., 5:6]).long().argmax(2, True))
    assert (accuracy, gain) == (1, pytest.approx(0.75, abs=0.04))


@pytest.mark.parametrize("mappings", [1, 2, 8])
def test_the_ceiling_is_the_share_of_each_images_commonest_label(mappings):
    task = Task(factors=FOUR_BY_FOUR, mappings=mappings)
    images, table = list(itertools.product(range(4), repeat=4)), pool(task, 3, mappings).tolist()
    labels = (
        [mapping[factor][image[factor]] for mapping in table for factor in range(4)] for image in images
    )
    expected = sum(max(Counter(own).values()) / len(own) for own in labels) / len(images)
    assert context_free_ceiling(task, 3, torch.tensor(images)) == pytest.approx(expected)
    if mappings == 1:  # the expected greatest count of four balls in four bins, over four
        assert expected == pytest.approx((24 * 1 + 180 * 2 + 48 * 3 + 4 * 4) / 256 / 4)


def test_the_context_rule_asks_for_the_papers_margin_over_chance():
    config = hidden_factor.Config.model_validate({"task": {"factors": FOUR_BY_FOUR}})
    assert hidden_factor.plateau(config).above == 0.344
    expected = sweeper.Plateau(metric="context_gain", above=0.094, lasting=3)
    assert hidden_factor.other_plateaus(config) == {"context_plateau": expected}


def test_eval_sequences_serve_every_evaluation_but_the_last(tmp_path):
    def losses(settings):
        made = stack("word_selection", tmp_path, "cpu", settings)
        made.advance(0, 6)
        made.finish()
        return list(made.trials[0].curves["test_loss"].values)

    few, both, many = (
        losses(settings)
        for settings in (
            {"train.test_sequences": 5},
            {"train.eval_sequences": 5},
            {"train.eval_sequences": 99},
        )
    )
    assert both == [*few[:-1], many[-1]] and few[-1] != many[-1]
