"""The `file.*` settings of an import, which supply what a checkpoint file doesn't state."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, field_validator

from interp.config import Config
from interp.errors import UsageError


class FileSettings(Config):
    """The `file.*` settings, which say how to read a checkpoint file."""

    steps: list[NonNegativeInt] | None = None
    """For a file that holds a list of checkpoints, the training step of each, in the list's order.
    """
    train_loss_every: int | None = Field(default=None, ge=1)
    """For a file that holds a list `train_losses`, the number of training steps between its values.
    The first value is taken to be from step 0."""
    test_loss_every: int | None = Field(default=None, ge=1)
    """For a file that holds a list `test_losses`, the number of training steps between its values.
    The first value is taken to be from step 0."""
    ignore: list[str] = []
    """Fields of the file's saved config to ignore, such as `cfg.softcap`. Give `cfg` to ignore that
    whole config."""

    @field_validator("steps", "ignore", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        if isinstance(given, str):
            return [part.strip() for part in given.strip("[]").split(",")]
        return [given] if isinstance(given, int) else given

    def with_loss_steps(self, content: Any, path: Path) -> Any:
        """Return the file's content, with its lists of losses keyed by the steps given here."""
        for split, every in (("train", self.train_loss_every), ("test", self.test_loss_every)):
            if every is None:
                continue
            key = f"{split}_losses"
            losses = content.get(key) if isinstance(content, Mapping) else None
            if not (isinstance(losses, list | tuple) or getattr(losses, "ndim", 0) == 1):
                raise UsageError(f"{path} has no list of {key}, so remove file.{split}_loss_every.")
            content = {**content, key: {at * every: x for at, x in enumerate(content[key])}}
        return content
