import math

import pytest
import torch

from sweeper.nn import Optimizer, Train

STEPS = 30
SETTINGS = [
    {},
    {"warmup": 5, "weight_decay": 0.3},
    {"schedule": "cosine", "betas": [0.8, 0.9], "eps": 1e-3},
    {"schedule": "cosine", "warmup": 7, "final_fraction": 0.1, "weight_decay": 0.5, "clip": 0.5},
    {"schedule": "linear", "warmup": 3, "final_fraction": 0.25},
    {"optimizer": "sgd", "weight_decay": 0.1},
    {"optimizer": "sgd", "momentum": 0.9, "schedule": "cosine", "weight_decay": 0.2, "clip": 1},
]


def torchs(train, weights):
    def factor(done):
        if done < train.warmup:
            return (done + 1) / train.warmup
        progress = (done - train.warmup) / (train.steps - train.warmup)
        left = {"constant": 1, "linear": 1 - progress, "cosine": math.cos(math.pi * progress / 2) ** 2}
        return train.final_fraction + (1 - train.final_fraction) * left[train.schedule]

    if train.optimizer == "sgd":
        optimizer = torch.optim.SGD([weights], train.lr, train.momentum, weight_decay=train.weight_decay)
    else:
        optimizer = torch.optim.AdamW([weights], train.lr, train.betas, train.eps, train.weight_decay)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def test_each_member_follows_torchs_optimizer_and_scheduler():
    torch.manual_seed(0)
    settings = [Train(steps=STEPS, lr=0.05, **own) for own in SETTINGS]
    flat = torch.randn(len(settings), 20, dtype=torch.float64)
    decays = flat.new_tensor([[own.weight_decay] for own in settings]).expand_as(flat)
    ours, alone = Optimizer(flat, torch.ones_like(flat), decays, settings), [row.clone() for row in flat]
    theirs = list(map(torchs, settings, alone))
    for count in range(1, STEPS + 1):
        ours.grad.normal_()
        for train, weights, grad, pair in zip(settings, alone, ours.grad, theirs, strict=True):
            weights.grad = grad.clone()
            if train.clip:
                torch.nn.utils.clip_grad_norm_(weights, train.clip)
            for part in pair:
                part.step()
        ours.step(torch.tensor(count))
        torch.testing.assert_close(flat, torch.stack(alone), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("written", "same"),
    [
        ({"schedule": "cosine", "final_fraction": 1}, {}),
        ({"final_fraction": 0.1, "warmup": 1, "momentum": 0.9, "decay": "matrices"}, {}),
        ({"optimizer": "sgd", "betas": [0.5, 0.5], "eps": 1}, {"optimizer": "sgd"}),
        ({"eval_every": {"every": 50, "at": [0, 100]}}, {"eval_every": 50}),
        ({"eval_every": [7, 3, 7]}, {"eval_every": {"at": [3, 7]}}),
    ],
)
def test_settings_without_effect_make_no_new_trial(written, same):
    assert Train(**written).model_dump() == Train(**same).model_dump()
    assert Train.model_validate_json(Train(**written).model_dump_json()) == Train(**same)


def test_a_plain_interval_is_stored_as_a_number():
    assert Train(eval_every={"every": 50}).model_dump()["eval_every"] == 50
