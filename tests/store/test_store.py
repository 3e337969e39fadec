import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from sweeper import File, InputError, Trial
from sweeper.store import codec
from sweeper.store.objects import DamagedError
from sweeper.store.records import CheckpointId, Spec
from sweeper.store.store import Store
from tests.support import curves

SPEC = Spec(
    id="abc", trainable="t", code="", config={}, needs={}, steps=9, route=[("k", 9)], plateau=None, facts={}
)


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "store"), create=True)


def trial_in(folder, loss):
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "é #1?.txt").write_text(str(loss))
    trial = Trial(folder)
    trial.report({"loss": loss}, 3)
    return trial


def test_of_racing_attempts_one_wins_whole_and_the_rest_leave_nothing(store, tmp_path):
    trials = [trial_in(tmp_path / str(number), number) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda trial: store.finish(SPEC, trial, 0), trials))
    result = store.result("abc")
    store.fetch_outputs(result, tmp_path / "back")
    assert (
        int((tmp_path / "back" / "sub" / "é #1?.txt").read_text()) == store.curves(result)["loss"].values[0]
    )
    assert len(list((tmp_path / "store" / "files").iterdir())) == 2


def test_a_checkpoint_brings_back_state_curves_and_outputs(store, tmp_path):
    store.checkpoints.save(CheckpointId("k", 3), trial_in(tmp_path / "before", 1.5), {"n": 1}, kept=False)
    store.checkpoints.save(CheckpointId("k", 12), trial_in(tmp_path / "beyond", 2.5), {"n": 2}, kept=True)
    after = Trial(tmp_path / "after")
    assert store.checkpoints.restore(store.checkpoints.for_trial(SPEC)[-1], after) == (3, {"n": 1})
    assert curves(after) == {"loss": [(3, 1.5)]}
    assert (after.outputs / "sub" / "é #1?.txt").read_text() == "1.5"


@pytest.mark.parametrize("pattern", ["files/*state*", "files/*curves*", "checkpoints/k/*"])
def test_a_cut_checkpoint_is_refused(store, tmp_path, pattern):
    store.checkpoints.save(CheckpointId("k", 3), trial_in(tmp_path / "before", 1), {}, kept=True)
    (path,) = (tmp_path / "store").glob(pattern)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DamagedError):
        store.checkpoints.restore(CheckpointId("k", 3), Trial(tmp_path / "after"))


def test_a_later_format_is_refused(store, tmp_path):
    (tmp_path / "store" / "format.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="has format 2"):
        Store(store.location)


def test_a_real_optimizer_goes_on_from_its_encoded_state():
    def start():
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2)
        return model, torch.optim.AdamW(model.parameters(), 0.1)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(3)).square().sum().backward()
        optimizer.step()

    first, second = start(), start()
    step(*first)
    states = codec.decode_state(codec.encode_state([part.state_dict() for part in first]))
    for part, state in zip(second, states, strict=True):
        part.load_state_dict(state)
    step(*first), step(*second)
    assert torch.equal(first[0].weight, second[0].weight)


def test_a_state_keeps_its_types():
    tied = torch.arange(6).view(2, 3).T.bfloat16()
    back = codec.decode_state(
        codec.encode_state({1: (tied, tied), "1": [np.arange(2), None, 2**70, "x", -np.inf]})
    )
    assert torch.equal(back[1][0], tied) and torch.equal(back[1][1], tied) and isinstance(back[1], tuple)
    assert isinstance(back["1"][0], np.ndarray)
    assert back["1"][1:] == [None, 2**70, "x", -np.inf]


def test_a_state_that_would_need_pickle_is_refused():
    with pytest.raises(TypeError, match="state/model is a Linear"):
        codec.encode_state({"model": torch.nn.Linear(1, 1)})


def test_a_shared_folder_arrives_with_its_checksum_and_without_its_hidden_files(store, project):
    project.write("data/sub/a.txt", "a"), project.write("data/.env", "secret")
    folder = File.model_validate("data")
    store.share(folder)
    copy = store.fetch_input(folder, project.folder / "node")
    assert File.model_validate(copy).sha256 == folder.sha256 and not (copy / ".env").exists()

    absent = File.model_validate({"url": "https://example.invalid/data", "sha256": "0" * 64})
    store.share(absent)
    assert store.fetch_input(absent, project.folder / "other") is None
