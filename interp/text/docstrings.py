"""Reading the documentation that stands in the source."""

from __future__ import annotations

import ast
import inspect
import itertools
from contextlib import suppress
from typing import NamedTuple


class Declared(NamedTuple):
    annotation: str
    doc: str
    """The string that follows the field, which Python itself doesn't keep; empty if none does."""


def summary_of(doc: str | None) -> str:
    """Its first paragraph, on one line."""
    return " ".join((doc or "").strip().partition("\n\n")[0].split())


def declared_fields(kind: type) -> dict[str, Declared]:
    """The annotated fields of a class and of its bases, as far as their source can be read."""
    fields: dict[str, Declared] = {}
    for base in reversed(kind.__mro__):
        with suppress(OSError, TypeError, SyntaxError):
            (definition,) = ast.parse(inspect.getsource(base)).body
            for field, after in itertools.pairwise([*getattr(definition, "body", ()), None]):
                if isinstance(field, ast.AnnAssign):
                    name = ast.unparse(field.target)
                    doc = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
                    doc = " ".join(doc.split()) or (fields[name].doc if name in fields else "")
                    fields[name] = Declared(ast.unparse(field.annotation), doc)
    return fields
