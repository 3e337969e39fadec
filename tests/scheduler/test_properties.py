"""Whatever happens to its jobs, and in whatever order, the scheduler ends each trial once."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.scheduler import events, results
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.states import TRANSITIONS, State, StateTable
from tests.scheduler.world import FAILURE, MISHAPS, World, checkpoint_of, member, trials_of

thorough = settings(max_examples=200)


@st.composite
def sweeps(draw):
    """Stacks with needs and forks on earlier ones, for two kinds of slot, cut into batches that come one by one."""
    stacks, earlier = [], []
    for _ in range(draw(st.integers(1, 10))):
        slot, stack = draw(st.sampled_from(["small", "large"])), []
        for number in range(len(earlier), len(earlier) + draw(st.integers(1, 4))):
            others = st.sampled_from(earlier) if earlier else st.nothing()
            leader = draw(st.none() | others)
            fields = {"leader": leader, "fork": checkpoint_of(leader)} if leader else {}
            needs = tuple(draw(st.sets(others, max_size=2))) if earlier else ()
            stack.append(
                member(number, slot=slot, shape=slot, needs=needs, keeps=(checkpoint_of(number),), **fields)
            )
        stacks.append(tuple(stack))
        earlier += [each.trial for each in stack]
    cuts = sorted({0, len(stacks), *draw(st.sets(st.integers(0, len(stacks)), max_size=3))})
    return [stacks[start:stop] for start, stop in pairwise(cuts)]


slot_counts = st.fixed_dictionaries({"small": st.integers(1, 4), "large": st.integers(1, 2)})
durations = st.sampled_from([0, 1, 1, 2.5, 40])


@thorough
@given(
    sweeps(), slot_counts, st.lists(st.sampled_from([None, *MISHAPS]), max_size=40), st.booleans(), st.data()
)
def test_any_order_of_mishaps_and_stops_ends_each_trial_once(batches, slots, mishaps, shares_gpus, data):
    def fate(order):
        trials, mishap = trials_of(order), mishaps.pop() if mishaps else None
        if not mishap:
            return data.draw(durations), trials, results.Completed()
        stopped_early = data.draw(st.sets(st.sampled_from(trials)))
        return data.draw(durations), stopped_early, MISHAPS[mishap](trials)

    gpu_shares = GpuShares({"": 100}, gpus=1, per_gpu=4) if shares_gpus else None
    world = World(batches[0], fate, slots, batches[1:], gpu_shares, any_succeeded=True)
    trials = [each.trial for batch in batches for stack in batch for each in stack]
    if wanted := data.draw(st.none() | st.sets(st.sampled_from(trials), min_size=1)):
        world.at(data.draw(durations), events.SearchEnded(wanted))
    world.run()
    assert sorted(world.ends) == sorted(trials)
    assert all(world.scheduler.states[trial] is state for trial, state in world.ends.items())
    assert world.scheduler.is_idle and not world.scheduler.queued_stacks


@thorough
@given(sweeps(), slot_counts, st.data())
def test_exactly_the_members_at_fault_fail_however_they_do(batches, slots, data):
    trials = [each.trial for batch in batches for stack in batch for each in stack]
    ways = [results.Raised(FAILURE), results.Hung(FAILURE), results.Crashed(), results.WorkerLost()]
    faults = data.draw(st.dictionaries(st.sampled_from(trials), st.sampled_from(ways)))

    def fate(order):
        fault = next((faults[trial] for trial in trials_of(order) if trial in faults), None)
        return data.draw(durations), [] if fault else trials_of(order), fault or results.Completed()

    world = World(batches[0], fate, slots, batches[1:], any_succeeded=True).run()
    assert world.ends == {trial: State.FAILED if trial in faults else State.FINISHED for trial in trials}
    assert max(world.tries.values()) <= 3 * 8  # eight lost machines in a stack of four, of two, and alone


@thorough
@given(sweeps(), slot_counts, st.lists(st.sampled_from([None, "lost node"]), max_size=7), st.data())
def test_fewer_than_eight_lost_machines_fail_no_trial_and_split_no_stack(batches, slots, mishaps, data):
    def fate(order):
        if mishaps and mishaps.pop():
            return data.draw(durations), [], results.WorkerLost()
        return data.draw(durations), trials_of(order), results.Completed()

    world = World(batches[0], fate, slots, batches[1:]).run()
    assert set(world.ends.values()) == {State.FINISHED}
    assert {order.members for _, order in world.started} == {stack for batch in batches for stack in batch}


@pytest.mark.parametrize("end", [state for state, moves in TRANSITIONS.items() if not moves])
def test_the_table_refuses_to_end_a_trial_twice(end):
    table = StateTable()
    table.add("a")
    for state in (State.READY, State.RUNNING, end):
        table.move("a", state)
    with pytest.raises(ValueError, match="can't go from"):
        table.move("a", end)
