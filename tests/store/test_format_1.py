"""Every release must open this store whole. Its files are never to be changed, or made again."""

import shutil
from pathlib import Path

import pytest

import sweeper
from sweeper.store import garbage
from sweeper.store.store import Store


@pytest.fixture
def old(project):
    shutil.copytree(Path(__file__).with_name("format_1"), project.folder, dirs_exist_ok=True)
    return project


def test_its_results_weights_and_earlier_points_are_read(old):
    frame = sweeper.results("old")
    assert list(frame.status) == ["done", "stopped", "diverged", "failed"]
    assert list(frame.loss[:2]) == [40, 45] and "as asked" in frame.error[3]
    assert list(sweeper.results("old", curves=True).query("how == 'slow'").value) == list(range(31, 41))
    assert sweeper.load(frame.trial[0], step=5, trainable="counter.py") == 35
    assert list(sweeper.results("old", earlier=True).loss) == [35]
    assert not garbage.survey(Store(), (), False).garbage


def test_its_ids_still_match_and_its_checkpoints_and_search_go_on(old):
    assert [trial["stored"] for trial in sweeper.plan("old.yaml")["trials"]] == [True] * 4 + [False]
    assert old.train("old.yaml", "how=slow", "steps=12").steps == 2
    before = list(sweeper.results("searched").rate)
    old.train("searched.yaml", "search.trials=3")
    assert len(list(old.folder.glob("sweeps/searches/*"))) == 1
    assert list(sweeper.results("searched").rate[:2]) == before
