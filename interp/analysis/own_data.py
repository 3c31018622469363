"""Base classes that give a probe the options for taking a user's own examples or pairs."""

from __future__ import annotations

from typing import Any

from interp.analysis.options import Answers, Data, FirstToken, PairData, PairsAsData, Prompts
from interp.config import Config
from interp.tables.reading import ReadingOptions


class OwnData(Config):
    """A base class that lets a probe measure the user's own examples.

    It adds the options `data`, `pairs`, `prompts`, `answers` and `first_token`. In `measure`, call
    `subject.held_out(self)` or `subject.splits(self)` to get the examples that they select.
    """

    data: Data = None
    pairs: PairsAsData = None
    prompts: Prompts = "auto"
    answers: Answers = "auto"
    first_token: FirstToken = True

    @property
    def reading(self) -> ReadingOptions:
        """The options that say how the user's prompts and answers are turned into tokens."""
        return ReadingOptions(self.prompts, self.answers, self.first_token)

    @property
    def needs_pairs(self) -> bool:
        """Whether pairs must be made from `data`, because the user gave examples and no pairs."""
        is_default = self.pairs is None or (isinstance(self.pairs, str) and self.pairs == "rule")
        return self.data is not None and is_default

    def data_options(self) -> dict[str, Any]:
        """Return the options that this class adds, as keyword arguments for another probe."""
        return {name: getattr(self, name) for name in OwnData.model_fields}


class OwnPairs(OwnData):
    """A base class that lets a probe measure the user's own clean and corrupted pairs.

    In `measure`, call `subject.pairs(self)` to get the pairs that the options select.
    """

    data: Data = None
    """Your own examples, as a CSV file with the columns tokens and answer. In Python, a DataFrame
    or a Batch works too. Unless you give --pairs, each example is paired with the most similar
    example that has a different answer."""
    pairs: PairData = "rule"
