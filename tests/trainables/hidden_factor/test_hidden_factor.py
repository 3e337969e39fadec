import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy import stats

import sweeper
from tests.support import curves, make_stack, record, values
from trainables import hidden_factor
from trainables.classification import mappings
from trainables.classification.epochs import Epochs
from trainables.hidden_factor.config import Task
from trainables.streams import Stream
from trainables.tokenizer import shapes3d

TINY = {
    "model": {"layers": 2, "heads": 2, "width": 16, "weight_std": 0.2},
    "train": {"steps": 50, "batch": 8, "lr": 1e-3, "eval_every": 10, "test_sequences": 32},
    "probe": {"every": 2, "images": 64, "sequences": 32},
    "tokenizer.latent": 6,
    "task.pairs": 6,
}
SMALL_FACTORS = {"floor_hue": 3, "wall_hue": 0, "object_hue": 0, "scale": 0, "shape": 2, "orientation": 0}


@pytest.fixture(scope="module")
def stack_of(tmp_path_factory):
    """Stacks whose tokens are the images' true factors, so that a test can read them back."""
    folder = tmp_path_factory.mktemp("tokens")
    save_file(
        {"tokens": shapes3d.factors_of(torch.arange(shapes3d.COUNT)).float()}, folder / "tokens.safetensors"
    )
    return lambda settings, **base: make_stack(
        hidden_factor, settings, folder, TINY | base, {"tokens": folder}
    )


def drawn(stack, count):
    batch = stack.sequences(stack.stream("any"), torch.arange(count)[None], True, torch.tensor(0))
    return batch, batch.tokens[:, :, ::2, :6].long()


def test_the_papers_figures():
    config = hidden_factor.Config.model_validate({"train": {"test_sequences": 40_000}})
    assert config.task.entropy == pytest.approx(87.0, abs=0.05)
    assert config.task.chance == pytest.approx(0.1236, abs=5e-5)
    assert hidden_factor.plateau(config).above == 0.17


def test_labels_follow_the_hidden_factor_and_the_blind_and_bayes_accuracies_are_the_papers(stack_of):
    batch, factors = drawn(stack_of([{"task.pairs": 40}]), 6000)
    factors, labels, hidden = factors[0], batch.labels[0], batch.factor[0]
    assert torch.equal(batch.tokens[0, :, 1::2, 6:], F.one_hot(labels[:, :-1], 15).float())
    sizes = torch.tensor(list(shapes3d.FACTORS.values()))
    assert (labels < sizes[hidden, None]).all()
    assert (labels[:, -1] == 0).double().mean() == pytest.approx(0.1236, abs=0.015)

    # A factor explains a sequence if equal values, and only those, have equal labels.
    equal_values = factors[:, :, None] == factors[:, None]
    explains = (equal_values == (labels[:, :, None] == labels[:, None])[..., None]).flatten(1, 2).all(1)
    assert torch.equal(explains, F.one_hot(hidden, 6).bool())
    # So the Bayes predictor knows the factor, and must guess only among the labels that it has not seen.
    seen = equal_values[torch.arange(6000), -1, :-1, hidden].any(1)
    unseen = sizes[hidden] - F.one_hot(labels[:, :-1], 15).any(1).sum(1)
    assert torch.where(seen, 1, 1 / unseen).mean() > 0.99


def test_training_and_test_sequences_share_no_image(stack_of):
    data = stack_of([{"task.factors": SMALL_FACTORS}]).data
    train, test = ({tuple(row) for row in images.tokens.tolist()} for images in (data.train, data.test))
    assert not train & test
    assert len(train) + len(test) == 3 * 10 * 10 * 8 * 2 * 15
    assert len(train) / len(test) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(("labels", "possible"), [("own", 12), ("shared", 36)])
def test_pools_are_nested_and_distinct_up_to_every_mapping(labels, possible):
    task = Task(factors=SMALL_FACTORS, labels=labels)
    whole = mappings.pool(task, 0, possible)
    assert task.possible_mappings == possible == len(whole.unique(dim=0))
    assert all(torch.equal(mappings.pool(task, 0, count), whole[:count]) for count in (1, 5))
    assert all(len(set(m[0].tolist())) == 3 and len(set(m[1, :2].tolist())) == 2 for m in whole)
    assert whole[:, 1, :2].max() == (1 if labels == "own" else 2)


def test_a_member_draws_evenly_from_its_own_pool_or_from_all(stack_of):
    one_factor = SMALL_FACTORS | {"floor_hue": 4, "shape": 0}
    settings = [{"task.mappings": count} for count in (1, 5, "all")] + [{"task.fixed_share": 0.5}]
    stack = stack_of(settings, **{"task.factors": one_factor, "task.pairs": 60})
    batch, factors = drawn(stack, 2400)
    places = torch.stack([(factors[..., 0] == hue).byte().argmax(-1) for hue in (0, 2, 5, 7)], -1)
    fixed, pooled, random, mixed = (Counter(map(tuple, m.tolist())) for m in batch.labels.gather(2, places))
    assert [len(fixed), len(pooled), len(random)] == [1, 5, 24]
    assert fixed.keys() <= pooled.keys()
    assert all(stats.chisquare(list(counts.values())).pvalue > 1e-3 for counts in (pooled, random))
    assert mixed[next(iter(fixed))] / 2400 == pytest.approx(0.5 + 0.5 / 24, abs=0.04)
    assert stack.configs[1].task.entropy == math.log(5)


def test_an_epoch_is_every_sequence_once_in_a_new_order():
    epochs = Epochs(100, 8, Stream("epochs", [0]))
    first, second = (
        torch.cat([epochs.rows(torch.tensor(step)) for step in range(25)], 1).view(2, 100).tolist()
    )
    assert sorted(first) == sorted(second) == list(range(100)) and first != second


MIXED = [
    {"task.mappings": 1},
    {"task.mappings": 7, "seed": 1},
    {"task.fixed_share": 0.5, "task.weights_loss": 0.1},
    {"task.fixed_steps": 15, "task.context_loss": 0.1},
]


def test_a_curve_is_the_same_alone_and_among_others(stack_of):
    def trained(settings):
        stack = stack_of(settings, **{"train.precision": "float64"})
        stack.advance(0, 50)
        stack.finish()
        return stack.trials

    for settings, trial in zip(MIXED, trained(MIXED), strict=True):
        assert values(trained([settings])[0]) == pytest.approx(values(trial), rel=1e-9)
    assert [step for step, _ in curves(trial)["weights_score"]] == [0, 20, 40, 50]


def test_a_step_recorded_once_can_be_replayed(stack_of):
    eager, recorded = stack_of(MIXED), stack_of(MIXED)
    replay = record(recorded)
    eager.train_step()
    for _ in range(20):
        assert torch.equal(replay(), eager.train_step())


def test_the_weights_probe_reads_what_the_tokens_hold(stack_of):
    stack = stack_of([{}], **{"task.factors": SMALL_FACTORS, "probe.images": 512})
    with torch.no_grad():
        assert stack.measure(0, False)["weights_score"] > 0.9
        stack.model.weights["embeddings.input.weight"][:, [0, 4]] = 0
        assert stack.measure(0, False)["weights_score"] == pytest.approx((1 / 3 + 1 / 2) / 2, abs=0.05)


def test_warm_ups_share_their_first_phase_and_match_training_straight_through(project, monkeypatch):
    config = TINY | {"tokenizer": {"images": "rendered", "network": "mlp", "steps": 2, "batch": 4}}
    space = project.write("s.yaml", f"trainable: trainables.hidden_factor\nconfig: {config}")
    log = project.train(space, "task.fixed_steps=[15, 33]", "resources.stack=1")
    assert log.steps == 2 + 50 + 35
    frame = sweeper.results("s", curves=True)
    tokens = project.folder / "tokens"
    log.plan.store.fetch_outputs(log.plan.store.result(next(iter(log.plan.trials))), tokens)
    for steps in (15, 33):
        straight = make_stack(
            hidden_factor, [{"task.fixed_steps": steps}], project.folder, config, {"tokens": tokens}
        )
        straight.advance(0, 50)
        straight.finish()
        assert list(frame[frame["task.fixed_steps"] == steps].value) == values(straight.trials[0])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"task.mappings": "all"}, {"task.mappings": 24**4}),
        ({"task.mappings": 1}, {"task.mappings": 1, "task.fixed_share": 0.5, "task.fixed_steps": 9}),
        ({}, {"probe.weights_layer": 1}),
    ],
)
def test_equivalent_tasks_are_one_trial(project, one, other):
    first, second = (sweeper.plan("entropy_plateau", set=settings)["points"] for settings in (one, other))
    assert first == second
