"""The docs' examples work, and their links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

import sweeper
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def examples(project):
    """The docs' Python files, which name themselves on their first line."""
    for code in (code for page in PAGES for code in blocks(page, "python")):
        if name := re.match(r"# (\w+\.py)\n", code):
            project.write(name[1], code)
    return project


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_search_space_plans_and_every_link_leads_somewhere(examples, page):
    for text in blocks(page, "yaml"):
        name = re.match(r"# (\w+\.yaml)\n", text)
        file = examples.write(name[1] if name else "example.yaml", text)
        assert sweeper.plan(file)["points"]
        if "parameters:" not in text:  # a W&B file has its own schema
            jsonschema.validate(YAML(typ="safe", pure=True).load(text), sweeper.schema())
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize("file", ["descent.py", "stacked.py"])
def test_both_example_trainables_descend_as_the_closed_form_says(examples, file):
    examples.train(examples.write("s.yaml", f"trainable: {file}\nsweep: {{lr: [0.001, 0.01]}}"))
    assert list(sweeper.results("s").loss) == pytest.approx([0.998**200, 0.98**200], rel=1e-4)


def test_the_example_module_learns_its_sine(examples):
    (text,) = blocks(ROOT / "docs" / "modules.md", "yaml")
    assert not examples.train(examples.write("sine.yaml", text), "resources.cpu=1", "train.lr=3e-2").warnings
    assert sweeper.results("sine").test_loss.max() < 0.01  # predicting 0 costs 0.5


def test_the_field_reference_is_that_of_the_configs():
    script = runpy.run_path(str(ROOT / "docs" / "fields.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python docs/fields.py"


def test_the_example_script_and_analysis_run(examples):
    examples.train(examples.write("s.yaml", blocks(ROOT / "docs" / "scripts.md", "yaml")[0]))
    assert list(sweeper.results("s").loss) == pytest.approx([0.998**200, 0.98**200])
    training, analysis = blocks(ROOT / "docs" / "history.md", "yaml")
    examples.write("training.yaml", training)
    small = "{model: {layers: 1, width: 8}, train: {steps: 4, batch: 2, test_sequences: 2}, task.pairs: 2}"
    examples.train(examples.write("a.yaml", analysis), f"needs.model.set={small}", "seed=0")
    assert list(sweeper.results("a", curves=True).step) == [0, 1, 2, 3, 4]


def test_the_example_of_population_based_training_runs(examples):
    program = """if True:
        import runpy
        from sweeper.cluster import session
        from sweeper.planning.slots import Slots

        with session.private(Slots(count=2, cpu=1, gpu=0, hardware="CPU", stack=None)):
            grid = runpy.run_path("population.py")["grid"]
        print([result.metrics["step"] for result in grid], grid.errors)
    """
    environment = os.environ | {"HOME": str(examples.folder)}  # Tune writes its results there
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.stdout.splitlines()[-1:] == ["[60, 60] []"], done.stderr


@pytest.mark.parametrize(
    "mistake", [{"serch": {}}, {"search": {"method": "bayes"}}, {"config": {"modle": {}}}]
)
def test_the_schema_refuses_mistakes_and_takes_the_shipped_files(mistake):
    schema = sweeper.schema("trainables.regression")
    jsonschema.validate(
        YAML(typ="safe", pure=True).load(ROOT / "search_spaces" / "model_recycling.yaml"), schema
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(mistake, schema)
