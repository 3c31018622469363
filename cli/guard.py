"""Checks, before any command runs, that no option is dropped and no input is overwritten."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from interp.errors import InterpWarning, UsageError

_OUTPUTS = ("csv", "latex", "plot", "out")
"""The parameters that name a file to write."""
_FILES = ("data", "pairs", "shortcut_pairs", "source", "file", "model")
"""The parameters that may name a file to read."""
_RUNS = ("ckpt", "more", "source", "first", "second", "model", "sources")
"""The parameters that may name a run, whose task's files count as inputs too."""
_SAYS_WHAT_IS_MEASURED = (
    "ckpt", "model", "data", "pairs", "shortcut_pairs", "split", "site", "mode", "metric", "sender",
    "receiver", "feature", "view", "basis", "key", "against", "task", "dims",
    "cell", "found_on", "component", "outcome", "vary", "at", "by", "role", "direction",
)  # fmt: skip
"""Giving one of these options twice is an error, since the user probably expects both values to be
measured. Repeating any other option only gives a warning."""


class GuardedCommand(TyperCommand):
    """A command that checks its arguments and its output files before it runs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Report a single-valued option that is repeated, since the parser keeps only its last
        value.
        """
        given: list[Any] = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option in dict.fromkeys(given):
            if given.count(option) == 1 or option.multiple or option.is_flag:
                continue
            if option.name in _SAYS_WHAT_IS_MEASURED:
                raise UsageError(f"{option.opts[0]} takes one value; run the command for each.")
            message = f"{option.opts[0]} is given more than once, and the last one counts."
            warnings.warn(message, InterpWarning, stacklevel=2)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Refuse an output file that would replace an input or a file of a stored run."""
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
    """Yield the user's files that a command with these arguments would read."""
    from interp.outputs import files_among
    from interp.runs.inputs import task_inputs
    from interp.runs.locate import find_source

    yield from files_among(_values(given, _FILES))
    for name in _values(given, _RUNS):
        # The command itself will say what is wrong with a name.
        with suppress(UsageError):
            yield from task_inputs(find_source(name, given.get("root"))[0])


def _values(given: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[Any]:
    for value in filter(None, map(given.get, keys)):
        yield from value if isinstance(value, list | tuple) else [value]
