"""A built-in trainable's id holds its version in place of its code. These fail when its results change.

If a change is meant, raise that trainable's `version`, and record the new number under it. If the change is in
the loop or the transformer, raise `sweeper.nn.Loop.revision` too, which stands for them in users' ids.
"""

import math

import pytest
from safetensors.torch import save_file

import sweeper
from tests.support import TINY_REGRESSION, make_stack, values
from tests.trainables.language.tiny import save_checkpoint, save_treebank
from trainables import construction, hidden_factor, pythia, regression, sst_icl, tokenizer, word_selection
from trainables.streams import Stream, normal

RECORDED = {
    ("regression", 1): 353.899934878,
    ("hidden_factor", 2): 31.1089372851,
    ("word_selection", 2): 15.7192206501,
    ("sst_icl", 2): 13.8171108307,
    ("construction", 1): 12.7849777499,
    ("tokenizer", 1): 1501.97799775,
    ("pythia", 1): 21.3212116891,
}
SMALL = {
    "model": {"layers": 2, "heads": 2, "width": 16, "dropout": 0.1},
    "train": {"steps": 20, "batch": 4, "lr": 1e-2, "test_sequences": 16, "precision": "float64"},
}
IMAGES = SMALL | {
    "task": {"pairs": 5, "fixed_share": 0.3, "fixed_steps": 5, "weights_loss": 0.1, "context_loss": 0.1},
    "probe": {"images": 64, "sequences": 32},
}


def check(module, trial, tolerance=1e-8):
    found = sum(value * (2 + math.sin(place)) for place, value in enumerate(values(trial)))
    assert found == pytest.approx(RECORDED[module.__name__.rpartition(".")[2], module.version], rel=tolerance)


def trained(module, config, folder, needs=None):
    stack = make_stack(module, [{}], folder, config, needs)
    stack.advance(0, stack.steps(stack.configs[0]))
    stack.finish()
    return stack.trials[0]


def test_regression_with_transfer(tmp_path):
    config = TINY_REGRESSION | {"train.precision": "float64", "task.noise": 0.3}
    donor = {"donor": trained(regression, config, tmp_path).outputs}
    check(
        regression, trained(regression, config | {"transfer": {"depth": 2, "freeze": True}}, tmp_path, donor)
    )


def test_hidden_factor_and_construction(tmp_path):
    tokens = normal(Stream("made up", [0]).bits(0, 480_000 * 16)).view(-1, 16).float()
    save_file({"tokens": tokens}, tmp_path / "tokens.safetensors")
    model = trained(hidden_factor, IMAGES, tmp_path, {"tokens": tmp_path})
    built = sweeper.Trial(tmp_path, {"trained": model.outputs})
    construction.train(construction.Config.model_validate(IMAGES), built)
    check(hidden_factor, model)
    check(construction, built)


def test_word_selection(tmp_path):
    check(
        word_selection, trained(word_selection, SMALL | {"task": {"words": 9, "weights_loss": 0.1}}, tmp_path)
    )


def test_sst_icl(tmp_path):
    task = {
        "trees": str(save_treebank(tmp_path / "trees")),
        "tokenizer": str(save_checkpoint(tmp_path / "lm", 0)),
    }
    check(sst_icl, trained(sst_icl, SMALL | {"task": task | {"longest": 4, "vocabulary": 9}}, tmp_path))


def test_pythia(tmp_path):
    folder, trial = save_checkpoint(tmp_path / "lm", 0), sweeper.Trial(tmp_path)
    pythia.train(
        pythia.Config.model_validate({"model": str(folder), "task": {"words": 20, "sequences": 20}}), trial
    )
    check(pythia, trial, tolerance=1e-5)  # float32


def test_tokenizer(tmp_path):
    config = {"images": "rendered", "network": "mlp", "steps": 50, "batch": 16, "lr": 1e-4}
    trial = trained(tokenizer, config, tmp_path)
    trial.report({"spread": tokenizer.load_tokens(trial.outputs).std()})
    check(tokenizer, trial, tolerance=1e-4)  # 50 steps in float32
