"""A tokenizer, language models and a treebank that are small enough to make on the spot."""

import itertools

from trainables.streams import Stream, normal

WORDS = ["".join(letters) for letters in itertools.product("ab", repeat=5)]


def save_tokenizer(folder):
    from tokenizers import ByteLevelBPETokenizer

    folder.mkdir(parents=True)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([f" {word} ->\n" for word in WORDS] * 2, 400, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_checkpoint(folder, seed):
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = GPTNeoXForCausalLM(GPTNeoXConfig(vocab_size=400, **sizes))
    for weight in model.parameters():  # by our own streams, which no release of another library changes
        weight.data.copy_(
            normal(Stream(str(weight.shape), [seed]).bits(0, weight.numel())).view(weight.shape) / 2
        )
    model.save_pretrained(save_tokenizer(folder))
    return folder


def save_treebank(folder):
    """Two-word reviews. The first 20 of the test split are in the training split too."""
    folder.mkdir()
    trees = [f"({i % 5} (2 {a}) (2 {b}))\n" for i, (a, b) in enumerate(itertools.permutations(WORDS[:12], 2))]
    (folder / "train.txt").write_text("".join(trees[:100]))
    (folder / "test.txt").write_text("".join(trees[80:]))
    return folder
