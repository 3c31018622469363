"""The entry point, which gathers the commands and reports their errors and warnings."""

from __future__ import annotations

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from interp.cli import analyses, branches, influence, measurements, runs, studies
from interp.cli.guard import GuardedCommand
from interp.cli.output import COMMAND_LINE, say
from interp.cli.overview import CommandsByQuestion
from interp.errors import OUT_OF_MEMORY, InterpNote, InterpWarning, UsageError, is_out_of_memory
from interp.limits import collect_garbage_less_often

app = typer.Typer(
    help="Mechanistic interpretability over training time and over seeds.",
    epilog="Example: interp demo",
    cls=CommandsByQuestion,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in (runs, studies, branches, influence, analyses, measurements):
    app.add_typer(group.app)
    for command in group.app.registered_commands:
        command.cls = GuardedCommand


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        import interp

        print(f"interp {interp.__version__}" if version else context.get_help())


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status, which is 2 for a mistake of the user's."""
    COMMAND_LINE.set(tuple(arguments))
    with warnings.catch_warnings():
        warnings.simplefilter("default", InterpWarning)
        warnings.showwarning = _show_warning
        try:
            status = app(list(arguments), prog_name="interp", standalone_mode=False)
        except UsageError as error:
            return _fail(str(error))
        except typer.TyperException as error:
            return _fail(f"{error.format_message().rstrip('.')}. See --help.")
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return _fail(OUT_OF_MEMORY)
        except OSError as error:
            return _fail(f"{error.strerror or error}: {error.filename or 'no file named'}.")
    if status == 130:
        print("Stopped. What was saved is whole, and can be resumed.", file=sys.stderr)
    return status or 0


def main() -> None:
    """Run the `interp` program with the process's arguments, and exit."""
    # Thread pools slow small models down, badly so on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # On Windows, output to a pipe or a file has an encoding that lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    collect_garbage_less_often()
    status = run(sys.argv[1:])
    without_own_code = ["report", *(command.name for command in analyses.app.registered_commands)]
    if any(sys.argv[1:2] == [name] for name in without_own_code):
        # The garbage collection at exit takes a sixth of a short command's time. It is needed
        # only after a user's own code has run, which may have left a file unflushed.
        gc.freeze()
    sys.exit(status)


def _fail(message: str) -> int:
    say(f"Error: {message}", file=sys.stderr)
    return 2


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    say(f"{'Note' if isinstance(message, InterpNote) else 'Warning'}: {message}", file=sys.stderr)
