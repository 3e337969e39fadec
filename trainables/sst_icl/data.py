"""Reviews as rows of token ids."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.sst_icl import treebank
from trainables.sst_icl.config import Task

# Ids 0 to 2 are the labels.
PADDING = 3
ARROW = 4
RARE = 5
FIRST_TOKEN = 6


class Reviews(NamedTuple):
    ids: Tensor  # (n, longest + 1): padded on the left, and ending in the arrow at which the label is read
    sentiments: Tensor  # (n,)


def load(task: Task, device: str) -> tuple[Reviews, Reviews]:
    """Return the short reviews of the training and test splits. One that is in both is only for training."""
    tokenizer = task.tokenizer.load_tokenizer()

    def short_reviews(split: str) -> dict[tuple[int, ...], int]:
        """Return the sentiment of each short review, by its tokens."""
        sentiments = {}
        for review in treebank.read(task.trees.path, split):
            tokens = tuple(tokenizer.encode(f" {review.text}", add_special_tokens=False).ids)
            if len(tokens) <= task.longest:
                sentiments[tokens] = review.sentiment
        return sentiments

    train = short_reviews("train")
    test = {tokens: sentiment for tokens, sentiment in short_reviews("test").items() if tokens not in train}
    if not train or not test:
        raise ValueError(f"task.longest is {task.longest}, and a split has no review that short.")
    commonest = Counter(token for tokens in train for token in tokens).most_common(task.vocabulary)
    id_of_token = {token: id for id, (token, _) in enumerate(commonest, FIRST_TOKEN)}

    def table(reviews: dict[tuple[int, ...], int]) -> Reviews:
        rows = []
        for tokens in reviews:
            padding = [PADDING] * (task.longest - len(tokens))
            ids = [id_of_token.get(token, RARE) for token in tokens]
            rows.append([*padding, *ids, ARROW])
        return Reviews(torch.tensor(rows, device=device), torch.tensor(list(reviews.values()), device=device))

    return table(train), table(test)
