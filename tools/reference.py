"""Writes the reference pages for the commands and the settings."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import typer

from interp.analysis.questions import Question
from interp.probes.registry import ANALYSES
from interp.tasks.registry import DEFAULT_TASK, TASKS, load_task_class
from interp.text.docstrings import summary_of
from interp.training.describe import describe_settings


def argument_docs(function: Callable[..., Any]) -> dict[str, str]:
    """Return each argument's description from the `Args:` section of a function's docstring."""
    section = textwrap.dedent((inspect.getdoc(function) or "").partition("Args:\n")[2])
    entries = re.findall(r"^(\w+): (.*(?:\n .*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def table(header: str, rows: list[list[Any]]) -> str:
    """Write a Markdown table. `header` holds the columns' titles, separated by spaces."""
    cells = [[" ".join(str(cell).split()).replace("|", "&#124;") for cell in row] for row in rows]
    lines = [header.split(), ["---"] * len(header.split()), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def commands() -> Iterator[str]:
    """Yield the parts of docs/commands.md."""
    # The commands are built from analyses.json, which may have been rewritten in this process.
    from interp.cli.main import app

    known: Any = typer.main.get_command(app)
    yield "`interp COMMAND --help` says the same. `interp --install-completion` lets your shell"
    yield "complete commands, options and the names of runs.\n"
    rows = []
    for question in Question:
        names = known.answering(question)
        for name in names:
            page = "reference.md" if name.replace("-", "_") in ANALYSES else ""
            first = question if name == names[0] else ""
            rows.append(
                [first, f"[`{name}`]({page}#{name})", summary_of(known.commands[name].help)]
            )
    yield table("question command does", rows)
    yield "## What every analysis takes\n"
    shared = [
        p
        for p in known.commands["ablate"].params
        if p.name not in ANALYSES["ablate"].options.model_fields
    ]
    yield _options(shared)
    for name, command in known.commands.items():
        if name.replace("-", "_") not in ANALYSES:
            example = command.epilog.removeprefix("Example: ")
            yield f"## {name}\n\n{summary_of(command.help)}\n\n    {example}\n"
            yield _options(command.params)


def _options(options: list[Any]) -> str:
    rows = [
        [
            f"`{one.opts[0]}`" if one.opts[0][0] == "-" else one.metavar,
            _default(one.default),
            one.help,
        ]
        for one in options
    ]
    return table("option default meaning", rows)


def _default(value: Any) -> str:
    return (
        "" if value is None or value is False or value is inspect.Parameter.empty else f"`{value}`"
    )


def settings() -> Iterator[str]:
    """Yield the parts of docs/settings.md."""
    yield "`--set`, a study's file and `interp.train` take these keys."
    yield "`interp settings --task NAME` prints them with that task's defaults.\n"
    usual = {row["setting"]: row for row in describe_settings(DEFAULT_TASK).rows}

    def listed(rows: Any) -> str:
        cells = [[f"`{r['setting']}`", _default(r["default"] or None), r["meaning"]] for r in rows]
        return table("setting default meaning", cells)

    for section in ("model", "train", "start", "intervention"):
        yield f"## {section}\n"
        yield listed(row for key, row in usual.items() if key.startswith(f"{section}."))
    seen: dict[str, str] = {}
    for name in TASKS:
        rows = describe_settings(name).rows
        own = listed(
            r for r in rows if r["setting"].startswith("task.") or r != usual[r["setting"]]
        )
        about = (inspect.getdoc(load_task_class(name)[0]) or "").partition("\n\n")[0]
        yield f"## Task {name}\n\n{about}\n"
        yield (
            own
            if seen.setdefault(own, name) == name
            else f"Its settings are those of `{seen[own]}`.\n"
        )


PAGES = {
    "commands": ("Commands", commands),
    "settings": ("Settings", settings),
}


def page(name: str, notice: str) -> str:
    """Write the page `name`, with a `notice` that it is generated."""
    title, parts = PAGES[name]
    return "\n".join([f"# {title}\n\n<!-- {notice} -->\n", *filter(None, parts())])
