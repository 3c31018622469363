"""What a probe is. survey.py takes probes over checkpoints and seeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar

from interp.analysis.provenance import NoDigest, described_options, holds_own_code
from interp.analysis.rows import as_record
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.config import Config
from interp.plugins import is_ours
from interp.results import Record
from interp.runs.series import Series, Steps


class Probe(Config):
    """A measurement of one model. Subclass it, declare options as fields, and write `measure`."""

    name: ClassVar[str] = "probe"
    version: ClassVar[int | str]
    """Set this in your own class, as `version = 1`, to let `--cache` keep its rows. interp does not
    look at your code, so change the version whenever the code or anything that it reads changes."""

    def measure(self, subject: Subject) -> Sequence[Any]:
        """Return the rows for one checkpoint, as dataclasses or dictionaries, without `step`.

        It may run in another process, or not at all if its rows are cached, so it keeps no state.
        """
        raise NotImplementedError

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        """Return the values that `measure` takes from `subject.series` and `subject.asked`.

        They become part of the cache key. A probe that uses either without defining this method
        is not cached.
        """
        return None

    def other_checkpoints(self, series: Series) -> Iterable[tuple[Series, Steps]]:
        """Return the checkpoints that `measure` loads besides its own, as (series, steps).

        Their weights become part of the cache key, and are sent to a cluster.
        """
        return ()

    def declares_what_it_reads(self) -> bool:
        """Whether this very class defines `depends_on`.

        An inherited declaration doesn't count, since a subclass may read more than its parent.
        """
        return "depends_on" in vars(type(self))

    def is_built_in(self) -> bool:
        """Whether the probe comes with interp, and has none of the user's code among its options.

        Any other probe is cached, or sent to workers, only on request.
        """
        return is_ours(type(self)) and not any(map(holds_own_code, vars(self).values()))

    def named_files(self) -> dict[str, Path]:
        """Return the files that the options name, by option. The cache and a cluster need them.

        A file within a list has a key such as `files[0]`. Only your own probe can name a folder.
        """
        paths = {
            key: path for name, value in vars(self).items() for key, path in _paths(name, value)
        }
        found = {key: path for key, path in paths.items() if os.path.exists(path)}
        if pipes := [path for path in found.values() if not (path.is_file() or path.is_dir())]:
            raise NoDigest(f"{pipes[0]} can be read only once")
        return {
            key: path for key, path in found.items() if path.is_file() or not is_ours(type(self))
        }

    def over_series(self, rows: list[Record]) -> list[Record]:
        """Return one series' rows, with any columns that depend on several of its checkpoints."""
        return rows

    def findings(self, rows: list[Record]) -> list[str]:
        """Return sentences about all the rows together, which are printed first under the table."""
        return []

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        """Return the charts that `plot` draws. By default each float column is drawn by step."""
        first = rows[0] if rows else {}
        return tuple(View(key, key) for key, value in first.items() if isinstance(value, float))

    def figure(self, rows: list[Record]) -> Callable[[], Any] | None:
        """Return a function that draws the result, where `views` can't describe the figure."""
        return None

    def rows(self, subject: Subject) -> list[Record]:
        """Return `measure`'s rows as dictionaries. Call this to build one probe on another.

        Probes of one class with the same options measure each checkpoint only once.
        """
        key = (type(self), *vars(self).values())
        if key not in subject.checkpoint_memo:
            subject.checkpoint_memo[key] = list(self.measure(subject))
        return [as_record(row) for row in subject.checkpoint_memo[key]]

    def options(self) -> Record:
        """Return the options as a result's `method` records them."""
        return described_options(vars(self))


def _paths(key: str, value: Any) -> Iterator[tuple[str, Path]]:
    """Yield each text or path within an option as a path, with a key that says where it stands."""
    if isinstance(value, str | os.PathLike) and value != "":
        yield key, Path(os.path.expanduser(value))
    elif isinstance(value, Mapping | list | tuple | Set):
        items = sorted(value, key=repr) if isinstance(value, Set) else value
        for index, inner in enumerate(value.values() if isinstance(value, Mapping) else items):
            yield from _paths(f"{key}[{index}]", inner)
