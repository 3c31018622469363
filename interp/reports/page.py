"""The chapters and sections of a report, and how they are rendered as one HTML file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from interp.charts.export import address
from interp.charts.views import Span, View
from interp.config import flattened
from interp.digests import tensor_digest
from interp.errors import NotApplicable
from interp.reports.pictures import Drawing, pictures
from interp.results import Record, Result
from interp.text.cells import written_columns
from interp.text.delimited import to_csv
from interp.text.docstrings import summary_of

_MOST_CSV_ROWS = 25_000
_CODE = re.compile(r"(?<!`)(`+)(?!`) ?(.+?) ?(?<!`)\1(?!`)", re.DOTALL)


@dataclass
class Section:
    """A titled part of a chapter, which holds text, figures and tables in order."""

    title: str
    blocks: list[Record] = field(default_factory=list)

    def text(self, words: str) -> None:
        self.blocks.append({"kind": "text", "words": words})

    def terms(self, definitions: Mapping[str, str]) -> None:
        """Add a list of terms, each with its definition."""
        if definitions:
            self.blocks.append({"kind": "terms", "terms": dict(definitions)})

    def figure(self, caption: str, drawing: Drawing, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add a figure, with links that save it as SVG and its `rows` as CSV.

        The figure is drawn later, by `draw_figures`.
        """
        stride = -(-len(rows) // _MOST_CSV_ROWS) or 1
        data = csv_address([_shortened(row) for row in rows[::stride]])
        block = {"kind": "figure", "caption": caption, "drawing": drawing, "data": data}
        self.blocks.append(block | {"stride": stride, "rows_digest": tensor_digest({}, data)})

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
        self,
        caption: str,
        rows: Sequence[Mapping[str, Any]],
        columns: Sequence[str] = (),
        meanings: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Add a table, with a link that saves it as CSV. Return the names of the columns shown.

        The table has these `columns`, by default all, except for any that is empty. Under it stand
        the `meanings` of the columns that it shows.
        """
        tidy = Result.of({}, rows).rows
        if not tidy:
            return []
        filled = [c for c in columns or tidy[0] if any(row.get(c) is not None for row in tidy)]
        table = written_columns(tidy, filled)
        cells = [
            [cell.strip() for cell in row] for row in zip(*(c.cells for c in table), strict=True)
        ]
        block: Record = {"kind": "table", "caption": caption, "cells": cells}
        block["data"] = csv_address(tidy)
        block["columns"] = [column.title for column in table]
        # The print style chooses a size of type at which this many letters fit across the page.
        block["letters"] = sum(_longest_word([c.title, *c.cells]) + 2 for c in table)
        self.blocks.append(block)
        self.terms({c.title: meanings[c.name] for c in table if meanings and c.name in meanings})
        return [column.name for column in table]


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
    origin: dict[str, str] = field(default_factory=dict)
    """The command and the digests that made the chapter, which its figures carry as metadata."""
    footnote: str = ""
    """A line under the summary that explains its notation."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    question: str = ""
    """What a study asks, in its author's words."""
    task: str = ""
    """The description of the task that the models were trained on."""
    examples: list[Record] = field(default_factory=list)
    """A few of the task's inputs, with their answers."""
    varied: dict[str, str] = field(default_factory=dict)
    """What each setting that a study varies means."""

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


def draw_figures(chapters: Sequence[Chapter]) -> None:
    """Draw all the chapters' figures together, so that the workers can share them."""
    sections = [section for chapter in chapters for section in chapter.sections]
    figures = []
    drawings = []
    for chapter in chapters:
        blocks = (block for section in chapter.sections for block in section.blocks)
        for block in (block for block in blocks if block["kind"] == "figure"):
            origin = chapter.origin | {"rows_digest": block["rows_digest"]}
            figures.append(block)
            drawings.append(partial(_with_origin, block.pop("drawing"), origin))
    drawn = pictures(drawings)
    for block, picture in zip(figures, drawn, strict=True):
        block["picture"] = picture
    for section in sections:
        section.blocks = [block for block in section.blocks if block.get("picture", True)]


def _with_origin(drawing: Drawing, origin: dict[str, str]) -> Any:
    """Draw a figure that records, in the metadata of its SVG, what made it."""
    figure: Any = drawing()
    figure.origin = origin
    return figure


def meanings_of(result: Result) -> dict[str, str]:
    """Return the definitions that a command prints for its columns, for `Section.table`."""
    columns = result.columns.items()
    return {name: summary_of(column.meaning) for name, column in columns if column.meaning}


def as_code(text: str) -> str:
    """Mark a user's text as code within a sentence, so that its own backticks survive."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def csv_address(rows: Sequence[Record]) -> str:
    """Encode rows as the data URL of a CSV file."""
    return address(to_csv(rows).encode(), "text/csv")


def _longest_word(texts: Sequence[str]) -> int:
    return max((len(word) for text in texts for word in text.split()), default=0)


def _with_code(text: str) -> Markup:
    """Escape text for HTML, and set as code whatever stands between equal runs of backticks."""
    return Markup(_CODE.sub(r"<code>\2</code>", str(escape(text))))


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
    pages.filters["prose"] = _with_code
    pages.policies["json.dumps_kwargs"] = {}  # Lines keep their order, and so their colours.
    return pages.get_template(template).render(circuitsvis=circuitsvis_script, **values)
