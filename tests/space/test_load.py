import itertools
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import InputError
from sweeper.space.load import load
from sweeper.space.points import expand
from sweeper.space.validation import nested

REMEDIES = """
config:
  model: {layers: 2, width: 48}
  train.lr: 1e-3
sweep:
  seed: {range: 2}
  remedy:
    arms:
      none: {}
      mix: {task.fixed_share: 0.5}
      warm_up: {task.fixed_steps: [100, 300]}
scales:
  paper:
    config: {model: {layers: 12}, seed: 7}
    sweep: {remedy: null, model.width: [64, 128]}
"""


@pytest.fixture
def points(project):
    def points(text, *overrides, scale=None):
        space = load(project.write("s.yaml", "trainable: t.py\n" + textwrap.dedent(text)), scale, overrides)
        found = [(params, nested(settings)) for params, settings in expand(space.space)]
        assert len(found) == space.space.count()
        return found

    return points


def test_axes_are_crossed_and_arms_hold_their_own(points):
    found = points(REMEDIES)
    assert [params for params, _ in found[:4]] == [
        {"seed": 0, "remedy": "none"},
        {"seed": 0, "remedy": "mix"},
        {"seed": 0, "remedy": "warm_up", "task.fixed_steps": 100},
        {"seed": 0, "remedy": "warm_up", "task.fixed_steps": 300},
    ]
    model = {"layers": 2, "width": 48}
    assert found[-1][1] == {"model": model, "train": {"lr": 0.001}, "seed": 1, "task": {"fixed_steps": 300}}
    assert len(found) == 8


def test_a_scale_replaces_and_removes_axes_and_names_the_sweep(points):
    configs = [config for _, config in points(REMEDIES, scale="paper")]
    assert configs == [
        {"model": {"layers": 12, "width": w}, "train": {"lr": 0.001}, "seed": 7} for w in (64, 128)
    ]
    assert load("s.yaml", "paper").name == "s@paper"


@pytest.mark.parametrize(
    ("overrides", "params"),
    [
        (["remedy=null", "seed=5"], [{}]),
        (["remedy=null", "seed=[3, 4]"], [{"seed": 3}, {"seed": 4}]),
        (["remedy=null", "sweep.seed={range: [1, 6, 3]}"], [{"seed": 1}, {"seed": 4}]),
        (["seed=null", "remedy=[mix, none]"], [{"remedy": "mix"}, {"remedy": "none"}]),
        (["seed=null", "remedy=null", "task.fixed_share=[0.1]"], [{"task.fixed_share": 0.1}]),
    ],
)
def test_set_comes_last(points, overrides, params):
    assert [found for found, _ in points(REMEDIES, *overrides)] == params


def test_set_reaches_sections_and_can_give_a_list_as_one_value(points):
    (_, config), *_ = points(REMEDIES, "train.betas={value: [0.9, 0.98]}", "model={width: 8}")
    assert config["train"]["betas"] == [0.9, 0.98]
    assert config["model"] == {"layers": 2, "width": 8}
    space = load(
        "s.yaml", None, {"resources.gpu": "1/7", "name": "other", "plateau": {"metric": "m", "above": 1}}
    )
    assert (space.name, space.sections.resources.gpu, space.sections.plateau.above) == ("other", 1 / 7, 1)


def test_a_later_threshold_replaces_the_other_side(points):
    points("plateau: {metric: m, above: 1}")
    plateau = load("s.yaml", None, ["plateau.below=2"]).sections.plateau
    assert (plateau.above, plateau.below) == (None, 2)


def test_geometric_values_are_the_ones_a_person_would_type(points):
    assert [p["n"] for p, _ in points("sweep: {n: {geometric: [1, 1024, 11]}}")] == [2**i for i in range(11)]
    assert [p["n"] for p, _ in points("sweep: {n: {geometric: [1e-5, 1e-2, 4]}}")] == [1e-5, 1e-4, 1e-3, 1e-2]


def test_yaml_as_people_write_it(project, points):
    text = """
    config:
      first: &shared {lr: 3e-4, steps: 10_000}
      second: {<<: *shared, steps: 5}
      day: 2024-01-02
    sweep:
      flag: {arms: {no: {}, on: {}, 0.10: {}}}
    """
    found = points(text)
    assert [params["flag"] for params, _ in found] == ["no", "on", "0.10"]
    first, second = {"lr": 0.0003, "steps": 10000}, {"lr": 0.0003, "steps": 5}
    assert found[0][1] == {"first": first, "second": second, "day": "2024-01-02"}
    plain = (project.folder / "s.yaml").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        (project.folder / "w.yaml").write_bytes(plain.replace("\n", "\r\n").encode(encoding))
        assert [(p, nested(s)) for p, s in expand(load("w.yaml").space)] == found


BOMB = "config:\n  a0: &a0 [1]\n" + "".join(f"  a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("swep: {a: [1]}", "s.yaml:2: unknown key swep. Did you mean sweep?"),
        ("config:\n  a: 1\n  a: 2", "s.yaml:4: a is repeated"),
        ("config:\n  a: {b: 1}\n  a.b: 2", "s.yaml:4: a.b is repeated"),
        ("config:\n\ta: 1", "Use spaces, not tabs"),
        ("name:\xa0a\nconfig: {}", "a no-break space"),
        ("config:\n  a:1", "Is a space missing after a colon?"),
        ("config:\n  a: {range: 3}", "s.yaml:3: a is an axis, so it belongs under `sweep:`"),
        ("config: {a: !!python/name:os.system x}", "has no meaning in a search space"),
        ("sweep:\n  a: []", "s.yaml:3: the axis a has no values"),
        ("sweep:\n  a:", "s.yaml:3: the axis a has no values"),
        ("sweep:\n  a: {rnage: 3}", "a.rnage is no axis. Did you mean {range: ...}"),
        ("sweep:\n  a: {range: 0.5}", "takes whole numbers"),
        ("sweep:\n  a: {uniform: [0, 1]}", "a is sampled"),
        ("sweep:\n  a: [1]\n  b: {arms: {x: {a: 2}}}", "s.yaml:4: the axes b and a"),
        ("sweep: {a: {range: 1e18}}", "more than 250,000 values"),
        ("sweep: {a: {range: 1000}, b: {range: 1000}}", "1,000,000 points"),
        ("resources: {gpus: 1}", "unknown field resources.gpus. Did you mean resources.gpu?"),
        ("resources: {gpu: 2}", "resources.gpu is 2, which is not `auto`"),
        ("resources: {stack: true}", "resources.stack is true, which should be a number"),
        ("plateau: {metric: m}", "s.yaml:2: plateau needs one of above and below"),
        ("name: ../out", "can't name a folder"),
        ("config: &loop {a: *loop}", "nested 32 deep at most"),
        (BOMB, "aliases may expand to"),
    ],
)
def test_a_mistake_is_named_with_its_line(points, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        points(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.fixed_share=1", "an arm of remedy sets task.fixed_share"),
        ("remedy=mxi", "remedy has no arm mxi. Did you mean mix?"),
        ("seed", "write KEY=VALUE"),
        ("seed=[1", "--set seed=[1: this is not valid YAML"),
    ],
)
def test_a_bad_set_is_named(points, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        points(REMEDIES, override)


@given(st.dictionaries(st.sampled_from("abcd"), st.lists(st.integers(), min_size=1, max_size=3), max_size=4))
def test_a_grid_is_the_cartesian_product(axes):
    space = load("entropy_plateau", None, {"seed": None, "task.mappings": None, **axes}).space
    assert [tuple(params.values()) for params, _ in expand(space)] == list(itertools.product(*axes.values()))


def test_a_later_layer_never_silently_loses_to_an_axis_or_drops_its_other_fields(points):
    with pytest.raises(InputError, match=re.escape("the axis model sets model.width")):
        points("sweep: {model: [{width: 1, layers: 1}, {width: 2, layers: 2}]}", "model.width=3")
    with pytest.raises(InputError, match="an arm of r sets x"):
        points("sweep: {r: {arms: {a: {x: 1}}}}\nscales: {big: {config: {x: 9}}}", scale="big")
