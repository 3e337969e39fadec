"""`sweeper gc`, and what a writer leaves when it dies."""

import itertools

import pytest
from typer.testing import CliRunner

import sweeper
from sweeper.cli.commands import app
from sweeper.store.objects import Objects
from sweeper.store.records import Commit
from sweeper.store.store import Store
from tests.support import counted_steps, counter_space


def gc(*arguments, typed=""):
    done = CliRunner().invoke(app, ["gc", *arguments], input=typed, catch_exceptions=False)
    return done.stdout


def files(project):
    return {path for path in (project.folder / "sweeps").rglob("*") if path.is_file()}


@pytest.fixture
def space(project):
    file = counter_space(project, "config: {parent: 3}\nkeep: [5]")
    for overrides in (["rate=1"], ["rate=2"], ["name=other", "rate=4"]):
        project.train(file, *overrides)
    return file


def test_it_asks_first_and_keeps_all_that_a_sweep_has_or_had(project, space):
    needed = files(project)
    project.write("sweeps/files/0123-0-left", "by a writer that died")
    assert "No sweep needs 21 bytes" in gc(typed="n\n") + gc()
    assert len(files(project)) == len(needed) + 1
    assert "Removed 21 bytes" in gc(typed="y\n")
    assert files(project) == needed


def test_what_is_given_up_goes_and_the_rest_still_runs_and_continues(project, space):
    gc("--earlier", "--forget", "other", "--yes")
    assert sweeper.sweeps() == ["counting"] and len(Store().finished()) == 2
    before = len(counted_steps(project))
    project.train(space, "rate=2", "steps=12")
    assert list(sweeper.results("counting").loss) == [54] and len(counted_steps(project)) == before + 2
    gc("--forget", "counting", "--yes")
    assert not list(project.folder.glob("sweeps/files/*"))


def test_code_stays_while_a_trial_was_trained_by_it_even_under_one_version(project):
    space = project.write("f.yaml", "trainable: f.py")
    for comment in ("first", "second"):
        project.write("f.py", f"version = 1  # {comment}\ndef train(config, trial): ...")
        project.train(space, f"n={comment if comment == 'first' else '[first, second]'}")
    gc("--earlier", "--yes")
    assert len(list(project.folder.glob("sweeps/code/*"))) == 2
    gc("--forget", "f", "--yes")
    assert not list(project.folder.glob("sweeps/code/*"))


def test_a_file_managers_hidden_files_are_passed_over(project, space):
    for folder in [path for path in (project.folder / "sweeps").rglob("*") if path.is_dir()]:
        (folder / ".DS_Store").touch()
    project.train(space, "rate=2", "steps=12")
    assert list(sweeper.results("counting").loss) == [54]


class Death(BaseException):
    pass


def interfering(monkeypatch, at, action):
    """Call `action` before the store's change of this number."""
    changes = itertools.count()
    for name in ("put", "create", "delete"):

        def change(self, *arguments, real=getattr(Objects, name)):  # noqa: B008
            if next(changes) == at:
                action()
            return real(self, *arguments)

        monkeypatch.setattr(Objects, name, change)


def commit_a_pair(store, step):
    with store.commits.transaction():
        for name in "ab":
            manifest = Commit(step=step, time=0, info={}, warnings=[])
            store.commits.commit(f"progress/{name}{step}.json", manifest, {"x": b"1", "y": b"2"})
            store.commits.withdraw(f"progress/{name}{step - 1}.json")


@pytest.mark.parametrize("moment", range(14))
def test_a_writer_that_dies_at_any_moment_leaves_all_of_its_commit_or_none(project, monkeypatch, moment):
    def die():
        raise Death

    commit_a_pair(store := Store(create=True), 1)
    with monkeypatch.context() as patch, pytest.raises(Death):
        interfering(patch, moment, die)
        commit_a_pair(store, 2)
    store.recover()
    step = 2 if moment > 4 else 1  # the journal and four files come first
    assert store.objects.names("progress") == [f"a{step}.json", f"b{step}.json"]
    assert len(store.objects.names("files")) == 4 and not store.objects.names("journal")


def test_gc_between_any_two_writes_of_a_running_sweep_takes_nothing_from_it(project, monkeypatch):
    space = counter_space(project, "config: {parent: 3, steps: 4}\nkeep: [2]")
    for moment in range(45):
        with monkeypatch.context() as patch:
            interfering(patch, moment, lambda: gc("--yes"))
            project.train(space, f"seed={moment}", f"parent={moment}")
        (trial,) = sweeper.results("counting").trial
        assert sweeper.load(trial, step=2, trainable="counter.py") == 10 * moment + 2
    assert len(counted_steps(project)) == 45 * 14
