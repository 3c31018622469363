"""The `Result` that every analysis returns."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.charts.views import View
from interp.digests import tensor_digest
from interp.errors import hide_traceback, one_of
from interp.outputs import files_among, write_output
from interp.text.cells import intervals_among
from interp.text.column import Column, Columns, label_columns
from interp.text.delimited import to_csv
from interp.text.latex import as_latex
from interp.text.numbers import is_matrix
from interp.text.table_layout import Layout, definitions, lay_out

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
    shown: tuple[str, ...] = ()
    """The columns that a printed table shows, if not all. `table` always has every column."""
    made_by: str = ""
    """The command or the Python call that made the result, with no absolute path in it."""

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
        rest["columns"] = label_columns(rest.get("keys", ())) | dict(rest.get("columns", {}))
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

    @property
    def origin(self) -> dict[str, str]:
        """What made the result, as a saved figure or a LaTeX table records it.

        That is the command or call, the version of interp, the digests of the weights and data that
        were measured, and a digest of the rows.
        """
        from importlib.metadata import version

        digests = {k: str(v) for k, v in self.method.items() if k.endswith("_digest") and v}
        about = {"made_by": self.made_by or "interp.Result", "version": version("interp")}
        return about | digests | {"rows_digest": tensor_digest({}, plain(self.rows))}

    @hide_traceback
    def plot(self, path: str | Path | None = None, *, ax: Any = None) -> Figure:
        """Draw the result, and return the Matplotlib figure, which shows itself in a notebook.

        A file that is saved from the figure has the result's `origin` in its metadata.

        Args:
            path: A PNG, SVG or PDF file in which to save the figure too.
            ax: Matplotlib axes to draw into: one, or as many as the figure has panels.
        """
        from interp.charts import style
        from interp.charts.draw import draw
        from interp.charts.export import save_figure

        with style.drawing_into(ax):
            figure = self.figure() if self.figure else draw(self.table, self.views, self.keys)
        origin = self.origin
        if isinstance(figure, style.Chart):
            figure.origin = origin
        if path:
            save_figure(figure, Path(path), self.inputs, origin)
        return figure

    def to_json(self) -> str:
        """Return what `--json` prints: an object with `method` and `rows`."""
        method = self.method | ({"notes": self.notes} if self.notes else {})
        return json.dumps({"method": method, "rows": self.rows}, allow_nan=False)

    def to_csv(self, path: str | Path) -> None:
        """Save every row and column as a CSV file, apart from any data that only a plot needs."""
        unsaved = {name for name, column in self.columns.items() if column.only_drawn}
        rows = [{k: v for k, v in row.items() if k not in unsaved} for row in self.rows]
        write_output(path, to_csv(rows), self.inputs)

    @hide_traceback
    def to_latex(
        self, path: str | Path | None = None, *, columns: Sequence[str] = (), all_rows: bool = False
    ) -> str:
        """Return the table as it is printed, as LaTeX that needs `booktabs` and `graphicx`.

        Args:
            path: A file in which to save the LaTeX too.
            columns: The columns to keep, by their names in `table`. Each keeps its interval.
            all_rows: Whether to keep every row of a long table, as `--all` does.
        """
        result = replace(self, shown=self._with_intervals(columns)) if columns else self
        comments = [f"{key}: {value}" for key, value in self.origin.items()]
        latex = as_latex(result.layout(None if all_rows else ""), comments)
        if path:
            write_output(path, latex, self.inputs)
        return latex

    def _with_intervals(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the columns `names`, each followed by the two ends of any interval that it has."""
        every = list(self.rows[0]) if self.rows else []
        return tuple(
            column
            for name in ([names] if isinstance(names, str) else names)
            for column in (one_of("column", name, every), *intervals_among(every).get(name, ()))
        )

    def layout(self, rest: str | None = None) -> Layout:
        """Return what a printed table shows. With `rest`, a long table is cut, and says that."""
        columns = dict(self.columns)
        if self.views and not any(column.main for column in columns.values()):
            drawn = self.views[0].value
            columns[drawn] = replace(columns.get(drawn, Column()), main=True)
        return lay_out(self.rows, columns, shown=self.shown, rest=rest, notes=self.notes)

    def __repr__(self) -> str:
        from interp.text.table_drawing import as_text

        return as_text(self.layout(".table has them all."))

    def _repr_html_(self) -> str:
        from interp.charts.export import picture_address

        matrices = list({key for row in self.rows for key in row if is_matrix(row[key])})
        frame = self.table.drop(columns=matrices)
        defined = "<br>".join(map(escape, definitions(self.columns, frame.columns)))
        notes = "".join(f"<p>{text}</p>" for text in (defined, *map(escape, self.notes)) if text)
        picture = ""
        if self.views or self.figure:
            picture = f'<img alt="" src="{picture_address(self.plot())}">'
        table = frame.to_html(max_rows=16, na_rep="–", float_format="{:.3g}".format, index=False)
        return picture + table + notes
