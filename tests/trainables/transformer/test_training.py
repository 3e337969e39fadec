import pytest
import torch
import torch.nn.functional as F

from sweeper.store import codec
from tests.support import TINY_REGRESSION, curves, make_stack, record, values
from tests.trainables.transformer.reference import Reference
from trainables import regression
from trainables.transformer import linear
from trainables.transformer.blocks import blocks, dropout_mask

DOUBLE = TINY_REGRESSION | {"train.precision": "float64"}
VARIED = [
    {"seed": 0, "train.weight_decay": 0},
    {"seed": 1, "train.lr": 3e-3, "train.weight_decay": 0.5, "task.noise": 0.3, "task.pool": 9},
    {"seed": 2, "train.clip": 0.5, "train.betas": [0.8, 0.9], "train.eps": 1e-4, "model.input_std": 0.3},
]


def trained(settings, folder, base=DOUBLE):
    stack = make_stack(regression, settings, folder, base)
    stack.advance(0, 50)
    stack.finish()
    return stack


@pytest.mark.parametrize(("activation", "bias"), [("relu", False), ("gelu", True), ("gelu_tanh", True)])
def test_each_member_follows_torchs_own_layers_and_adamw_step_for_step(tmp_path, activation, bias):
    base = DOUBLE | {"model.dropout": 0, "model.activation": activation, "model.qkv_bias": bias}
    stack = make_stack(regression, VARIED, tmp_path, base)
    models = [
        Reference(c.model, stack.layout.named_views(row))
        for c, row in zip(stack.configs, stack.model.flat, strict=True)
    ]
    optimizers = [
        torch.optim.AdamW(model.parameters(), t.lr, t.betas, t.eps, t.weight_decay)
        for model, t in zip(models, (config.train for config in stack.configs), strict=True)
    ]
    for step in range(50):
        tokens, y = stack.batch(torch.tensor(step))
        losses = stack.train_step()
        for k, (model, optimizer) in enumerate(zip(models, optimizers, strict=True)):
            loss = F.mse_loss(model(tokens[k])[:, ::2, 0], y[k])
            optimizer.zero_grad()
            loss.backward()
            if clip := stack.configs[k].train.clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            assert losses[k].item() == pytest.approx(loss.item(), rel=1e-10)
    for model, row in zip(models, stack.model.flat, strict=True):
        for name, weight in stack.layout.named_views(row).items():
            theirs = model.as_named()[name]
            torch.testing.assert_close(
                weight, theirs.t() if name.endswith("weight") else theirs, rtol=0, atol=1e-8
            )


def test_a_curve_is_the_same_alone_and_among_others(tmp_path):
    together = trained(VARIED, tmp_path)
    for settings, trial in zip(VARIED, together.trials, strict=True):
        assert values(trained([settings], tmp_path).trials[0]) == pytest.approx(
            values(trial), rel=1e-9, abs=1e-12
        )


def test_a_diverging_member_changes_no_bit_of_the_others(tmp_path):
    calm = trained([{"seed": 0}, {"seed": 1}], tmp_path, TINY_REGRESSION)
    wild = trained([{"seed": 0}, {"seed": 1, "train.lr": 1e30}], tmp_path, TINY_REGRESSION)
    assert [trial.diverged for trial in wild.trials] == [False, True]
    assert curves(wild.trials[0]) == curves(calm.trials[0])
    assert wild.trials[1].step < 7


def test_cutting_and_resuming_change_no_bit(tmp_path):
    straight = trained(VARIED, tmp_path, TINY_REGRESSION)
    first = make_stack(regression, VARIED, tmp_path, TINY_REGRESSION)
    for start, stop in ((0, 1), (1, 20), (20, 23)):
        first.advance(start, stop)
    second = make_stack(regression, VARIED, tmp_path, TINY_REGRESSION)
    for member, trial in enumerate(second.trials):
        second.load(member, codec.decode_state(codec.encode_state(first.state(member))))
        trial.curves = first.trials[member].curves
    second.advance(23, 50)
    second.finish()
    assert [curves(trial) for trial in second.trials] == [curves(trial) for trial in straight.trials]
    assert torch.equal(second.model.flat, straight.model.flat)


def test_measuring_never_changes_training(tmp_path):
    often, seldom = (trained([{"train.eval_every": every}], tmp_path, TINY_REGRESSION) for every in (1, 1000))
    assert torch.equal(often.model.flat, seldom.model.flat)


def test_train_loss_is_the_mean_since_its_last_point(tmp_path):
    each, logged = trained([{"train.log_every": 1}, {}], tmp_path).trials
    losses = each.curves["train_loss"].values
    assert curves(logged)["train_loss"][0] == (7, pytest.approx(sum(losses[:7]) / 7))
    assert curves(logged)["train_loss"][-1] == (50, pytest.approx(losses[49]))


def test_a_step_recorded_once_can_be_replayed(tmp_path):
    """What a CUDA graph asks of it: no value is read in Python, and all that changes is in tensors."""
    eager, recorded = (make_stack(regression, VARIED, tmp_path, TINY_REGRESSION) for _ in range(2))
    replay = record(recorded)
    eager.train_step()
    for _ in range(3):
        assert torch.equal(replay(), eager.train_step())


def test_bf16_is_near_float32_and_not_the_same(tmp_path):
    low, high = (
        make_stack(regression, [{"train.precision": p}], tmp_path, TINY_REGRESSION).train_step()
        for p in ("bf16", "float32")
    )
    assert low.item() == pytest.approx(high.item(), rel=0.02) and low != high


def test_dropout_drops_its_share_independently():
    index = torch.arange(200_000, dtype=torch.int32)
    masks = torch.cat(
        [dropout_mask(torch.tensor([5, 6], dtype=torch.int32), site, index, 0.1) for site in (0, 1)]
    ).double()
    assert masks.mean(1).tolist() == pytest.approx([0.9] * 4, abs=0.003)
    assert (torch.cat([masks, masks[:1].roll(1, 1)]).corrcoef() - torch.eye(5)).abs().max() < 0.01


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(48, 192), (192, 48)])
def test_onednns_linear_layer_is_bmms(monkeypatch, inputs, outputs):
    monkeypatch.setattr(linear, "ONEDNN", True)
    torch.manual_seed(0)
    leaves = [
        torch.randn(shape, requires_grad=True)
        for shape in ((2, 9, 30, inputs), (2, inputs, outputs), (2, outputs))
    ]
    grad = torch.randn(2, 9, 30, outputs)
    ours, exact = linear.linear(*leaves), linear.linear(*(leaf.double() for leaf in leaves))
    assert "OneDnn" in ours.grad_fn.next_functions[0][0].name()
    for got, want in zip(
        (ours, *torch.autograd.grad(ours, leaves, grad)),
        (exact, *torch.autograd.grad(exact, leaves, grad.double())),
        strict=True,
    ):
        assert (got - want).norm() < 1e-6 * want.norm()


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_a_gpus_stack_is_sized_by_what_autograd_keeps(dropout, tmp_path):
    def saved(layers):
        settings = {"model": {"layers": layers, "width": 32, "dropout": dropout, "activation": "gelu"}}
        stack, found = make_stack(regression, [settings | {"train.batch": 32}], tmp_path, TINY_REGRESSION), {}

        stack.model.blocks = blocks

        def note(tensor):
            found[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda _: None):
            seeds = torch.zeros(1, layers, dtype=torch.int32)
            stack.model.hidden(stack.batch(torch.tensor(0))[0], slice(None), seeds=seeds)
        weights = 2 * stack.model.flat.nbytes  # and their folded copies
        return stack.config, sum(storage.nbytes() for storage in found.values()) - weights

    (config, two), (_, one) = saved(2), saved(1)
    assert regression.Stack.activation_bytes(config) == pytest.approx((two - one) / (32 * 15), rel=0.1)


def test_a_stack_of_the_papers_models_fits_the_smallest_mig_instance():
    members = regression.Stack.size(regression.Config(train={"precision": "bf16"}), "cuda")
    assert members >= 8  # fewer leave an H100 partly idle
    assert members * 288 * 2**20 < 4e9  # as measured on one
