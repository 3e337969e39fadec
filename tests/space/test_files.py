"""Files as people save and type them, and files past the limits."""

import shutil

import pytest

import sweeper
from sweeper import InputError
from sweeper.space.load import load, shipped

CLEAN = "trainable: f.py\nconfig:\n  lr: 0.0003\n  steps: 10000\nsweep:\n  x: {arms: {'no': {a: 1}, 'on': {a: 2}}}\n"


@pytest.fixture
def trials(project):
    project.write("f.py", "def train(config, trial): ...")

    def of(content):
        (project.folder / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return sweeper.plan("s.yaml")["points"]

    return of


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.0003", "3e-4"),
        CLEAN.replace("10000", "10_000"),
        CLEAN.replace("10000", "1e4"),
        CLEAN.replace("'", ""),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(": ", ":\t").replace(", ", ",\t").replace("\n", "\t# note\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("  lr: 0.0003", "  <<: &shared {lr: 0.0003, steps: 1}"),
    ],
)
def test_each_form_gives_the_clean_files_trials(trials, text):
    assert trials(text) == trials(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("  lr", "\tlr"), "s.yaml:3: .*spaces, not tabs"),
        (CLEAN + "  n: [1,000]", "s.yaml:7: in a list, 1,000 is read as two values"),
        (CLEAN + "  n: [1,500, 2,500]", "s.yaml:7: in a list, 1,500 is read as two values"),
        (CLEAN.replace("0.0003", "off"), 's.yaml:3: lr is "off", which YAML reads as text. Write false'),
        (CLEAN.replace("f.py", "!!python/object/apply:os.system [touch x]"), "has no meaning"),
        (CLEAN + "name: ../up", "can't name a folder"),
        ((CLEAN + "description: é").encode("latin-1"), "Save it as UTF-8"),
    ],
)
def test_an_ambiguous_or_unsafe_one_is_refused_with_its_cause(trials, text, message):
    with pytest.raises(InputError, match=message):
        trials(text)


def test_a_list_with_no_spaces_is_its_values(trials):
    assert [point["params"]["n"] for point in trials("trainable: f.py\nsweep: {n: [64,128,256]}")] == [
        64,
        128,
        256,
    ]


def test_a_shipped_file_saved_on_windows_in_an_odd_folder_at_home_is_the_same(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    for name in ("grokking.py", "grokking.yaml"):
        text = shipped()["grokking"].with_name(name).read_text("utf-8")
        project.write(f"my études #1/{name}", "").write_text(text, "utf-8-sig", newline="\r\n")
    assert sweeper.plan("~/my études #1/grokking.yaml")["points"] == sweeper.plan("grokking")["points"]


def test_a_store_and_mlflow_in_an_odd_folder(project, monkeypatch):
    project.write("f.py", "def train(config, trial): trial.report({'loss': 1})")
    project.train(project.write("s.yaml", "name: é (1)\ntrainable: f.py"))
    shutil.copytree("sweeps", (odd := project.folder / "50%41 é #1?") / "sweeps")
    monkeypatch.chdir(odd)
    assert sweeper.report("é (1)").exists() and (odd / "mlflow.db").exists()
    assert sweeper.sweeps() == ["é (1)"]


def bomb(leaf):
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else leaf] * 9)}]" for i in range(12)]
    return "config: {" + ", ".join(lines) + "}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 100_001, "100,000 bytes"),
        ("config: " + "[" * 40_000, "nested 32 deep"),
        (bomb("x"), "aliases may expand"),
        (bomb("x" * 9000), "aliases may expand"),
        ("config: &c {a: *c}", "nested 32 deep"),
        ("config: {" + "a." * 400 + "a: 1}", "nested 32 deep"),
        ("config: {" + ", ".join(f"a{i}: 1" for i in range(1001)) + "}", "1,000 fields"),
        ("sweep: {a: {range: 1e15}}", "more than 250,000"),
        (
            "sweep: {a: &g {geometric: [1, 2, 250000]}, " + ", ".join(f"a{i}: *g" for i in range(900)) + "}",
            "countless points",
        ),
        (
            "sweep: {a: {uniform: [0, 1]}, seed: [0, 1]}\nsearch: {method: random, trials: 250000}",
            "500,000 points",
        ),
    ],
    ids=range(10),
)
def test_a_file_past_a_limit_is_refused_before_it_is_expanded(project, text, message):
    """`python -m benchmarks waits` times these."""
    with pytest.raises(InputError, match=message):
        load(project.write("s.yaml", f"trainable: f.py\n{text}"))


def test_a_store_does_not_choose_what_is_imported(project):
    project.write("f.py", "open('ran', 'w')\ndef train(config, trial): ...")
    (trial,) = project.train(project.write("s.yaml", "trainable: f")).plan.trials
    (project.folder / "ran").unlink()
    with pytest.raises(InputError, match="Name its file or module"):
        sweeper.load(trial)
    assert sweeper.results("s").trial[0] == trial and not (project.folder / "ran").exists()
