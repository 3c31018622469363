"""Before any command does its work, its outputs are checked against all else that it names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from interp.errors import UsageError

_OUTPUTS = ("csv", "plot", "out")
_FILES = ("data", "pairs", "shortcut_pairs", "source", "file", "model")
_RUNS = ("ckpt", "more", "source", "first", "second")


class GuardedCommand(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        given = ctx.params
        outputs = [given[key] for key in _OUTPUTS if given.get(key)]
        if outputs:
            from interp.outputs import check_outputs
            from interp.runs.layout import run_folder

            would_replace = any(Path(path).exists() for path in outputs)
            inputs = list(_inputs(given)) if would_replace else []
            check_outputs(outputs, inputs, [run_folder(given.get("root"))])
        return super().invoke(ctx)


def _inputs(given: Mapping[str, Any]) -> Iterator[Path]:
    from interp.outputs import files_among
    from interp.runs.locate import find
    from interp.runs.sources import task_inputs

    yield from files_among(_values(given, _FILES))
    for name in _values(given, _RUNS):
        # The command itself will say what is wrong with a name.
        with suppress(UsageError):
            yield from task_inputs(find(name, given.get("root"))[0])


def _values(given: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[Any]:
    for value in filter(None, map(given.get, keys)):
        yield from value if isinstance(value, list | tuple) else [value]
