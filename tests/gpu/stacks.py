"""Small stacks of each trainable on the transformer, trained on either device."""

import pytest
import torch
from safetensors.torch import save_file

from search_spaces.examples import induction
from sweeper.store import codec
from tests.support import make_stack
from tests.trainables.language import tiny
from trainables import hidden_factor, regression, sst_icl, tokenizer, word_selection

MEMBERS = [
    {"seed": 0},
    {"seed": 1, "train": {"clip": 0.5, "schedule": "cosine", "warmup": 2, "weight_decay": 0.1}},
]
SMALL = {
    "model": {"layers": 2, "heads": 2, "width": 16, "dropout": 0.1},
    "train": {"steps": 6, "batch": 4, "lr": 1e-3, "eval_every": 3, "test_sequences": 12, "log_every": 1},
    "train.precision": "float64",
}
REMEDIES = {"fixed_steps": 3, "fixed_share": 0.2, "weights_loss": 0.1, "context_loss": 0.1}
TRAINABLES = {
    "regression": (regression, {"task": {"dim": 3, "pairs": 9, "pool": 32, "references": True}}),
    "hidden_factor": (
        hidden_factor,
        {
            "tokenizer.images": "rendered",
            "probe": {"images": 64, "sequences": 32},
            "task": {"pairs": 9, "mappings": 4, "sequences": 10, **REMEDIES},
        },
    ),
    "word_selection": (word_selection, {"task": {"words": 16, "examples": 2, "weights_loss": 0.1}}),
    "sst_icl": (sst_icl, {"task": {"longest": 6, "vocabulary": 50, "fixed_share": 0.5}}),
    "a user's task": (induction, {}),
}


def stack(name, folder, device, settings=(), members=MEMBERS):
    module, own = TRAINABLES[name]
    if name == "hidden_factor" and not (folder / tokenizer.TOKENS).exists():
        tokens = torch.randn(480_000, 16, generator=torch.Generator().manual_seed(0))
        save_file({"tokens": tokens}, folder / tokenizer.TOKENS)
    if name == "sst_icl":
        if not (folder / "trees").exists():
            tiny.save_treebank(folder / "trees")
            tiny.save_tokenizer(folder / "words")
        own = own | {"task.trees": str(folder / "trees"), "task.tokenizer": str(folder / "words")}
    return make_stack(module, members, folder, SMALL | own | dict(settings), {"tokens": folder}, device)


def trained(name, folder, device, settings=()):
    made = stack(name, folder, device, settings)
    made.advance(0, made.config.train.steps)
    made.finish()
    return made


def hand_over(first, second):
    """Put the second stack where the first is, through the store's encoding."""
    for member, trial in enumerate(second.trials):
        second.load(member, codec.decode_state(codec.encode_state(first.state(member))))
        trial.curves = first.trials[member].curves


def assert_same_curves(ours, theirs, tolerance=1e-8):
    for own, other in zip(ours.trials, theirs.trials, strict=True):
        assert own.curves.keys() == other.curves.keys()
        for name, curve in own.curves.items():
            expected = list(other.curves[name].values)
            assert list(curve.values) == pytest.approx(expected, rel=tolerance, abs=tolerance), name
