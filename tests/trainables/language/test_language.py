import shutil
import zipfile
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from scipy import stats

import sweeper
from sweeper import InputError
from tests.support import SST, make_stack, record, values
from tests.trainables.language.tiny import WORDS, save_checkpoint, save_treebank
from trainables import hub, pythia, sst_icl, word_selection
from trainables.sst_icl import data, treebank
from trainables.streams import Stream
from trainables.transformer.module import from_weights

TINY = {
    "model": {"layers": 2, "heads": 2, "width": 16, "weight_std": 0.2},
    "train": {"steps": 50, "batch": 4, "lr": 1e-3, "test_sequences": 16, "precision": "float64"},
}
needs_sst = pytest.mark.skipif(not SST.exists(), reason="the treebank is not in ../shared/data/sst")


def test_the_logits_are_those_of_hugging_faces_gpt2_with_the_same_weights(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    stack = make_stack(word_selection, [{}, {"seed": 1}], tmp_path, TINY | {"task.words": 20})
    stack.advance(0, 20)  # so that no gain is 1, and no bias 0
    named = stack.layout.named_views(stack.model.flat[1])
    names = {
        "embeddings.tokens": "wte.weight", "embeddings.positions": "wpe.weight",
        "blocks": "h", "norm1": "ln_1",
        "norm2": "ln_2", "norm.": "ln_f.", "qkv": "attn.c_attn", "project": "attn.c_proj", "up.": "mlp.c_fc.",
        "down": "mlp.c_proj", "gain": "weight", "shift": "bias",
    }  # fmt: skip
    state = {}
    for name, weight in named.items():
        for ours, theirs in names.items():
            name = name.replace(ours, theirs)
        if not name.startswith("weights_head"):
            state[name] = weight
    gpt2 = (
        GPT2LMHeadModel(GPT2Config(vocab_size=21, n_positions=35, n_embd=16, n_layer=2, n_head=2))
        .double()
        .eval()
    )
    gpt2.transformer.load_state_dict(state)
    tokens = next(stack.test_set()).tokens
    expected = gpt2(tokens[1]).logits.double()
    torch.testing.assert_close(stack.model.head(stack.model.hidden(tokens, slice(None)))[1], expected)
    torch.testing.assert_close(from_weights(stack.config.model, named)(tokens[1]), expected)
    assert stack.layout.count == gpt2.num_parameters()


def test_word_selection_copies_one_position_of_four_distinct_words():
    ids = torch.arange(8)
    batch = word_selection.draw(Stream("any", [0]), torch.arange(3000)[None], 2, ids[:6], ids[6:7], ids[7:])
    lines = F.pad(batch.tokens[0], (0, 2)).view(3000, 3, 7)
    assert torch.equal(lines[..., :4], batch.words[0]) and (lines[..., 4] == 6).all()
    assert torch.equal(lines[:, :-1, 5], batch.labels[0, :, :-1]) and (lines[:, :-1, 6] == 7).all()
    places = (batch.words == batch.labels[..., None])[0]
    assert (places.sum(-1) == 1).all() and (places == places[:, :1]).all()
    assert places.double().mean((0, 1)).tolist() == pytest.approx([0.25] * 4, abs=0.03)
    quadruples = Counter(map(tuple, batch.words.view(-1, 4).tolist()))
    assert len(quadruples) == 6 * 5 * 4 * 3 and stats.chisquare(list(quadruples.values())).pvalue > 1e-3


@pytest.fixture(params=["word_selection", "sst_icl"])
def language(request, tmp_path, tokenizer_folder):
    if request.param == "word_selection":
        return word_selection, TINY | {"task.words": 20}, [{}, {"task.weights_loss": 0.1, "seed": 1}]
    task = {"trees": str(save_treebank(tmp_path / "trees")), "tokenizer": str(tokenizer_folder), "longest": 4}
    return sst_icl, TINY | {"task": task | {"vocabulary": 8}}, [{"task.mappings": 1}, {"task.fixed_steps": 2}]


def test_a_curve_is_the_same_alone_and_among_others_and_a_step_can_be_replayed(language, tmp_path):
    module, base, settings = language
    together, recorded = (make_stack(module, settings, tmp_path, base) for _ in range(2))
    together.advance(0, 50)
    for own, trial in zip(settings, together.trials, strict=True):
        alone = make_stack(module, [own], tmp_path, base)
        alone.advance(0, 50)
        assert values(alone.trials[0]) == pytest.approx(values(trial), rel=1e-9)
    replay = record(recorded)
    for _ in range(49):
        replay()
    assert torch.equal(recorded.model.flat, together.model.flat)


@needs_sst
def test_the_treebank_has_its_published_classes_from_a_folder_or_the_archive(tmp_path):
    reviews = treebank.read(SST, "train")
    assert Counter(review.sentiment for review in reviews) == {0: 3310, 1: 1624, 2: 3610}
    texts = " ".join(review.text for review in reviews)
    assert "8 1/2" in texts and "( " in texts and not any(odd in texts for odd in ("\xa0", "-LRB-", "\\"))
    with zipfile.ZipFile(tmp_path / "trees.zip", "w") as archive:
        archive.write(SST / "train.txt", "trees/train.txt")
    assert treebank.read(tmp_path / "trees.zip", "train") == reviews


def test_no_review_is_in_both_splits_and_labels_are_a_permutation_of_sentiments(tmp_path, tokenizer_folder):
    task = {"trees": str(save_treebank(tmp_path / "trees")), "tokenizer": str(tokenizer_folder), "longest": 4}
    stack = make_stack(
        sst_icl,
        [{"task": task | {"reviews": 30}, "train.batch": 100, "train.test_sequences": 200}],
        tmp_path,
        TINY,
    )
    train, test = (
        {tuple(ids): s for ids, s in zip(r.ids.tolist(), r.sentiments.tolist(), strict=True)}
        for r in (stack.train, stack.test)
    )
    assert (len(train), len(test)) == (100, 32) and not train.keys() & test.keys()
    batch = next(stack.test_set())
    assert (batch.tokens[..., stack.read] == data.ARROW).all()
    mappings = set()
    for tokens, labels in zip(
        F.pad(batch.tokens[0], (0, 1)).view(-1, 30, 6).tolist(), batch.labels[0].tolist(), strict=True
    ):
        assert [review[-1] for review in tokens[:-1]] == labels[:-1]
        mappings.add(
            frozenset((test[tuple(review[:-1])], label) for review, label in zip(tokens, labels, strict=True))
        )
    assert len({mapping for mapping in mappings if len(mapping) == 3}) == 6 and max(map(len, mappings)) == 3


def test_a_folder_that_is_not_the_treebank_is_refused(project):
    project.write("trees/train.txt", "(3 (2 cut")
    with pytest.raises(InputError, match=r"line 1 of train\.txt is not a whole tree"):
        sweeper.plan("sst_icl", set={"task.trees": str(project.folder / "trees")})


def test_revisions_of_a_local_model_are_scored_as_one_sequence_at_a_time_would_be(project):
    from transformers import AutoModelForCausalLM

    folders = [save_checkpoint(project.folder / "lm" / f"step{step}", step) for step in (0, 1000)]
    config = "{model.name: lm, task: {words: 20, sequences: 30}, batch: 7}"
    space = project.write(
        "s.yaml",
        f"trainable: trainables.pythia\nconfig: {config}\nsweep: {{model.revision: [step0, step1000]}}",
    )
    project.train(space)
    frame = sweeper.results("s")
    assert list(frame.checkpoint_step) == [0, 1000]
    tokenizer = hub.Tokenizer(name=str(folders[0])).load_tokenizer()
    words = torch.tensor(pythia.whole_words(tokenizer, 20))
    assert {tokenizer.decode([id]).strip() for id in words.tolist()} <= set(WORDS)
    batch = word_selection.draw(Stream("test", [0]), torch.arange(30)[None], 4, words, words[:0], words[:0])
    for folder, row in zip(folders, frame.itertuples(), strict=True):
        model, losses, right = AutoModelForCausalLM.from_pretrained(folder), [], []
        for offered, answers in zip(batch.words[0].tolist(), batch.labels[0].tolist(), strict=True):
            lines = [
                f"{tokenizer.decode(four)} ->{tokenizer.decode([one])}"
                for four, one in zip(offered, answers, strict=True)
            ]
            ids = torch.tensor([tokenizer.encode("\n".join(lines)).ids])
            logits = model(ids[:, :-1]).logits[0, -1]
            losses.append(F.cross_entropy(logits, ids[0, -1]).item())
            right.append(offered[-1][logits[offered[-1]].argmax()] == answers[-1])
        assert (row.test_loss, row.choice_accuracy) == pytest.approx(
            (sum(losses) / 30, sum(right) / 30), rel=1e-5
        )


def test_a_hub_revision_is_unknown_until_it_is_here_and_then_its_commit_is_in_the_id(project, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(project.folder / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    space = project.write("s.yaml", "trainable: trainables.pythia\nconfig: {model.name: some/model}")
    trial = lambda revision="main": sweeper.plan(space, set={"model.revision": revision})["points"][0][
        "trial"
    ]
    assert trial() is None
    assert sweeper.plan(space)["downloads"] == [{"name": "some/model", "revision": "main"}]
    with pytest.raises(InputError, match="some/model at main can't be downloaded"):
        sweeper.run(space)
    assert not (project.folder / "sweeps").exists()

    repository = project.folder / "cache" / "models--some--model"
    shutil.copytree(
        save_checkpoint(repository / "snapshots" / ("a" * 40), 0), repository / "snapshots" / ("b" * 40)
    )
    for name, commit in {"main": "a", "step1": "a", "step2": "b"}.items():
        project.write(repository / "refs" / name, commit * 40)
    assert trial() == trial("step1") == trial("a" * 40) != trial("step2") is not None
    (repository / "snapshots" / ("b" * 40) / "model.safetensors").unlink()
    assert trial("step2") is None


def test_a_missing_extra_says_how_to_get_it(project, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[language\]'"):
        sweeper.run("pythia")
