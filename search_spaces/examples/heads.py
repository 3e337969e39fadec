"""What the heads of induction.py's model do, at each of its kept steps (after Olsson et al., 2022)."""

import induction
import torch
from torch import Tensor

import sweeper
from trainables.transformer import GPT, Draws


class Config(sweeper.Config):
    sequences: int = 512


def attention(pattern: Tensor, back: Tensor | int, counted: Tensor) -> Tensor:
    """Each head's mean attention (H,) to the token so far `back`, from the positions (B, T) that count."""
    places = torch.arange(counted.shape[1])
    wanted = (places[:, None] - places == back) & counted[..., None]  # (B, query, key)
    return (pattern * wanted[:, None]).sum((0, 2, 3)) / counted.sum()


def scores(
    model: GPT, task: induction.Induction, tokens: Tensor, targets: induction.Targets
) -> dict[str, Tensor]:
    found, last = model.activations(tokens), f"blocks.{len(model.blocks) - 1}"
    places, period = torch.arange(tokens.shape[1]), targets.period[:, None]
    # In the second period a token has one earlier copy, and an induction head attends just after it.
    second = targets.repeated & (places < 2 * period)
    inducts = attention(found[f"{last}.pattern"], period[..., None] - 1, second)
    previous = attention(found["blocks.0.pattern"], 1, (places > 0) & (places <= period))  # where it looks

    def ablate(heads: Tensor) -> Tensor:
        """The best induction head writes its mean over sequences, which says nothing of any one."""
        heads[:, inducts.argmax()] = heads[:, inducts.argmax()].mean(0)
        return heads

    return {
        "induction_score": inducts.max(),
        "previous_token_score": previous.max(),
        "intact_loss": task.loss(model(tokens), targets),
        "ablated_loss": task.loss(model(tokens, replace={f"{last}.heads": ablate}), targets),
    }


@torch.no_grad()
def train(config: Config, trial: sweeper.Trial) -> None:
    task = induction.Induction(induction.Config.model_validate(trial.configs["model"]), Draws(0))
    tokens, targets = task.sample(Draws(1), config.sequences, None)
    for step in sorted(trial.history["model"]):
        trial.report(scores(trial.load("model", step), task, tokens, targets), step)
