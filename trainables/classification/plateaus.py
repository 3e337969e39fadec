"""The two rules by which a classification task's plateau ends."""

from typing import cast

from sweeper import Plateau

LASTING = 3  # evaluations in a row


def above_chance(chance: float, ratio: float, sequences: int) -> Plateau:
    """Return the paper's rule: accuracy passes `ratio` times chance.

    The threshold is raised if a test set of only this many `sequences` could pass it by luck.
    """
    noise = (chance * (1 - chance) / sequences) ** 0.5
    threshold = max(ratio * chance, chance + 4 * noise)
    return Plateau(metric="accuracy", above=round(threshold, 3), lasting=LASTING)


def from_context(accuracy_rule: Plateau, chance: float) -> dict[str, Plateau]:
    """Return the rule of `context_plateau_steps`: the context adds what the paper's rule asks above chance.

    With few mappings, a model that ignores the context passes the paper's rule. It can't pass this one.
    """
    margin = cast(float, accuracy_rule.above) - chance
    return {"context_plateau": Plateau(metric="context_gain", above=round(margin, 3), lasting=LASTING)}
