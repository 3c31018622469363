"""What every analysis returns: a tidy table, and the method that made it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.charts.views import View
from interp.errors import hide_traceback
from interp.outputs import files_among, write_output
from interp.text.delimited import to_csv
from interp.text.numbers import is_matrix
from interp.text.table_layout import filled, laid_out

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Record = dict[str, Any]


def plain(value: Any) -> Any:
    """`value` as JSON holds it. A number that isn't finite is undefined, and becomes None."""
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
    """What every analysis returns: `rows`, their `table` and `plot`, and the `method`."""

    method: Record
    """All that is needed to repeat the measurement."""
    rows: list[Record]
    views: tuple[View, ...] = ()
    notes: list[str] = field(default_factory=list)
    """What a reader should know, such as why a figure is undefined."""
    keys: tuple[str, ...] = ()
    """The columns that tell a study's cells apart."""
    figure: Callable[[], Figure] | None = None
    """Draws a result that views can't describe."""
    inputs: tuple[Path, ...] = ()
    """The user's files that it was made from, which `to_csv` will not replace."""

    @classmethod
    def of(
        cls, method: Mapping[str, Any], rows: Iterable[Mapping[str, Any]], **rest: Any
    ) -> Result:
        """Tidy up: plain values, and every column in every row.

        Files that the method names as its examples or pairs count among the inputs.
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
        """The rows in which each named column has the given value."""
        return [row for row in self.rows if all(row[k] == v for k, v in values.items())]

    @hide_traceback
    def plot(self, path: str | Path | None = None, *, ax: Any = None) -> Figure:
        """Draw it. The figure shows itself in a notebook.

        Args:
            path: Also save it there, as PNG, SVG or PDF.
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
        method = self.method | ({"notes": self.notes} if self.notes else {})
        return json.dumps({"method": method, "rows": self.rows}, allow_nan=False)

    def to_csv(self, path: str | Path) -> None:
        write_output(path, to_csv(self.rows), self.inputs)

    def __repr__(self) -> str:
        main = self.views[0].value if self.views else None
        shown = laid_out(self.rows, main, rest=".table has all.")
        return "\n".join([shown, *map(filled, self.notes)])

    def _repr_html_(self) -> str:
        from interp.charts.export import picture_address

        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        picture = ""
        if self.views or self.figure:
            picture = f'<img alt="" src="{picture_address(self.plot())}">'
        matrices = [key for row in self.rows[:1] for key in row if is_matrix(row[key])]
        table = self.table.drop(columns=matrices).to_html(
            max_rows=16, na_rep="–", float_format="{:.3g}".format, index=False
        )
        return picture + table + notes
