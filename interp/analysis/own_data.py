"""The options by which an analysis takes the user's examples or pairs, and reads their text."""

from __future__ import annotations

from typing import Any

from interp.analysis.options import Answers, Data, FirstToken, PairData, PairsAsData, Prompts
from interp.config import Config
from interp.tables.reading import Reading


class OwnData(Config):
    """A base for a probe of examples, which hands itself to `subject.splits` or `held_out`."""

    data: Data = None
    pairs: PairsAsData = None
    prompts: Prompts = "auto"
    answers: Answers = "auto"
    first_token: FirstToken = True

    @property
    def reading(self) -> Reading:
        return Reading(self.prompts, self.answers, self.first_token)

    @property
    def needs_pairs(self) -> bool:
        """Whether it has the user's examples, and leaves its pairs at their default."""
        is_default = self.pairs is None or (isinstance(self.pairs, str) and self.pairs == "rule")
        return self.data is not None and is_default

    def data_options(self) -> dict[str, Any]:
        """These five, to pass on to another probe."""
        return {name: getattr(self, name) for name in OwnData.model_fields}


class OwnPairs(OwnData):
    """A base for a probe of pairs, which hands itself to `subject.pairs`."""

    data: Data = None
    """Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch. In
    place of pairs, each is paired with the nearest one that has another answer."""
    pairs: PairData = "rule"
