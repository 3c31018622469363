"""Tables to stdout, progress to stderr, and files where they were asked for."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.text.numbers import is_matrix, readable

if TYPE_CHECKING:
    from rich.progress import Progress

    from interp.results import Result

_FOR_FILES_ONLY = ("gap_low", "gap_high", "change_low", "change_high", "rule_gap", "shortcut_gap")
_ALWAYS_SHOWN = ("effect", "low", "high", "rho", "key", "alpha0", "alpha1", "intensity")


def checked_outputs(
    json: bool, csv: Path | None, plot: Path | None
) -> tuple[bool, Path | None, Path | None]:
    """Refuse a figure's format before the work. `GuardedCommand` has checked the files."""
    from interp.charts.export import figure_format

    if plot:
        figure_format(plot)
    return json, csv, plot


def show(
    result: Result, json: bool, csv: Path | None, plot: Path | None, columns: Sequence[str] = ()
) -> None:
    from interp.outputs import check_outputs

    check_outputs([csv, plot], result.inputs)
    if csv:
        result.to_csv(csv)
    if plot:
        from interp.charts.export import save_figure

        save_figure(result.plot(), plot)
    if json:
        print(result.to_json())
        return
    print_table(result.rows, columns)
    for note in result.notes:
        print(note)


def print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """A table that is never wrapped or cut, so that it can be piped.

    One long row is turned upright.
    """
    from tabulate import tabulate

    if not rows:
        print("Nothing to show.")
        return
    shown = [
        column
        for column in columns or rows[0]
        if column in rows[0]
        and column not in _FOR_FILES_ONLY
        and not is_matrix(rows[0][column])
        and (column in _ALWAYS_SHOWN or any(row[column] is not None for row in rows))
    ]
    cells = [[readable(row[column]) for column in shown] for row in rows]
    if len(rows) == 1 and len(shown) > 12:
        print(tabulate(zip(shown, cells[0], strict=True), tablefmt="plain", disable_numparse=True))
        return
    textual = [any(isinstance(row[column], str) for row in rows) for column in shown]
    aligned = ["left" if is_text else "right" for is_text in textual]
    print(tabulate(cells, shown, disable_numparse=True, colalign=aligned))


def _bar() -> Progress:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.BarColumn(24),
        progress.MofNCompleteColumn(),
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
    bar, tenths = _bar(), {0}
    task, began = bar.add_task(what, total=None), time.monotonic()

    def update(done: int, total: int, detail: str = "") -> None:
        bar.update(task, completed=done, total=total, description=f"{what}  {detail}")
        if logged and bar.disable and total and (tenth := 10 * done // total) not in tenths:
            tenths.add(tenth)
            left = timedelta(seconds=round((time.monotonic() - began) * (total - done) / done))
            print(f"{done}/{total} {what}, {left} left  {detail}".rstrip(), file=sys.stderr)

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
