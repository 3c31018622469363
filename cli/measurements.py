"""The commands `probe` and `milestones`, which measure runs but are not registered analyses."""

from typing import Annotated

from typer import Argument, Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import checked_outputs, counting, show

app = Typer()


@app.command(
    rich_help_panel=Question.OWN, epilog="Example: interp probe mine.py:norm --ckpt run42@all"
)
def probe(
    measurement: Annotated[
        str, Argument(metavar="FILE.py:NAME", help="A function of a model, or a Probe.")
    ],
    ckpt: o.NeededCkptOption,
    backend: o.BackendOption = "auto",
    workers: o.WorkersOption = None,
    cluster: o.ClusterOption = None,
    cache: o.CacheOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Apply your own function or probe to checkpoints."""
    import interp
    from interp.runs.locate import find_source

    outputs = checked_outputs(json, csv, plot)
    source, step = find_source(ckpt, root)
    with counting("checkpoints") as progress:
        result = interp.over_steps(
            source,
            measurement,
            step=step or "last",
            backend=backend,
            progress=progress,
            workers=workers,
            cluster=cluster,
            cache=cache,
        )
    show(result, *outputs, whole=whole)


@app.command(rich_help_panel=Question.TRAINING, epilog="Example: interp milestones --ckpt run42")
def milestones(
    ckpt: o.NeededCkptOption,
    budget: Annotated[
        int | None, Option(help="How many steps the column integral averages accuracy over.")
    ] = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    whole: o.AllOption = False,
) -> None:
    """Say when a run learned its task, and how steadily."""
    import interp

    outputs = checked_outputs(json, csv, None)
    result = interp.milestones(ckpt, budget=budget, root=root)
    show(result, *outputs, whole=whole)
