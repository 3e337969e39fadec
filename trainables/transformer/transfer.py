"""Model recycling: starting from parts of a trained donor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from sweeper import FieldError, Need
from trainables.transformer.config import Config
from trainables.transformer.parameters import Layout

C = TypeVar("C", bound=Config)
WEIGHTS = "weights.safetensors"
MUST_MATCH = ("layers", "heads", "width", "activation", "qkv_bias")


def donor_need(trainable: str, config: C, embedding: Callable[[C], dict[str, Any]]) -> dict[str, Need]:
    """The donor, if anything is taken. `embedding` gives the fields that the embeddings are tied to."""
    taken, donor = config.transfer.taken(config.model.layers), config.transfer.donor
    if not taken:
        return {}

    def tied(c: C) -> dict[str, Any]:
        fields = {f"model.{name}": getattr(c.model, name) for name in MUST_MATCH}
        return fields | (embedding(c) if "embeddings" in taken else {})

    def check(values: dict[str, Any]) -> None:
        theirs = tied(type(config).model_validate(values))
        for name, ours in tied(config).items():
            if theirs[name] != ours:
                rule = f"does not fit: the donor's {name} is {theirs[name]}, and the recipient's is {ours}."
                raise FieldError("transfer.donor", rule)

    step = config.transfer.donor_step
    if isinstance(donor, str):
        return {"donor": Need(trainable, trial=donor, check=check, step=step)}
    # One of `seeds` that equals `seed` is null, so under another seed it would mean something else.
    own = {"transfer", "seeds"} if "seed" in donor else {"transfer"}
    values = config.nest(donor, onto=config.model_dump(exclude=own))
    return {"donor": Need(trainable, values, check=check, step=step)}


def generation_after(donor: Path | None) -> int:
    """A recipient draws its weights and batches a generation after its donor, so none of them repeat."""
    if donor is None:
        return 0
    with safe_open(donor / WEIGHTS, "pt") as file:
        return int(file.metadata()["generation"]) + 1


def component_views(layout: Layout, row: Tensor, components: list[str]) -> dict[str, Tensor]:
    """The views of one member's row that belong to these components."""
    prefixes = tuple(f"{component}." for component in components)
    return {name: view for name, view in layout.named_views(row).items() if name.startswith(prefixes)}


def copy_from_donor(views: dict[str, Tensor], donor: Path) -> None:
    with safe_open(donor / WEIGHTS, "pt") as file:
        for name, view in views.items():
            view.copy_(file.get_tensor(name))


def save_weights(layout: Layout, row: Tensor, generation: int, folder: Path) -> None:
    tensors = {name: view.clone() for name, view in layout.named_views(row.cpu()).items()}
    save_file(tensors, folder / WEIGHTS, {"generation": str(generation)})
