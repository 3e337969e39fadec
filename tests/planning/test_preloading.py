import pytest

from sweeper.planning.preloading import preloading
from sweeper.planning.snapshot import take


@pytest.mark.parametrize(
    ("code", "early", "late"),
    [
        ("import a\nimport helper\nimport b\ndef f(): import c", ["a", "h", "b"], ["c"]),
        ("import a\na.seed(0)\nimport b", ["a"], ["b"]),
        ("import a\nx = a.environ.get('X') or a.environ['Y'] or 'Z' in a.environ\nimport b", ["a"], ["b"]),
        ("import a\na.environ['X'] = '1'\nimport b", ["a"], None),
        ("import a\ndef f(): a.environ.setdefault('X', '1')", ["a"], None),
        ("import a\ndef f(): a.load_dotenv()", ["a"], None),
    ],
)
def test_only_imports_that_come_before_any_effect_are_early(project, code, early, late):
    project.write("helper.py", "import h\nSIZE = 3\nclass C: x = f()\nif __name__ == '__main__': main()")
    file = project.write("mine.py", code)
    assert preloading(take("mine", project.folder, file), "mine") == (tuple(early), late and tuple(late))
