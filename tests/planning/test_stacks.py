import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from sweeper.planning.packing import pack
from sweeper.scheduler.simulation import simulate
from sweeper.store.records import Speed
from tests.support import Project, counter_space

some = lambda *values: st.lists(st.sampled_from(values), min_size=1, unique=True)


def packed(plan, slots, most):
    return pack(plan.members, slots, {member.shape: most for member in plan.members})


@given(some(4, 7, 10), some(0, 2, 4, 9), some(1, 2), some("null", 1, 3), st.integers(1, 5), st.integers(1, 4))
def test_any_sweep_is_packed_whole_and_trains_no_step_twice(steps, switches, rates, parents, slots, most):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        axes = f"{{steps: {steps}, switch: {switches}, rate: {rates}, parent: {parents}}}".replace("'", "")
        plan = project.plan(counter_space(project, f"sweep: {axes}"))
        stacks = packed(plan, slots, most)

    assert sorted(m.trial for stack in stacks for m in stack) == sorted(plan.trials)
    assert all(len(stack) <= most for stack in stacks)
    assert all(len({(m.start, m.steps) for m in stack}) == 1 for stack in stacks)
    # A step is known by all that bears on it: the parent, and during the switch nothing else.
    distinct = {
        (c.parent, step, None if step <= c.switch else (c.switch, c.rate))
        for c in (trial.config for trial in plan.trials.values())
        for step in range(1, c.steps + 1)
    }
    assert plan.savings.left == len(distinct)

    ended, kept = set(), set()
    for stack in stacks:
        for member in stack:
            assert set(member.needs) <= ended
            assert member.fork is None or member.fork in kept
        for member in stack:
            ended.add(member.trial)
            kept |= set(member.keeps)
    assert ended == set(plan.trials)


def test_every_slot_gets_an_equal_share(project):
    plan = project.plan(counter_space(project, "sweep: {seed: {range: 15}}"))
    assert list(map(len, packed(plan, slots=2, most=16))) == [8, 7]
    assert list(map(len, packed(plan, slots=2, most=5))) == [4, 4, 4, 3]


def test_the_savings_add_up(project):
    space = counter_space(project, "config: {parent: 9}\nsweep: {rate: [1, 1.0, 2], steps: [4, 10]}")
    # Six points, each with a parent of 10 steps. Two points repeat, and the short runs are parts of the long.
    assert vars(project.plan(space).savings) == {
        "asked": 3 * 14 + 60, "equivalent": 14 + 20, "needs": 30, "stored": 0, "prefixes": 8, "left": 30,
    }  # fmt: skip
    project.train(space, "steps=4")
    savings = project.plan(space).savings
    assert (savings.stored, savings.prefixes, savings.left) == (10 + 8 + 8, 0, 12)


def test_the_simulated_clock_waits_for_needs_and_fills_slots(project):
    plan = project.plan(counter_space(project, "config: {parent: 9, steps: 20}\nsweep: {seed: {range: 4}}"))
    stacks = packed(plan, slots=2, most=1)
    speed = lambda stack: Speed(step_seconds=1, fixed_seconds=0.5, memory=0)
    assert simulate(stacks, speed, 2) == 10.5 + 2 * 20.5
    assert simulate(stacks, speed, 4) == 10.5 + 20.5
