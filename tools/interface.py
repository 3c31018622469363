"""Write the functions, the commands' options and the reference pages from the code's own fields.

`make interface` runs this, and a test fails while any of these files is out of date. They are
written out, so that editors and type checkers can read them and `--help` needs no PyTorch.
"""

from __future__ import annotations

import importlib
import inspect
import json
import re
import subprocess
import sys
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import reference
from pydantic.fields import FieldInfo
from reference import argument_docs

import interp
from interp.analysis import options as shared
from interp.analysis.rows import declared_columns, row_classes, row_type_of
from interp.analysis.survey import survey
from interp.probes.registry import ANALYSES, Analysis
from interp.text.docstrings import declared_fields, summary_of

ROOT = Path(__file__).parent.parent
NOTICE = "`make interface` writes this from the code; don't edit it."
GENERATED_PART = "# `make interface` writes the rest of this file from probes/registry.py.\n"


class Parameter(NamedTuple):
    """One parameter of a generated function, with its annotation as source text."""

    name: str
    annotation: str
    default: Any
    doc: str


def options_of(analysis: Analysis) -> list[Parameter]:
    """Return an analysis's options. Exit with advice if one can't be written as a parameter."""
    declared = declared_fields(analysis.options)
    for name, field in analysis.options.model_fields.items():
        used = set(re.findall(r"\b[A-Z]\w*", re.sub(r"'.*?'", "", declared[name].annotation)))
        if field.is_required() or used - {"None", *vars(shared)}:
            sys.exit(
                f"{analysis.options.__name__}.{name} needs a default, and a type that is built in, "
                "a Literal, or one of interp/analysis/options.py."
            )
    return [
        Parameter(
            name,
            declared[name].annotation,
            field.default,
            declared[name].doc or field.description or "",
        )
        for name, field in analysis.options.model_fields.items()
    ]


def around_options(analysis: Analysis) -> tuple[list[Parameter], list[Parameter]]:
    """Return the parameters of the analysis's `call` before its options, and those after them."""
    docs = argument_docs(survey) | argument_docs(analysis.call)
    given = list(inspect.signature(analysis.call).parameters.values())
    listed = [Parameter(p.name, p.annotation, p.default, docs.get(p.name, "")) for p in given]
    place = [p.name for p in given].index("probes" if analysis.call is survey else "options")
    return listed[:place], listed[place + 1 :]


def function(name: str, analysis: Analysis) -> str:
    """Write the source of one analysis's public function."""
    sources, common = around_options(analysis)
    options = options_of(analysis)
    signature = [f"{p.name}: {p.annotation}" for p in sources] + ["*"]
    if sources[0].name == "sources":
        signature = ["*sources: Source | Sequence[Source]"]
    signature += [f"{p.name}: {p.annotation} = {p.default!r}" for p in (*options, *common)]
    docs = "\n".join(
        textwrap.fill(f"{p.name}: {p.doc}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for p in (*sources, *options, *common)
    )
    given = ", ".join(f"{p.name!r}: {p.name}" for p in options)
    arguments = [*(p.name for p in sources), "options", *(f"{p.name}={p.name}" for p in common)]
    first_result = "[0]" if analysis.call is survey else ""
    body = (
        f'"""{inspect.getdoc(analysis.options)}\n\nArgs:\n{docs}\n"""\n'
        f"given = {{{given}}}\n"
        f"options = {analysis.options.__name__}.parse(given, '')\n"
        f"return {analysis.call.__name__}({', '.join(arguments)}){first_result}\n"
    )
    head = f"@hide_traceback\n@records_call\ndef {name}({', '.join(signature)},) -> Result:\n"
    return head + textwrap.indent(body, " " * 4)


def functions() -> str:
    """Write probes/functions.py. It imports every shared type, and ruff drops the unused ones."""
    types = ", ".join(
        name for name in vars(shared) if name[0].isupper() and name not in ("Literal", "Sequence")
    )
    used = {one for analysis in ANALYSES.values() for one in (analysis.options, analysis.call)}
    imports = "\n".join(f"from {one.__module__} import {one.__name__}" for one in used)
    head = f'''"""The public function of each analysis.

{NOTICE}
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from interp.analysis.calls import records_call
from interp.analysis.options import {types}
from interp.analysis.survey import Progress
from interp.errors import hide_traceback
from interp.results import Result
from interp.runs.layout import Folder
from interp.runs.locate import Source
from interp.runs.series import Backend, Steps
{imports}
'''
    return "\n\n".join([head, *(function(*entry) for entry in ANALYSES.items())])


def flag(option: Parameter, field: FieldInfo) -> dict[str, Any]:
    """Describe one option for analyses.json, from which cli/analyses.py builds it."""
    kinds = set(typing.get_args(field.annotation)) or {field.annotation}
    if marks := [mark for mark in field.metadata if isinstance(mark, shared.Flag)]:
        kind = marks[0].kind
        metavar = marks[0].metavar
    elif typing.get_origin(field.annotation) is Literal:
        kind = "text"
        metavar = "|".join(typing.get_args(field.annotation))
    else:
        names = {bool: "switch", int: "integer", float: "number", str: "text"}
        kinds.discard(type(None))
        if len(kinds) > 1 or not kinds <= set(names):
            sys.exit(f"Declare {option.name}'s type in interp/analysis/options.py, with a Flag.")
        kind = names[kinds.pop()]
        metavar = None
    return {"kind": kind, "metavar": metavar, "default": option.default, "help": option.doc}


def commands() -> str:
    """Write cli/analyses.json."""
    described = {
        name: {
            "help": inspect.getdoc(analysis.options),
            "example": f"interp {name.replace('_', '-')} {analysis.example}",
            "question": analysis.question,
            "needs_run": analysis.needs_run,
            "surveys": "workers" in inspect.signature(analysis.call).parameters,
            "options": {
                option.name: flag(option, analysis.options.model_fields[option.name])
                for option in options_of(analysis)
            },
        }
        for name, analysis in ANALYSES.items()
    }
    return (
        json.dumps({"notice": NOTICE, "analyses": described}, indent=1, ensure_ascii=False) + "\n"
    )


def column_tables(analysis: Analysis) -> Iterator[str]:
    """Write a Markdown table of the columns of each kind of row that the analysis gives."""
    kinds = row_classes(analysis.rows or row_type_of(analysis.options))
    for kind in kinds:
        if len(kinds) > 1:
            yield f"{summary_of(kind.__doc__)}\n"
        rows = [[f"`{name}`", column.meaning] for name, column in declared_columns(kind).items()]
        yield reference.table("column meaning", rows)


def page_section(name: str, analysis: Analysis) -> str:
    """Write one analysis's section of docs/reference.md."""
    command = name.replace("_", "-")
    as_probe = f" Its probe class, for `interp.survey`, is `interp.{analysis.options.__name__}`."
    as_probe = as_probe if analysis.call is survey else ""
    lines = [f"## {command}", "", inspect.getdoc(analysis.options) or "", ""]
    lines += [
        f"    interp {command} {analysis.example}",
        "",
        f"In Python, call `interp.{name}`.{as_probe}",
        "",
        "| option | default | meaning |",
        "|---|---|---|",
    ]
    for option in options_of(analysis):
        kind = analysis.options.model_fields[option.name].annotation
        choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
        among = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        default = "" if option.default is None else f"`{option.default}`"
        lines.append(f"| `--{option.name.replace('_', '-')}` | {default} | {option.doc}{among} |")
    lines += ["", *column_tables(analysis)]
    return "\n".join(lines).rstrip() + "\n"


def page() -> str:
    """Write docs/reference.md."""
    opening = (
        f"# Analyses\n\n<!-- {NOTICE} -->\n\n"
        "Each analysis is both a command and a Python function, with the same options. For\n"
        "example, `interp path-patch --smallest-gap 1` is\n"
        "`interp.path_patch(source, smallest_gap=1)`. All of them also take [some common\n"
        "options](commands.md#what-every-analysis-takes), and [save their results in the same\n"
        "way](analysis.md#output).\n"
    )
    return "\n".join([opening, *(page_section(*entry) for entry in ANALYSES.items())])


def public_names() -> str:
    """Write interp/__init__.pyi, whose last part exports each analysis's function and probe."""
    stub = (ROOT / "interp/__init__.pyi").read_text(encoding="utf-8")
    probes = [one.options for one in ANALYSES.values() if one.call is survey]
    exported = [("interp.probes.functions", name) for name in ANALYSES]
    exported += [(probe.__module__, probe.__name__) for probe in probes]
    imports = "".join(
        f"from {module.removeprefix('interp')} import {name} as {name}\n"
        for module, name in exported
    )
    return stub.partition(GENERATED_PART)[0] + GENERATED_PART + imports


def tidied(code: str, path: str) -> str:
    """Format code with ruff, and drop the imports that it doesn't use."""
    for arguments in (["check", "--fix-only", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--stdin-filename", path]
        done = subprocess.run(
            command, input=code, capture_output=True, encoding="utf-8", cwd=ROOT, check=True
        )
        code = done.stdout
    return code


def code_files() -> dict[Path, str]:
    """Return the text that each generated file of the package should have."""
    return {
        ROOT / "probes/functions.py": tidied(functions(), "probes/functions.py"),
        ROOT / "cli/analyses.json": commands(),
        ROOT / "interp/__init__.pyi": tidied(public_names(), "interp/__init__.pyi"),
    }


def page_files() -> dict[Path, str]:
    """Return the text that each generated page should have. Some are made from `code_files`."""
    pages = {ROOT / f"docs/{name}.md": reference.page(name, NOTICE) for name in reference.PAGES}
    return pages | {ROOT / "docs/reference.md": page()}


def write(files: dict[Path, str]) -> None:
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write(code_files())
    # Reloading reads the public names that were just written.
    importlib.reload(interp)
    write(page_files())
