"""Reads docstrings from the source, including those of fields, which Python itself discards."""

from __future__ import annotations

import ast
import inspect
import itertools
import textwrap
from contextlib import suppress
from typing import NamedTuple


class DeclaredField(NamedTuple):
    """A field of a class, as its source declares it."""

    annotation: str
    doc: str
    """The string that follows the field, with each paragraph on one line. It may be empty."""


def summary_of(doc: str | None) -> str:
    """Return the first paragraph of a docstring, on one line."""
    return " ".join((doc or "").strip().partition("\n\n")[0].split())


def declared_fields(kind: type) -> dict[str, DeclaredField]:
    """Return the annotated fields of a class and of its bases.

    A class whose source can't be read, such as one from a notebook, contributes none. A field that
    is declared again with no docstring keeps the docstring that it has in the base.
    """
    fields: dict[str, DeclaredField] = {}
    for base in reversed(kind.__mro__):
        with suppress(OSError, TypeError, SyntaxError):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for field, after in itertools.pairwise([*getattr(definition, "body", ()), None]):
                if isinstance(field, ast.AnnAssign):
                    name = ast.unparse(field.target)
                    doc = _docstring(after) or (fields[name].doc if name in fields else "")
                    fields[name] = DeclaredField(ast.unparse(field.annotation), doc)
    return fields


def _docstring(statement: ast.AST | None) -> str:
    match statement:
        case ast.Expr(ast.Constant(str(text))):
            return "\n\n".join(" ".join(part.split()) for part in text.strip().split("\n\n"))
    return ""
