"""What a probe is. survey.py takes probes over checkpoints and seeds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from interp.analysis.provenance import described_options, holds_own_code
from interp.analysis.rows import as_record
from interp.analysis.subject import Subject
from interp.authorship import is_ours
from interp.charts.views import View
from interp.config import Config
from interp.results import Record
from interp.runs.series import Series


class Probe(Config):
    """A measurement of one model. Its fields are its options."""

    name: ClassVar[str] = "probe"

    def measure(self, subject: Subject) -> Sequence[Any]:
        """Rows, as dataclasses or dictionaries, without `step`, which the loop adds.

        It may run in another process, or not at all if its rows are cached, so it keeps no state.
        """
        raise NotImplementedError

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        """All that `measure` takes from `subject.series`, `subject.asked` and `subject.at`.

        A probe that uses those needn't say, but its cached rows then last only while the whole
        series stays as it is.
        """
        return None

    def declares_what_it_reads(self) -> bool:
        """A subclass may read more than its parent declared."""
        return "depends_on" in vars(type(self))

    def is_built_in(self) -> bool:
        """The user's own code is cached, and sent to other processes, only on request."""
        return is_ours(type(self)) and not any(map(holds_own_code, vars(self).values()))

    def over_series(self, rows: list[Record]) -> list[Record]:
        """A chance to add columns that depend on all of one series' rows."""
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        """By default, every column of fractions against the step."""
        first = rows[0] if rows else {}
        return tuple(View(key, key) for key, value in first.items() if isinstance(value, float))

    def figure(self, rows: list[Record]) -> Callable[[], Any] | None:
        """A function that draws the result, where views can't describe it."""
        return None

    def rows(self, subject: Subject) -> list[Record]:
        """`measure`, as records. A probe that is built on another doesn't make it work twice."""
        key = (type(self), *vars(self).values())
        measured = subject.of_checkpoint.get(key, lambda: list(self.measure(subject)))
        return [as_record(row) for row in measured]

    def options(self) -> Record:
        """As a result's `method` records them."""
        return described_options(vars(self))
