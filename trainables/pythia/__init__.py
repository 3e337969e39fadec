"""A pretrained causal language model's score on WordSelection (Figure 1B of Fu et al., 2024)."""

import re
from itertools import pairwise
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
    """Return the first tokens that are words. One that a longer token extends may be a fragment, so is left out."""
    texts = tokenizer.decode_batch([[id] for id in range(tokenizer.get_vocab_size())])
    ids = {text: id for id, text in enumerate(texts) if re.fullmatch(" [a-z]{4,}", text)}
    # In sorted order, a text that any other extends is followed by one that does.
    extended = {text for text, following in pairwise(sorted(ids)) if following.startswith(text)}
    whole = [id for text, id in ids.items() if text not in extended]
    if len(whole) < count:
        raise ValueError(f"task.words is {count}, and the tokenizer has only {len(whole)} whole words.")
    return whole[:count]


def train(config: Config, trial: sweeper.Trial) -> None:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    task = config.task
    tokenizer = config.model.load_tokenizer()
    words = torch.tensor(whole_words(tokenizer, task.words))
    arrow = torch.tensor(tokenizer.encode(" ->", add_special_tokens=False).ids)
    end = torch.tensor(tokenizer.encode("\n", add_special_tokens=False).ids)
    rows = torch.arange(task.sequences)[None]
    sequences = draw(Stream("test", [config.seed]), rows, task.examples, words, arrow, end)
    tokens, answers, choices = (tensor[0] for tensor in sequences)  # of the only member
    model: Any = AutoModelForCausalLM.from_pretrained(config.model.folder, dtype=PRECISIONS[config.precision])
    model.to(trial.device).eval()
    scores = []
    for chunk in rows[0].split(config.batch):
        with torch.inference_mode():  # all sequences have one length, so there is no padding
            output = model(tokens[chunk].to(trial.device), logits_to_keep=1, use_cache=False)
        logits = output.logits[:, -1].float().cpu()
        answer = answers[chunk, -1]
        offered = choices[chunk, -1]
        best_offered = logits.gather(1, offered).argmax(1, keepdim=True)
        chosen = offered.gather(1, best_offered)[:, 0]
        loss = F.cross_entropy(logits, answer, reduction="none")
        scores.append(torch.stack([logits.argmax(1) == answer, chosen == answer, loss]))
    accuracy, choice_accuracy, test_loss = torch.cat(scores, 1).double().mean(1).tolist()
    trial.info |= {"model": str(config.model.fingerprint()), "precision": config.precision}
    metrics = {"accuracy": accuracy, "choice_accuracy": choice_accuracy, "test_loss": test_loss}
    trial.report(metrics, _checkpoint_step(config) or 0)


def describe(config: Config) -> dict[str, float]:
    facts = {"chance": 1 / CHOICES}
    step = _checkpoint_step(config)
    if step is not None:
        facts["checkpoint_step"] = step
    return facts


def _checkpoint_step(config: Config) -> int | None:
    """Return the step that a revision such as `step1000` names, or None."""
    match = re.fullmatch(r"step(\d+)", config.model.revision)
    return int(match[1]) if match else None
