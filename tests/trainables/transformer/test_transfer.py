import re

import pytest
import torch
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

import sweeper
from sweeper import InputError
from sweeper.planning import slots
from sweeper.planning.placement import place
from tests.support import TINY_REGRESSION, make_stack, values
from trainables import regression

TEN_LAYERS = TINY_REGRESSION | {"model.layers": 10, "train.steps": 3}


def donor_of(base, folder):
    stack = make_stack(regression, [{}], folder, base)
    stack.advance(0, stack.config.train.steps)
    stack.finish()
    return {"donor": stack.trials[0].outputs}


def same_as_donor(stack, member, needs):
    """The components whose every weight is the donor's, given that no other weight is."""
    donor, own = (
        load_file(needs["donor"] / "weights.safetensors"),
        stack.layout.named_views(stack.model.flat[member]),
    )
    same = {}
    for name, weight in own.items():
        same.setdefault(re.match(r"blocks\.\d+|\w+", name)[0], set()).add(torch.equal(weight, donor[name]))
    assert all(len(answers) == 1 for answers in same.values())
    return [component for component, answers in same.items() if answers == {True}]


def test_each_arm_copies_exactly_the_components_that_the_paper_names(tmp_path):
    needs = donor_of(TEN_LAYERS, tmp_path)
    figure = ["emb", "L0", "L1", "L2", "L3", "L4", "L5", "L6", "L7", "L8", "L9"]
    arms = [({"order": "input", "depth": n}, figure[:n]) for n in range(1, 12)]
    arms += [({"order": "output", "depth": n}, figure[-n:]) for n in range(1, 12)]
    arms += [({"components": ["blocks.4", "blocks.1"]}, ["L1", "L4"])]
    stack = make_stack(
        regression, [{"transfer": transfer} for transfer, _ in arms], tmp_path, TEN_LAYERS, needs
    )
    for member, (_, expected) in enumerate(arms):
        copied = same_as_donor(stack, member, needs)
        assert {part.replace("blocks.", "L").replace("embeddings", "emb") for part in copied} == set(expected)
    assert not stack.optimizer.exp_avg.any() and not stack.optimizer.exp_avg_sq.any()


def test_frozen_weights_keep_their_bits_under_weight_decay_beside_members_that_train_them(tmp_path):
    base = TINY_REGRESSION | {"train.weight_decay": 1, "train.clip": 0.1, "train.precision": "float64"}
    needs = donor_of(base, tmp_path)
    settings = [
        {"transfer": {"depth": 2, "freeze": True}},
        {"transfer": {"order": "output", "depth": 2, "freeze": True}},
        {"transfer": {"components": ["blocks.1"], "freeze": True}},
        {"transfer": {"depth": 4}},
    ]
    expected = [["embeddings", "blocks.0"], ["blocks.1", "blocks.2"], ["blocks.1"], []]
    together = make_stack(regression, settings, tmp_path, base, needs)
    together.advance(0, 50)
    for member, own in enumerate(settings):
        alone = make_stack(regression, [own], tmp_path, base, needs)
        alone.advance(0, 50)
        assert same_as_donor(together, member, needs) == same_as_donor(alone, 0, needs) == expected[member]
        assert values(alone.trials[0]) == pytest.approx(values(together.trials[member]), rel=1e-9)


def test_no_gradient_is_computed_that_no_member_needs(tmp_path):
    base = TEN_LAYERS | {"train.precision": "float64"}
    needs = donor_of(base, tmp_path)

    def work(*transfers):
        stack = make_stack(
            regression, [{"transfer": transfer} for transfer in transfers], tmp_path, base, needs
        )
        with FlopCounterMode(display=False) as counter:
            stack.train_step()
        return counter.get_total_flops() / len(transfers)

    # A product costs one unit forward, one for its input's gradient, and one for its weight's.
    whole = work({"depth": 11})
    assert work({"depth": 11, "freeze": True}) / whole == pytest.approx(1 / 3, abs=0.01)
    assert work({"order": "output", "depth": 10, "freeze": True}) / whole == pytest.approx(2 / 3, abs=0.06)
    assert work({"depth": 11, "freeze": True}, {"depth": 6, "freeze": True}) == work(
        {"depth": 6, "freeze": True}
    )


def test_a_recipient_has_its_own_weights_and_batches_but_its_donors_pool_and_test_set(tmp_path):
    first = make_stack(regression, [{}], tmp_path, TINY_REGRESSION)
    arms = [{"transfer.depth": 1}, {"transfer.depth": 2}]
    second = make_stack(regression, arms, tmp_path, TINY_REGRESSION, donor_of(TINY_REGRESSION, tmp_path))
    heads = [stack.model.weights["head.weight"] for stack in (first, second)]
    batches = [stack.batch(torch.tensor(0))[0] for stack in (first, second)]
    for donors, recipients in (heads, batches):
        assert not torch.equal(donors[0], recipients[0])
        assert torch.equal(recipients[0], recipients[1])  # arms with one seed are paired
    assert torch.equal(*(stack.pools.tasks_at(torch.arange(32)[None])[0] for stack in (first, second)))
    assert torch.equal(first.tests["new"].tokens[0], second.tests["new"].tokens[0])


@pytest.fixture
def space(project):
    return project.write("s.yaml", f"trainable: trainables.regression\nconfig: {TINY_REGRESSION}")


def trial_of(space, *overrides):
    return sweeper.plan(space, set=overrides)["points"][0]["trial"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([], ["transfer={order: output, freeze: true, donor: {seed: 4}}"]),
        (["transfer.depth=4"], ["transfer={order: output, depth: 4}"]),
        (["transfer.depth=2"], ["transfer.components={value: [blocks.0, embeddings]}"]),
        (["transfer.depth=1"], ["transfer={depth: 1, donor: {train.steps: 50}}"]),
    ],
)
def test_equivalent_transfers_are_one_trial(space, one, other):
    assert trial_of(space, *one) == trial_of(space, *other)


def test_the_donor_is_the_same_config_without_transfer_or_overridden_or_named(project, space):
    donor_id = lambda *more: sweeper.plan(space, set=["transfer.depth=2", *more])["trials"][-1]["needs"][0]
    assert donor_id() == trial_of(space)
    other = trial_of(space, "task.pool=8")
    assert donor_id("transfer.donor.task.pool=8") == other
    with pytest.raises(InputError, match="is not the whole id of a finished trial"):
        donor_id(f"transfer.donor='{other}'")
    project.train(space, "task.pool=8")
    assert donor_id(f"transfer.donor='{other}'") == other
    with pytest.raises(
        InputError, match=re.escape("the donor's model.width is 16, and the recipient's is 32")
    ):
        donor_id(f"transfer.donor='{other}'", "model.width=32")
    project.train(space, "transfer.depth=2", f"transfer.donor='{other}'")
    (row,) = sweeper.results("s").itertuples()
    assert (row.status, row.trial) == (
        "done",
        trial_of(space, "transfer.depth=2", "transfer.donor.task.pool=8"),
    )
    assert "never left its own plateau" in row.warnings


@pytest.mark.parametrize(
    ("transfer", "message"),
    [
        ("{depth: 5}", "transfer.depth is 5, which is more than the 4 components of a 3-layer model"),
        ("{components: {value: [head]}}", "names head"),
        ("{depth: 1, donor: {model.heads: 4}}", "the donor's model.heads is 4, and the recipient's is 2"),
        ("{depth: 1, donor: {task.dim: 4}}", "the donor's task.dim is 4"),
        ("{depth: 1, donor: {train.stepz: 4}}", "unknown field transfer.donor.train.stepz"),
        ("{depth: 1, donor: {train.steps: 0}}", "transfer.donor.train.steps is 0"),
    ],
)
def test_a_transfer_that_cannot_work_is_refused_at_planning(space, transfer, message):
    with pytest.raises(InputError, match=re.escape(message)):
        trial_of(space, f"transfer={transfer}")


def test_blocks_can_come_from_a_donor_with_other_embeddings(project, space):
    project.train(space, "transfer={order: output, depth: 3, donor: {task.dim: 5}}")
    assert list(sweeper.results("s").status) == ["done"]


def test_the_planner_groups_members_that_freeze_alike(project, space):
    plan = project.plan(
        space, "transfer.depth=3", "seed=[0, 1]", "transfer.freeze=[false, true]", "resources.stack=2"
    )
    recipients = [stack for stack in place(plan, slots.local(plan.space)).stacks if stack[0].needs]
    assert len(recipients) == 2
    for stack in recipients:
        assert len({plan.trials[member.trial].config.transfer.freeze for member in stack}) == 1
