"""The docs' examples work, and their links lead somewhere."""

import re
import runpy

import pytest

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
        assert sweeper.plan(examples.write("example.yaml", text))["points"]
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
