"""The `Result` that every analysis returns."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.charts.views import View
from interp.errors import hide_traceback
from interp.outputs import files_among, write_output
from interp.text.column import Column, Columns
from interp.text.delimited import to_csv
from interp.text.numbers import is_matrix
from interp.text.table_layout import definitions, format_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Record = dict[str, Any]


def plain(value: Any) -> Any:
    """Convert a value to types that JSON can hold. NaN and the infinities become None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


@dataclass(frozen=True, eq=False)
class Result:
    """A table of measurements, with the method that made it. Every analysis returns one."""

    method: Record
    """The options, sources and digests that are needed to repeat the measurement."""
    rows: list[Record]
    """One dictionary for each row. Every row has every column, and None means undefined."""
    views: tuple[View, ...] = ()
    """Descriptions of the charts that `plot` draws."""
    notes: list[str] = field(default_factory=list)
    """Sentences that are printed under the table, such as why a figure is undefined."""
    keys: tuple[str, ...] = ()
    """The columns that tell a study's cells apart."""
    figure: Callable[[], Figure] | None = None
    """A function that draws the result, for plots that `views` can't describe."""
    inputs: tuple[Path, ...] = ()
    """The user's files that the result was made from. Saving never overwrites one of them."""
    columns: Columns = field(default_factory=dict)
    """What the columns mean, by name, and how a printed table treats them."""

    @classmethod
    def of(
        cls, method: Mapping[str, Any], rows: Iterable[Mapping[str, Any]], **rest: Any
    ) -> Result:
        """Build a result from rows whose values may be arrays, and whose columns may differ.

        Values are converted to plain Python, and a row gets None in any column that it lacks. Any
        file that `method` names as data or pairs is added to `inputs`.
        """
        named = (value for key, value in method.items() if key.endswith(("data", "pairs")))
        rest["inputs"] = files_among([*rest.get("inputs", ()), *named])
        listed = list(rows)
        columns = dict.fromkeys(column for row in listed for column in row)
        return cls(
            plain(method), [{c: plain(row.get(c)) for c in columns} for row in listed], **rest
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows as a DataFrame, in which an undefined number is NaN."""
        import pandas as pd

        frame = pd.DataFrame(self.rows)
        blank = [column for column in frame if frame[column].isna().all()]
        # Converting many columns leaves the frame in fragments, which a copy joins again.
        return frame.astype(dict.fromkeys(blank, float)).copy()

    def where(self, **values: Any) -> list[Record]:
        """Return the rows in which each named column has the given value."""
        return [row for row in self.rows if all(row[k] == v for k, v in values.items())]

    @hide_traceback
    def plot(self, path: str | Path | None = None, *, ax: Any = None) -> Figure:
        """Draw the result, and return the Matplotlib figure, which shows itself in a notebook.

        Args:
            path: A PNG, SVG or PDF file in which to save the figure too.
            ax: Matplotlib axes to draw into: one, or as many as the figure has panels.
        """
        from interp.charts import style
        from interp.charts.draw import draw
        from interp.charts.export import save_figure

        with style.drawing_into(ax):
            figure = self.figure() if self.figure else draw(self.table, self.views, self.keys)
        if path:
            save_figure(figure, Path(path), self.inputs)
        return figure

    def to_json(self) -> str:
        """Return what `--json` prints: an object with `method` and `rows`."""
        method = self.method | ({"notes": self.notes} if self.notes else {})
        return json.dumps({"method": method, "rows": self.rows}, allow_nan=False)

    def to_csv(self, path: str | Path) -> None:
        """Save every row and column as a CSV file."""
        write_output(path, to_csv(self.rows), self.inputs)

    def __repr__(self) -> str:
        columns = dict(self.columns)
        if self.views and not any(column.main for column in columns.values()):
            drawn = self.views[0].value
            columns[drawn] = replace(columns.get(drawn, Column()), main=True)
        return format_table(self.rows, columns, rest=".table has all.", notes=self.notes)

    def _repr_html_(self) -> str:
        from interp.charts.export import picture_address

        defined = "<br>".join(map(escape, definitions(self.columns, self.columns)))
        notes = "".join(f"<p>{text}</p>" for text in (defined, *map(escape, self.notes)) if text)
        picture = ""
        if self.views or self.figure:
            picture = f'<img alt="" src="{picture_address(self.plot())}">'
        matrices = list({key for row in self.rows for key in row if is_matrix(row[key])})
        table = self.table.drop(columns=matrices).to_html(
            max_rows=16, na_rep="–", float_format="{:.3g}".format, index=False
        )
        return picture + table + notes
