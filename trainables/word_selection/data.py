"""WordSelection's sequences, in any vocabulary. K members, B sequences, N examples with the prompt."""

from typing import NamedTuple

import torch
from torch import Tensor

from trainables.streams import Stream

CHOICES = 4


class Sequences(NamedTuple):
    tokens: Tensor  # (K, B, T): four words, the arrow, the answer, the end; and so on, up to the last arrow
    labels: Tensor  # (K, B, N): the answers
    words: Tensor  # (K, B, N, 4)


def draw(stream: Stream, rows: Tensor, examples: int, words: Tensor, arrow: Tensor, end: Tensor) -> Sequences:
    """Draw a sequence for each row, from the token ids `words`, `arrow` and `end`. An example's words differ."""
    position_bits, word_bits = stream.bits(rows, 1 + (examples + 1) * CHOICES).tensor_split([1], -1)
    picks = list(word_bits.unflatten(-1, (-1, CHOICES)).unbind(-1))
    for i in range(CHOICES):
        picks[i] = picks[i] % (len(words) - i)
    for i in reversed(range(CHOICES)):  # a Lehmer code: each later pick steps over this one
        picks[i + 1 :] = [later + (later >= picks[i]) for later in picks[i + 1 :]]
    chosen = words[torch.stack(picks, -1)]
    answers = chosen.take_along_dim(position_bits[..., None] % CHOICES, -1)
    arrows, ends = (ids.expand(*chosen.shape[:3], -1) for ids in (arrow, end))
    tokens = torch.cat([chosen, arrows, answers, ends], -1).flatten(2)
    return Sequences(tokens[..., : -1 - len(end)], answers[..., 0], chosen)
