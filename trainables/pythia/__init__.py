"""A pretrained causal language model's score on WordSelection (Figure 1B of Fu et al., 2024)."""

import re
from bisect import bisect_right
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt

import sweeper
from trainables.hub import LanguageModel
from trainables.streams import Stream
from trainables.word_selection.data import CHOICES, draw

version = 1
headline = ("checkpoint_step", "accuracy", "choice_accuracy", "test_loss")
PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16}


class Task(sweeper.Config):
    """Lines such as ` hello information learning art -> learning`."""

    words: int = Field(2000, ge=CHOICES, description="Whole words, from the tokenizer's vocabulary.")
    examples: NonNegativeInt = Field(4, description="Examples before the prompt.")
    sequences: PositiveInt = Field(400, description="Sequences scored.")


class Config(sweeper.Config):
    seed: NonNegativeInt = Field(0, description="Keys the sequences.")
    model: LanguageModel
    task: Task = Task()
    batch: PositiveInt = Field(50, description="Sequences scored at once.")
    precision: Literal["float32", "bf16"] = Field("float32", description="Of the model's weights.")


def whole_words(tokenizer: Any, count: int) -> list[int]:
    """The first tokens that are words. One that a longer token extends may be a fragment, so is left out."""
    texts = tokenizer.decode_batch([[id] for id in range(tokenizer.get_vocab_size())])
    ids = {text: id for id, text in enumerate(texts) if re.fullmatch(" [a-z]{4,}", text)}
    ordered = [*sorted(ids), ""]
    whole = [
        id
        for text, id in ids.items()
        if not ordered[bisect_right(ordered, text, hi=len(ids))].startswith(text)
    ]
    if len(whole) < count:
        raise ValueError(f"task.words is {count}, and the tokenizer has only {len(whole)} whole words.")
    return whole[:count]


def train(config: Config, trial: sweeper.Trial) -> None:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    task, tokenizer = config.task, config.model.load_tokenizer()
    words = torch.tensor(whole_words(tokenizer, task.words))
    arrow, end = (
        torch.tensor(tokenizer.encode(text, add_special_tokens=False).ids) for text in (" ->", "\n")
    )
    rows = torch.arange(task.sequences)[None]
    tokens, answers, choices = (
        part[0] for part in draw(Stream("test", [config.seed]), rows, task.examples, words, arrow, end)
    )
    model: Any = AutoModelForCausalLM.from_pretrained(config.model.folder, dtype=PRECISIONS[config.precision])
    model.to(trial.device).eval()
    scores = []
    for piece in rows[0].split(config.batch):
        with torch.inference_mode():  # all sequences have one length, so there is no padding
            output = model(tokens[piece].to(trial.device), logits_to_keep=1, use_cache=False)
        logits, answer, offered = output.logits[:, -1].float().cpu(), answers[piece, -1], choices[piece, -1]
        chosen = offered.gather(1, logits.gather(1, offered).argmax(1, keepdim=True))[:, 0]
        loss = F.cross_entropy(logits, answer, reduction="none")
        scores.append(torch.stack([logits.argmax(1) == answer, chosen == answer, loss]))
    means = torch.cat(scores, 1).double().mean(1).tolist()
    trial.info |= {"model": str(config.model.fingerprint()), "precision": config.precision}
    trial.report(
        dict(zip(("accuracy", "choice_accuracy", "test_loss"), means, strict=True)), _step(config) or 0
    )


def describe(config: Config) -> dict[str, float]:
    step = _step(config)
    return {"chance": 1 / CHOICES} | ({} if step is None else {"checkpoint_step": step})


def _step(config: Config) -> int | None:
    found = re.fullmatch(r"step(\d+)", config.model.revision)
    return int(found[1]) if found else None
