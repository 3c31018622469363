"""The chapters and sections of a report, and how they are rendered as one HTML file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from interp.charts.export import address
from interp.charts.views import Span, View
from interp.config import flattened
from interp.errors import NotApplicable
from interp.reports.pictures import Drawing, picture
from interp.results import Record, Result
from interp.text.cells import written_columns
from interp.text.delimited import to_csv

_MOST_CSV_ROWS = 25_000


@dataclass
class Section:
    """A titled part of a chapter, which holds text, figures and tables in order."""

    title: str
    blocks: list[Record] = field(default_factory=list)

    def text(self, words: str) -> None:
        self.blocks.append({"kind": "text", "words": words})

    def figure(self, caption: str, drawing: Drawing, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add a figure, with links that save it as SVG and its `rows` as CSV."""
        stride = -(-len(rows) // _MOST_CSV_ROWS) or 1
        data = address(to_csv([_shortened(row) for row in rows[::stride]]).encode(), "text/csv")
        shown, width = picture(drawing)
        block = {"kind": "figure", "caption": caption, "picture": shown, "data": data}
        self.blocks.append(block | {"stride": stride, "width": width})

    def chart(
        self,
        caption: str,
        rows: Sequence[Mapping[str, Any]],
        views: Sequence[View],
        moments: Mapping[str, float] | None = None,
        keys: Sequence[str] = (),
        columns: int = 3,
        spans: Sequence[Span] = (),
    ) -> None:
        """Add a figure that draws `rows` as the `views` describe; see `charts.draw.draw`."""
        tidy = Result.of({}, rows)

        def drawing() -> Any:
            from interp.charts.draw import draw

            return draw(tidy.table, views, keys, moments, columns, spans)

        self.figure(caption, drawing, tidy.rows)

    def table(
        self, caption: str, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()
    ) -> None:
        """Add a table of these `columns`, by default all, with a link that saves it as CSV."""
        tidy = Result.of({}, rows).rows
        if not tidy:
            return
        filled = [c for c in columns or tidy[0] if any(row.get(c) is not None for row in tidy)]
        table = written_columns(tidy, filled)
        shown = [column.title for column in table]
        cells = [
            [cell.strip() for cell in row] for row in zip(*(c.cells for c in table), strict=True)
        ]
        data = address(to_csv(tidy).encode(), "text/csv")
        self.blocks.append(
            {"kind": "table", "caption": caption, "columns": shown, "cells": cells, "data": data}
        )

    def cells(self, cells: Sequence[Record]) -> None:
        """Add a study's cells. Each has a `name`, a `summary`, and a `section` that unfolds on a
        click.
        """
        self.blocks.append({"kind": "cells", "cells": cells})


@dataclass
class Chapter:
    """The part of a report about one run or study."""

    name: str
    about: str
    summary: list[str] = field(default_factory=list)
    """The sentences that the chapter opens with."""
    sections: list[Section] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    """For each analysis that was left out, a sentence that says why."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    task: str = ""
    """The description of the task that the models were trained on."""
    examples: list[Record] = field(default_factory=list)
    """A few of the task's inputs, with their answers."""

    def __post_init__(self) -> None:
        flat = flattened(self.settings)
        self.settings = {key: value for key, value in flat.items() if value not in (None, [], "")}

    def has(self, kind: str) -> bool:
        """Whether any section holds a block of this kind, such as `explorer`."""
        return any(block["kind"] == kind for section in self.sections for block in section.blocks)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Catch NotApplicable within the block, and record that `what` was left out and why."""
        try:
            yield
        except NotApplicable as error:
            self.omitted.append(f"{what}: {error}")

    def section(self, title: str) -> Section:
        """Append an empty section, and return it."""
        self.sections.append(Section(title))
        return self.sections[-1]


def _shortened(row: Mapping[str, Any]) -> Record:
    """Round a row's floats to six significant digits, to keep the page small."""
    return {k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in row.items()}


@cache
def circuitsvis_script() -> Markup:
    """Return circuitsvis' bundled script, escaped for an inline script element.

    Its own HTML would load the script from a CDN, and so fail offline.
    """
    bundle = metadata.distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")
    code = Path(str(bundle)).read_text(encoding="utf-8")
    code = re.sub(r"//# sourceMappingURL=.*", "", code)
    return Markup(re.sub(r"<(?=/?script|!--)", r"\\x3c", code, flags=re.I))


def render(template: str, **values: Any) -> str:
    """Fill in one of the Jinja templates in page/, escaping all values."""
    pages = Environment(
        loader=PackageLoader("interp.reports", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {}  # Lines keep their order, and so their colours.
    return pages.get_template(template).render(circuitsvis=circuitsvis_script, **values)
