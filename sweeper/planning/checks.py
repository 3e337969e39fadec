"""What a search space asks of its trials that they can't give, or that would have no effect."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sweeper.contract.steps import MAX_KEPT
from sweeper.planning.identity import digest
from sweeper.planning.trainable import Trainable
from sweeper.planning.trials import PlannedTrial
from sweeper.space.load import SearchSpace
from sweeper.store.store import Store


def check_trial(space: SearchSpace, trial: PlannedTrial) -> None:
    keep, stop = space.sections.keep, space.sections.stop
    if keep and keep.log and trial.steps is None:
        raise space.error_at(
            "keep.log", "needs the run's length, and a function's is not known. Use every or at."
        )
    if keep and keep.every and (trial.steps or 0) // keep.every > MAX_KEPT:
        raise space.error_at(
            "keep.every", f"keeps over {MAX_KEPT:,} steps of a trial, the most there may be."
        )
    if stop and stop.flops and not (trial.steps and "flops" in trial.spec.facts):
        raise space.error_at("stop.flops", "needs a stacked trainable whose `describe` gives its flops.")
    if stop and stop.after_plateau is not None and not trial.spec.plateau:
        raise space.error_at("stop.after_plateau", "needs a `plateau:` section.")


def check_needs(space: SearchSpace, trials: Sequence[PlannedTrial]) -> None:
    for need in space.sources.keys() - {name for trial in trials for name in trial.needs}:
        rule = f"is not a need that {trials[0].trainable.name} asks for at any point."
        raise space.error_at(
            f"needs.{need}", f"{rule} A donor is `donor`, and needs a transfer.depth.", quiet=True
        )


def notes(
    space: SearchSpace, trials: Sequence[PlannedTrial], unhashed_files: Mapping[str, str]
) -> Iterator[str]:
    """Sentences on settings that are allowed, but are unlikely to do what was meant."""
    keep = space.sections.keep
    if keep and keep.at and all(trial.steps and trial.steps < keep.at[-1] for trial in trials):
        yield f"keep.at has step {keep.at[-1]:,}, and no trial is that long."
    for name, path in unhashed_files.items():
        yield f"{name} names {path}, whose content is not in the id. If it is read, list it under `inputs:`."


def origins(space: SearchSpace, trainables: Sequence[Trainable], store: Store) -> dict[str, Path]:
    """The files that declare a version. A `train.py` at version 1 is refused if the store has another's trials."""
    files = {
        digest([trainable.name, trainable.code]): trainable.versioned_file
        for trainable in trainables
        if trainable.versioned_file
    }
    for key, file in files.items():
        other = store.origin(key)
        if other and other.is_file() and other.read_bytes() != file.read_bytes():
            raise space.written.get("trainable", space.written["name"]).error(
                f"{file} has the name and the version of {other}, whose trials are in this store."
                ' Give it a version of its own, such as "my-study 1".'
            )
    return files
