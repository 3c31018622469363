"""Prints tables to stdout and progress to stderr, and saves the files that were asked for."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from interp.text.terminal import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from interp.results import Result

COMMAND_LINE: ContextVar[Sequence[str]] = ContextVar("command_line", default=())
"""The arguments of the command that is running, which saved figures and tables record."""


@dataclass(frozen=True)
class Outputs:
    """How the user wants a result printed and saved.

    Make this before the analysis, so that a wrong file format costs no time. `GuardedCommand` has
    already checked that the files may be written.
    """

    json: bool = False
    csv: Path | None = None
    latex: Path | None = None
    plot: Path | None = None
    whole: bool = True
    """Whether a long table keeps every row."""

    def __post_init__(self) -> None:
        from interp.charts.export import figure_format

        if self.plot:
            figure_format(self.plot)

    @property
    def files(self) -> tuple[Path | None, ...]:
        return self.csv, self.latex, self.plot


def show(result: Result, outputs: Outputs | None = None) -> None:
    """Print a result as a table or as JSON, and save the files that were asked for."""
    from interp.analysis.calls import command_text
    from interp.outputs import check_outputs
    from interp.text.table_drawing import as_text

    outputs = outputs or Outputs()
    result = replace(result, made_by=command_text(COMMAND_LINE.get()))
    check_outputs(outputs.files, result.inputs)
    if outputs.csv:
        result.to_csv(outputs.csv)
    if outputs.latex:
        result.to_latex(outputs.latex, all_rows=outputs.whole)
    if outputs.plot:
        result.plot(outputs.plot)
    rest = None if outputs.whole else "--all prints them all, and --csv FILE saves them."
    print(result.to_json() if outputs.json else as_text(result.layout(rest)))


def say(*lines: str, file: TextIO | None = None) -> None:
    """Print lines with their control characters spelled out, since they may hold a user's text."""
    print(printable("\n".join(lines)), file=file)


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
    """Show a progress bar, and yield a function `update(done, total, detail)` that advances it.

    No bar is drawn if stderr is not a terminal. With `logged`, a line is then printed at each tenth
    of the work.
    """
    if not (logged or sys.stderr.isatty()):
        yield lambda *_: None  # Importing the bar would add a fiftieth to a short command.
        return
    bar = _bar()
    tenths = {0}
    task = bar.add_task(what, total=None)
    began = time.monotonic()

    def update(done: int, total: int, detail: str = "") -> None:
        nonlocal began
        if done == 0:  # Work that has several stages counts each from zero.
            tenths.intersection_update({0})
            began = time.monotonic()
        bar.update(task, completed=done, total=total, description=printable(f"{what}  {detail}"))
        if logged and bar.disable and total and (tenth := 10 * done // total) not in tenths:
            tenths.add(tenth)
            left = timedelta(seconds=round((time.monotonic() - began) * (total - done) / done))
            say(f"{done}/{total} {what}, {left} left  {detail}".rstrip(), file=sys.stderr)

    with bar:
        yield update


@contextmanager
def training_progress() -> Iterator[Callable[[Mapping[str, float], int], None]]:
    """Show a progress bar for training steps, with the latest score on each split."""

    with counting("steps", logged=True) as update:

        def watch(row: Mapping[str, float], last: int) -> None:
            update(int(row["step"]), last, "  ".join(_scores_in(row)))

        yield watch


def _scores_in(row: Mapping[str, float]) -> Iterator[str]:
    """Describe one evaluation: each split's accuracy or excess loss, and any leading algorithm."""
    from interp.runs.events import splits
    from interp.runs.leaders import leader_in

    for split in splits([row]):
        if f"{split}_accuracy" in row:
            yield f"{split} {row[f'{split}_accuracy']:.0%}"
        elif f"{split}_excess_loss" in row:
            yield f"{split} excess loss {row[f'{split}_excess_loss']:.3f}"
    if leader := leader_in(row):
        yield f"({leader} leads)"
