"""The scheduler's decisions, in cases small enough to work out by hand."""

import re

from sweeper.scheduler import actions, events, results
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.members import DEFAULT_SLOT
from sweeper.scheduler.scheduler import Scheduler
from sweeper.scheduler.states import TRANSITIONS, State
from sweeper.store.records import CheckpointId
from tests.scheduler.world import FAILURE, NO_ROOM, World, checkpoint_of, member, succeeding, trials_of
from tests.support import ROOT


def starts(world):
    return [(now, "".join(trials_of(order))) for now, order in world.started]


def alone(*members):
    return [(each,) for each in members]


def test_the_longest_chain_starts_first_and_a_fork_does_not_wait_for_its_leaders_end():
    leader = member("a", keeps=(checkpoint_of("a"),))
    follower = member("b", steps=20, fork=checkpoint_of("a"), leader="a")
    world = World(alone(member("x"), member("y"), leader, follower), succeeding(10), slots=3).run()
    assert starts(world) == [(0, "a"), (0, "x"), (0, "y"), (10, "b")]
    world = World(alone(leader, follower), succeeding(10), slots=2).run()
    assert starts(world) == [(0, "a"), (5, "b")]


def test_it_asks_for_trials_whenever_a_slot_is_free():
    fate = lambda order: (20 if trials_of(order) == ["a"] else 1, trials_of(order), results.Completed())
    later = [alone(member(name)) for name in "bcd"]
    assert starts(World(alone(member("a")), fate, slots=2, later=later).run()) == [
        (0, "a"),
        (0, "b"),
        (1, "c"),
        (2, "d"),
    ]


def test_a_full_kind_of_slot_holds_up_no_other():
    stacks = alone(
        *(member(name, slot="large") for name in "ab"), *(member(name, slot="small") for name in "xyz")
    )
    world = World(stacks, succeeding(), slots={"large": 1, "small": 2}).run()
    assert starts(world) == [(0, "a"), (0, "x"), (0, "y"), (1, "b"), (1, "z")]


def test_a_trial_gets_two_tries_if_it_crashes_and_eight_if_its_machine_is_lost():
    for result, tries in ((results.Crashed(), 2), (results.WorkerLost(), 8), (results.Raised(FAILURE), 1)):
        world = World(alone(member("a")), lambda order, result=result: (1, [], result), slots=1).run()
        assert (world.tries["a"], world.ends["a"]) == (tries, State.FAILED)


def test_crashes_are_forgiven_while_a_trial_gets_further():
    scheduler = Scheduler(GpuShares())
    scheduler.handle(events.StacksAdded(alone(member("a"))))
    for step in (1, 2, 3, 3):
        (order,) = scheduler.handle(events.Tick(0, {DEFAULT_SLOT: 1}))
        scheduler.handle(events.CheckpointSaved(order.job, CheckpointId("a", step)))
        scheduler.handle(events.JobEnded(order.job, results.Crashed()))
    assert scheduler.states["a"] is State.FAILED


def test_a_lack_of_memory_limits_every_later_stack_of_that_shape():
    def fate(order):
        fits = len(order.members) <= 2
        return (
            1,
            trials_of(order) if fits else [],
            results.Completed() if fits else results.OutOfMemory(NO_ROOM),
        )

    world = World([tuple(map(member, "abcd")), tuple(map(member, "wxyz"))], fate, slots=1).run()
    assert [trials for _, trials in starts(world)] == ["abcd", "ab", "cd", "wx", "yz"]


def test_the_survivors_of_several_stacks_are_merged():
    def fate(order):
        trials = trials_of(order)
        return (1, trials[1:], results.Pruned(5)) if len(trials) == 3 else (1, trials, results.Completed())

    world = World([tuple(map(member, "abc")), tuple(map(member, "xyz"))], fate, slots=1).run()
    assert [trials for _, trials in starts(world)] == ["abc", "xyz", "ax"]


def test_no_job_joins_a_gpu_until_the_first_is_measured():
    shares = GpuShares({"": 4}, gpus=1, per_gpu=4)
    world = World(alone(*map(member, "abcd")), succeeding(3), slots=1, gpu_shares=shares).run()
    assert starts(world) == [(0, "a"), (1, "b"), (1, "c"), (1, "d")]


def test_a_failed_store_aborts_the_run_and_blames_no_trial():
    scheduler = Scheduler(GpuShares())
    scheduler.handle(events.StacksAdded(alone(member("a"))))
    (order,) = scheduler.handle(events.Tick(0, {DEFAULT_SLOT: 1}))
    ended = scheduler.handle(events.JobEnded(order.job, results.StoreFailed(FAILURE)))
    assert ended == [actions.Abort("Training can't go on. as asked")]


def test_the_diagram_in_the_docs_has_exactly_the_tables_moves():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    drawn = set(re.findall(r"^ +(\w+) --> (\w+):", page, re.MULTILINE))
    assert drawn == {(state.value, move.value) for state, moves in TRANSITIONS.items() for move in moves}
