import re
import shutil
import sys

import numpy as np
import pytest

import sweeper
from sweeper import InputError
from tests.support import ROOT, counter_space

TYPED = """
import sweeper
import shapes

class Config(sweeper.Config):
    lr: float = 1e-3
    tags: set[str] = set()
    data: sweeper.File | None = None

def train(config, trial):
    from parts import late
"""


@pytest.fixture
def study(project):
    project.write("a/typed.py", TYPED)
    project.write("a/shapes.py", "WIDTH = 1")
    project.write("a/parts/late.py", "from . import sibling")
    project.write("a/parts/sibling.py", "")
    project.write("a/unused.py", "")
    project.write("a/s.yaml", "trainable: typed.py")
    return project


def id_of(file="a/s.yaml", *overrides):
    (point,) = sweeper.plan(file, set=overrides)["points"]
    return point["trial"]


def test_the_id_is_of_the_config_and_not_of_how_it_is_written(study):
    plain = id_of()
    assert id_of("a/s.yaml", "lr=0.001") == id_of("a/s.yaml", "lr=1e-3", "name=other") == plain
    assert id_of("a/s.yaml", "plateau={metric: loss, below: 1}", "resources.stack=1") == plain
    assert id_of("a/s.yaml", "lr=1") == id_of("a/s.yaml", "lr=1.0") != plain
    assert id_of("a/s.yaml", "tags={value: [x, y, z]}") == id_of("a/s.yaml", "tags={value: [z, x, y]}")


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("typed.py", True),
        ("shapes.py", True),
        ("parts/late.py", True),
        ("parts/sibling.py", True),
        ("unused.py", False),
    ],
)
def test_an_edit_makes_new_trials_if_the_trainable_imports_the_file(study, file, changes):
    before = id_of()
    with (study.folder / "a" / file).open("a") as source:
        source.write("\nEDITED = True\n")
    assert (id_of() != before) == changes


def test_moving_the_folder_or_changing_line_ends_keeps_the_id(study):
    before = id_of()
    shutil.move("a", "é b")
    source = study.folder / "é b" / "typed.py"
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    assert id_of("é b/s.yaml") == before


def test_a_declared_version_stands_for_the_code(study):
    study.write("a/typed.py", TYPED + "version = 1")
    before = id_of()
    study.write("a/shapes.py", "WIDTH = 2")
    assert id_of() == before
    study.write("a/typed.py", TYPED + "version = 2")
    assert id_of() != before


def test_a_data_file_counts_by_its_content(study):
    for name, text in {"one": "same", "two": "same", "three": "other"}.items():
        study.write(f"a/{name}.txt", text)
    one, two, three = (id_of("a/s.yaml", f"data=a/{name}.txt") for name in ("one", "two", "three"))
    assert one == two != three


def test_a_need_is_a_trial_and_enters_the_id(project):
    planned = sweeper.plan(counter_space(project, "sweep: {parent: [2, 3], rate: [5, 6]}"))
    trials = {trial["id"]: trial for trial in planned["trials"]}
    assert len(trials) == 6
    for point in planned["points"]:
        (need,) = trials[point["trial"]]["needs"]
        assert trials[need]["config"]["rate"] == point["params"]["parent"]
        assert list(trials).index(need) < list(trials).index(point["trial"])


def test_planning_writes_nothing(project):
    sweeper.plan("entropy_plateau", scale="paper")
    assert not list(project.folder.iterdir())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere_to_be_found", "can't be imported. ModuleNotFoundError"),
        ("def train(:", "SyntaxError"),
        ("def train(config): ...", "has no `train(config, trial)`"),
        ("import sweeper\nclass Stack(sweeper.Stack): ...", "has a Stack that lacks advance"),
        (
            "from pydantic import BaseModel as Config\ndef train(c, t): ...",
            "not a subclass of sweeper.Config",
        ),
        ("x = 1", "has no `train(config, trial)`"),
        ("def train(c, t): pass\ndef needs(c): return 1 / 0", "ZeroDivisionError"),
        (
            "import sweeper\ndef train(c, t): pass\ndef needs(c): return {'me': sweeper.Need('t.py')}",
            "needs itself",
        ),
    ],
)
def test_a_broken_trainable_is_bad_input(project, source, message):
    project.write("t.py", source)
    with pytest.raises(InputError, match=re.escape(message)):
        sweeper.plan(project.write("s.yaml", "trainable: t.py"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.heads: 5", "s.yaml:3: model.heads is 5, which does not divide model.width, 128. Try 4 or 8."),
        ("train.learning_rate: 1", "s.yaml:3: unknown field train.learning_rate. Did you mean train.lr?"),
        ("lr: 1", "s.yaml:3: unknown field lr. Did you mean train.lr?"),
        ("train.steps: 0", "s.yaml:3: train.steps is 0, which should be greater than 0."),
        ("train.steps: true", "s.yaml:3: train.steps is true, which should be a number."),
        ("train.lr: [1, 2]", "To try each of these, put it under `sweep:`."),
        ("train.lr: .nan", "should be a finite number"),
        ("model: 3", "s.yaml:3: model is 3, which should hold fields, such as model.layers."),
        (
            "task.mappings: some",
            'task.mappings is "some", which is neither a whole number from 1 up, nor `all`.',
        ),
        ("task.mappings: 1e9", "is more than the 1,048,576 that a pool can hold"),
        ("tokenizer.images: nowhere.h5", "is not a file: there is none at"),
        ("tokenizer.images: s.yaml", "is not a whole HDF5 file"),
    ],
)
def test_a_bad_value_is_named_with_its_line_and_its_fix(project, line, message):
    project.write("s.yaml", f"trainable: trainables.hidden_factor\nconfig:\n  {line}")
    with pytest.raises(InputError, match=re.escape(message)):
        sweeper.plan("s.yaml")


def test_more_than_the_machine_has_is_refused(project):
    with pytest.raises(
        InputError, match=r"asks for cpu: 100000, which can't be met. This machine has \d+ cores"
    ):
        sweeper.plan(counter_space(project, "resources: {cpu: 100000}"))


def test_a_module_of_the_users_from_another_folder_is_in_the_id(project, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    project.write(
        "a/t.py", "import sys\nsys.path.insert(0, 'lib')\nimport far, src.near\ndef train(c, t): ..."
    )
    project.write("a/s.yaml", "trainable: t.py")
    ids = set()
    for far, near in ((1, 1), (2, 1), (2, 2)):
        project.write("lib/far.py", f"K = {far}"), project.write("src/near.py", f"K = {near}")
        ids.add(id_of())
    assert len(ids) == 3


def test_two_files_with_one_name_and_version_are_not_taken_for_each_other(project):
    for folder in "pq":
        project.write(f"{folder}/train.py", f"version = 1\ndef train(c, t): return {{'loss': {ord(folder)}}}")
        project.write(f"{folder}/s.yaml", "trainable: train.py")
    first = project.plan("p/s.yaml")
    first.store.save_origin(*first.origins.popitem())
    with pytest.raises(InputError, match="Give it a version of its own"):
        id_of("q/s.yaml")
    shutil.move("p", "moved")
    assert id_of("moved/s.yaml") == first.points[0].trial


def test_a_path_that_is_set_is_relative_to_the_current_folder_and_numpy_makes_axes(study):
    study.write("here.txt", "")
    assert len(sweeper.plan("a/s.yaml", set={"data": "here.txt", "lr": np.logspace(-2, 0, 3)})["trials"]) == 3


def test_an_object_store_with_no_keys_is_refused_before_any_request(project, monkeypatch):
    monkeypatch.setattr("os.environ", {"SWEEPER_STORE": "s3://bucket"})
    monkeypatch.setattr("sweeper.store.objects.from_url", pytest.fail)
    with pytest.raises(InputError, match="it has no keys"):
        sweeper.plan("entropy_plateau")


def test_a_built_in_trainable_has_the_same_ids_from_a_file_that_lies_beside_it(project):
    (project.folder / "trainables").symlink_to(ROOT / "trainables")
    files = (project.write(name, "trainable: trainables.regression") for name in ("a.yaml", "away/a.yaml"))
    beside, away = (sweeper.plan(file)["points"] for file in files)
    assert beside == away
