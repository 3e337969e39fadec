"""Reviews as rows of token ids."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.sst_icl import treebank
from trainables.sst_icl.config import Task

# Ids 0 to 2 are the labels.
PADDING, ARROW, RARE, FIRST_TOKEN = 3, 4, 5, 6


class Reviews(NamedTuple):
    ids: Tensor  # (n, longest + 1): padded on the left, and ending in the arrow at which the label is read
    sentiments: Tensor  # (n,)


def load(task: Task, device: str) -> tuple[Reviews, Reviews]:
    """The short reviews of the training and test splits. One that is in both is kept for training alone."""
    tokenizer = task.tokenizer.load_tokenizer()

    def short(split: str) -> dict[tuple[int, ...], int]:
        reviews = treebank.read(task.trees.path, split)
        tokens = (tuple(tokenizer.encode(f" {r.text}", add_special_tokens=False).ids) for r in reviews)
        return {ids: r.sentiment for ids, r in zip(tokens, reviews, strict=True) if len(ids) <= task.longest}

    train = short("train")
    test = {tokens: sentiment for tokens, sentiment in short("test").items() if tokens not in train}
    if not train or not test:
        raise ValueError(f"task.longest is {task.longest}, and a split has no review that short.")
    commonest = Counter(token for tokens in train for token in tokens).most_common(task.vocabulary)
    id_of_token = {token: id for id, (token, _) in enumerate(commonest, FIRST_TOKEN)}

    def table(reviews: dict[tuple[int, ...], int]) -> Reviews:
        rows = [
            [PADDING] * (task.longest - len(r)) + [id_of_token.get(t, RARE) for t in r] + [ARROW]
            for r in reviews
        ]
        return Reviews(torch.tensor(rows, device=device), torch.tensor(list(reviews.values()), device=device))

    return table(train), table(test)
