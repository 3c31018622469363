"""Write the functions, the commands' options and the reference pages from the code's own fields.

`make interface` runs this, and a test fails while any of these files is out of date. They are
written out, so that editors and type checkers can read them and `--help` needs no PyTorch.
"""

from __future__ import annotations

import dataclasses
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

from interp.analysis import options as shared
from interp.analysis.survey import survey
from interp.probes.registry import ANALYSES, Analysis
from interp.text.docstrings import declared_fields

ROOT = Path(__file__).parent.parent
NOTICE = "`make interface` writes this from the code; don't edit it."


class Parameter(NamedTuple):
    name: str
    annotation: str
    default: Any
    doc: str


def options_of(analysis: Analysis) -> list[Parameter]:
    declared = declared_fields(analysis.options)
    for name, field in analysis.options.model_fields.items():
        used = set(re.findall(r"\b[A-Z]\w*", re.sub(r"'.*?'", "", declared[name].annotation)))
        if field.is_required() or used - {"None", *vars(shared)}:
            sys.exit(
                f"{analysis.options.__name__}.{name} needs a default, and a type that is built in, "
                "a Literal, or one of probes/options.py."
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
    """The parameters of its call that stand before the options, and those after."""
    docs = argument_docs(survey) | argument_docs(analysis.call)
    given = list(inspect.signature(analysis.call).parameters.values())
    listed = [Parameter(p.name, p.annotation, p.default, docs.get(p.name, "")) for p in given]
    place = [parameter.name for parameter in given].index("options")
    return listed[:place], listed[place + 1 :]


def function(name: str, analysis: Analysis) -> str:
    (sources, common) = around_options(analysis)
    options = options_of(analysis)
    signature = [f"{p.name}: {p.annotation}" for p in sources] + ["*"]
    if sources[0].name == "sources":
        signature = ["*sources: Source | Sequence[Source]"]
    signature += [f"{p.name}: {p.annotation} = {p.default!r}" for p in (*options, *common)]
    arguments = "\n".join(
        textwrap.fill(f"{p.name}: {p.doc}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for p in (*sources, *options, *common)
    )
    body = f'"""{inspect.getdoc(analysis.options)}\n\nArgs:\n{arguments}\n"""\n'
    body += f"return call_analysis({name!r}, locals())\n"
    return f"def {name}({', '.join(signature)},) -> Result:\n{textwrap.indent(body, ' ' * 4)}"


def functions() -> str:
    types = ", ".join(
        name for name in vars(shared) if name[0].isupper() and name not in ("Literal", "Sequence")
    )
    head = f'''"""Each analysis as a function.

{NOTICE}
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from interp.analysis.options import {types}
from interp.probes.registry import call_analysis
from interp.analysis.survey import Progress
from interp.results import Result
from interp.runs.layout import Folder
from interp.runs.locate import Source
from interp.runs.series import Backend, Steps
'''
    return "\n\n".join([head, *(function(*entry) for entry in ANALYSES.items())])


def flag(option: Parameter, field: FieldInfo) -> dict[str, Any]:
    """One option, as cli/analyses.py builds it."""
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
            sys.exit(f"Declare the type of {option.name} in probes/options.py, with a Flag.")
        kind = names[kinds.pop()]
        metavar = None
    return {"kind": kind, "metavar": metavar, "default": option.default, "help": option.doc}


def commands() -> str:
    described = {
        name: {
            "help": inspect.getdoc(analysis.options),
            "example": f"interp {name.replace('_', '-')} {analysis.example}",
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


def columns(hint: Any) -> Iterator[tuple[str, str]]:
    """The fields of every dataclass within a type, with their documentation."""
    if not dataclasses.is_dataclass(hint):
        for inner in typing.get_args(hint):
            yield from columns(inner)
        return
    declared = declared_fields(typing.cast(type, hint))
    for name, inner in typing.get_type_hints(hint).items():
        yield from list(columns(inner)) or [(name.removesuffix("_"), declared[name].doc)]


def page_section(name: str, analysis: Analysis) -> str:
    command = name.replace("_", "-")
    lines = [f"## {command}", "", inspect.getdoc(analysis.options) or "", ""]
    lines += [
        f"    interp {command} {analysis.example}",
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
    returned = (
        typing.get_type_hints(analysis.options.measure)["return"]
        if hasattr(analysis.options, "measure")
        else None
    )
    described: dict[str, str] = {}
    for column, doc in columns(analysis.rows or returned):
        described[column] = described.get(column) or doc
    if described:
        lines += ["", f"Columns: {', '.join(f'`{column}`' for column in described)}.", ""]
        lines += [
            f"- `{column}`: {doc[0].lower()}{doc[1:]}" for column, doc in described.items() if doc
        ]
    return "\n".join(lines).rstrip() + "\n"


def page() -> str:
    opening = (
        f"# Analyses\n\n<!-- {NOTICE} -->\n\n"
        "Each analysis is a command and a function: `interp path-patch --smallest-gap 1` is\n"
        "`interp.path_patch(source, smallest_gap=1)`. All also take [these\n"
        "options](commands.md#what-every-analysis-takes), and [share their output](analysis.md).\n"
    )
    return "\n".join([opening, *(page_section(*entry) for entry in ANALYSES.items())])


def public_names() -> str:
    names = "".join(f"    {name} as {name},\n" for name in sorted(ANALYSES))
    stub = (ROOT / "interp/__init__.pyi").read_text(encoding="utf-8")
    return re.sub(r"(?<=probes\.functions import \(\n)[^)]*", names, stub)


def tidied(code: str, path: str) -> str:
    """With ruff's layout, and without the imports that it doesn't use."""
    for arguments in (["check", "--fix-only", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--stdin-filename", path]
        done = subprocess.run(
            command, input=code, capture_output=True, encoding="utf-8", cwd=ROOT, check=True
        )
        code = done.stdout
    return code


def files() -> dict[Path, str]:
    return {
        ROOT / "probes/functions.py": tidied(functions(), "probes/functions.py"),
        ROOT / "cli/analyses.json": commands(),
        ROOT / "docs/reference.md": page(),
        ROOT / "interp/__init__.pyi": public_names(),
    } | {ROOT / f"docs/{name}.md": reference.page(name, NOTICE) for name in reference.PAGES}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
