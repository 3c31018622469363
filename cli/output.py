"""Tables to stdout, progress to stderr, and files where they were asked for."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from interp.cli.captions import SPARE, caption_of
from interp.text.table_layout import filled, laid_out
from interp.text.terminal import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from interp.results import Result


def checked_outputs(
    json: bool, csv: Path | None, plot: Path | None
) -> tuple[bool, Path | None, Path | None]:
    """Refuse a figure's format before the work. `GuardedCommand` has checked the files."""
    from interp.charts.export import figure_format

    if plot:
        figure_format(plot)
    return json, csv, plot


def show(
    result: Result,
    json: bool,
    csv: Path | None,
    plot: Path | None,
    columns: Sequence[str] = (),
    command: str = "",
    whole: bool = False,
) -> None:
    """A `command`'s table gets its caption, and a long one is cut short unless wanted `whole`."""
    from interp.outputs import check_outputs

    check_outputs([csv, plot], result.inputs)
    if csv:
        result.to_csv(csv)
    if plot:
        result.plot(plot)
    if json:
        print(result.to_json())
        return
    first = result.rows[0] if result.rows else {}
    main, caption = caption_of(command, [name for name in columns or first if name in first])
    rest = "--all prints them all, and --csv FILE saves them." if command and not whole else None
    print(laid_out(result.rows, main, columns=columns, spare=SPARE.get(command, ()), rest=rest))
    if beneath := [*filter(None, [caption]), *result.notes]:
        print("", *map(filled, beneath), sep="\n")


def say(*lines: str, file: TextIO | None = None) -> None:
    """Print lines that may hold a user's text, whose control characters must stay inert."""
    print(printable("\n".join(lines)), file=file)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    print(laid_out(rows))


def _bar() -> Progress:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(24),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        disable=not console.is_terminal,
    )


@contextmanager
def counting(what: str, logged: bool = False) -> Iterator[Callable[..., None]]:
    """A progress bar. Where stderr is no terminal, a `logged` one prints a line at each tenth."""
    bar = _bar()
    tenths = {0}
    task = bar.add_task(what, total=None)
    began = time.monotonic()

    def update(done: int, total: int, detail: str = "") -> None:
        bar.update(task, completed=done, total=total, description=printable(f"{what}  {detail}"))
        if logged and bar.disable and total and (tenth := 10 * done // total) not in tenths:
            tenths.add(tenth)
            left = timedelta(seconds=round((time.monotonic() - began) * (total - done) / done))
            say(f"{done}/{total} {what}, {left} left  {detail}".rstrip(), file=sys.stderr)

    with bar:
        yield update


@contextmanager
def training_progress() -> Iterator[Callable[[Mapping[str, float], int], None]]:
    """The same, with the latest accuracy on each split."""
    from interp.runs.events import splits

    with counting("steps", logged=True) as update:

        def watch(row: Mapping[str, float], last: int) -> None:
            scores = "  ".join(f"{split} {row[f'{split}_accuracy']:.0%}" for split in splits([row]))
            update(int(row["step"]), last, scores)

        yield watch
