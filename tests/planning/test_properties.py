"""Expansion, ids and the order of needs, over generated search spaces. test_stacks.py has packing."""

import json
from itertools import product

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sweeper.planning import slots
from sweeper.planning.placement import place
from sweeper.scheduler import events
from sweeper.scheduler.actions import StartJob
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.members import DEFAULT_SLOT
from sweeper.scheduler.results import Completed
from sweeper.scheduler.scheduler import Scheduler
from sweeper.space.load import load
from sweeper.space.points import expand
from sweeper.space.validation import nested

reusing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
names = st.text("abc", min_size=1, max_size=2)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-2, 2)
    | st.sampled_from([0.5, 1.0, 1e-9])
    | st.sampled_from(["", "1", "null"])
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
configs = st.dictionaries(names, values, max_size=3)


@st.composite
def spaces(draw, prefix="", depth=0):
    """Axes as they are written, and the configs that they stand for."""
    written, choices = {}, []
    for axis in (f"{prefix}{number}x" for number in range(draw(st.integers(0, 2)))):
        if depth < 2 and draw(st.booleans()):
            arms = {
                label: draw(spaces(f"{axis}{label}", depth + 1)) for label in "pq"[: draw(st.integers(1, 2))]
            }
            written[axis] = {"arms": {label: arm | {f"{axis}_is": label} for label, (arm, _) in arms.items()}}
            choices.append([own | {f"{axis}_is": label} for label, (_, all) in arms.items() for own in all])
        else:
            written[axis] = draw(st.lists(st.integers(0, 9), min_size=1, max_size=3))
            choices.append([{axis: value} for value in written[axis]])
    return written, [{k: v for part in parts for k, v in part.items()} for parts in product(*choices)]


@reusing
@given(spaces())
def test_nested_arms_expand_to_every_combination_once_and_as_counted(project, space):
    written, expected = space
    loaded = load(project.write("s.yaml", json.dumps({"trainable": "f.py", "sweep": written})))
    assert [nested(point.settings) for point in expand(loaded.space)] == expected
    assert loaded.space.count() == len(expected)


@reusing
@given(st.lists(configs, min_size=2, max_size=6), st.randoms())
def test_equal_configs_and_only_those_share_an_id(project, some, random):
    def shuffled(value):
        if not isinstance(value, dict):
            return value
        return {key: shuffled(value[key]) for key in random.sample(list(value), len(value))}

    project.write("f.py", "def train(config, trial): ...")
    files = (json.dumps({"trainable": "f.py", "config": config}) for config in [*some, *map(shuffled, some)])
    ids = [project.plan(project.write("s.yaml", text)).points[0].trial for text in files]
    meanings = [json.dumps(config, sort_keys=True) for config in some] * 2
    assert len(set(ids)) == len(set(meanings)) == len(set(zip(ids, meanings, strict=True)))


GRAPH = """
import sweeper

def needs(config):
    graph = config["graph"]
    return {str(n): sweeper.Need("graph.py", {"graph": graph, "node": n}) for n in graph[config["node"]]}

def train(config, trial): ...
"""


@reusing
@given(st.lists(st.sets(st.integers(0, 6)), min_size=1, max_size=8), st.randoms())
def test_no_trial_starts_before_its_needs_have_ended_in_whatever_order_they_end(project, edges, random):
    graph = [sorted(n for n in own if n < node) for node, own in enumerate(edges)]
    project.write("graph.py", GRAPH)
    space = {
        "trainable": "graph.py",
        "config": {"graph": graph},
        "sweep": {"node": list(range(len(graph)))[::-1]},
    }
    plan = project.plan(project.write("s.yaml", json.dumps(space)))
    node = {id: trial.config["node"] for id, trial in plan.trials.items()}
    scheduler, running, ended = Scheduler(GpuShares()), [], []
    scheduler.handle(events.StacksAdded(place(plan, slots.local(plan.space)).stacks))
    while not scheduler.is_idle:
        for action in scheduler.handle(events.Tick(0, {DEFAULT_SLOT: 8})):
            if isinstance(action, StartJob):
                running.append(action)
                assert set(graph[node[action.members[0].trial]]) <= set(ended)
        job = running.pop(random.randrange(len(running)))
        scheduler.handle(events.TrialEnded(job.members[0].trial))
        scheduler.handle(events.JobEnded(job.job, Completed()))
        ended.append(node[job.members[0].trial])
    assert sorted(ended) == list(range(len(graph)))
