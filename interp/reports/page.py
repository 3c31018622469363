"""A report's parts, and the one HTML file that holds them."""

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
from interp.charts.views import View
from interp.config import flattened
from interp.errors import NotApplicable
from interp.reports.pictures import Drawing, picture
from interp.results import Record, Result
from interp.text.delimited import to_csv
from interp.text.table_layout import columns_of

_MOST_CSV_ROWS = 25_000


@dataclass
class Section:
    title: str
    blocks: list[Record] = field(default_factory=list)

    def text(self, words: str) -> None:
        self.blocks.append({"kind": "text", "words": words})

    def figure(self, caption: str, drawing: Drawing, rows: Sequence[Mapping[str, Any]]) -> None:
        """With links that save it as SVG, and its data as CSV."""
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
    ) -> None:
        tidy = Result.of({}, rows)

        def drawing() -> Any:
            from interp.charts.draw import draw

            return draw(tidy.table, views, keys, moments, columns)

        self.figure(caption, drawing, tidy.rows)

    def table(
        self, caption: str, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()
    ) -> None:
        tidy = Result.of({}, rows).rows
        if not tidy:
            return
        filled = [c for c in columns or tidy[0] if any(row.get(c) is not None for row in tidy)]
        table = columns_of(tidy, filled)
        shown = [column.title for column in table]
        cells = [
            [cell.strip() for cell in row] for row in zip(*(c.cells for c in table), strict=True)
        ]
        data = address(to_csv(tidy).encode(), "text/csv")
        self.blocks.append(
            {"kind": "table", "caption": caption, "columns": shown, "cells": cells, "data": data}
        )

    def cells(self, cells: Sequence[Record]) -> None:
        """Each has a `name`, a `summary`, and a `section` that opens under them."""
        self.blocks.append({"kind": "cells", "cells": cells})


@dataclass
class Chapter:
    """All about one run or study."""

    name: str
    about: str
    summary: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    """Why an analysis isn't here."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    task: str = ""
    examples: list[Record] = field(default_factory=list)
    """With `task`, what its models were asked."""

    def __post_init__(self) -> None:
        flat = flattened(self.settings)
        self.settings = {key: value for key, value in flat.items() if value not in (None, [], "")}

    def has(self, kind: str) -> bool:
        return any(block["kind"] == kind for section in self.sections for block in section.blocks)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Leave out what doesn't apply, and say why."""
        try:
            yield
        except NotApplicable as error:
            self.omitted.append(f"{what}: {error}")

    def section(self, title: str) -> Section:
        self.sections.append(Section(title))
        return self.sections[-1]


def _shortened(row: Mapping[str, Any]) -> Record:
    return {k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in row.items()}


@cache
def circuitsvis_script() -> Markup:
    """Its bundled script, made safe to stand inside a script element. Its own pages use a CDN."""
    bundle = metadata.distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")
    code = Path(str(bundle)).read_text(encoding="utf-8")
    code = re.sub(r"//# sourceMappingURL=.*", "", code)
    return Markup(re.sub(r"<(?=/?script|!--)", r"\\x3c", code, flags=re.I))


def render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader("interp.reports", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {}  # Lines keep their order, and so their colours.
    return pages.get_template(template).render(circuitsvis=circuitsvis_script, **values)
