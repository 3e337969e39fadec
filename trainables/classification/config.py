"""The training fields of the classification tasks."""

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from trainables import transformer


class Train(transformer.Train):
    eval_sequences: PositiveInt | None = Field(
        None,
        description="The first so many test sequences score the probes, and every evaluation but the last."
        " Null is all of them.",
    )

    @property
    def eval_size(self) -> int:
        """The number of sequences in an evaluation during training."""
        return self.eval_sequences or self.test_sequences

    @field_validator("eval_sequences")
    @classmethod
    def _none_if_all(cls, count: int | None, info: ValidationInfo) -> int | None:
        """Treat a count that covers the whole test set as None, so that such configs are one trial."""
        if count is not None and count >= info.data.get("test_sequences", 0):
            return None
        return count
