"""The commands `probe` and `milestones`, which measure runs but are not registered analyses."""

from typing import Annotated

from typer import Argument, Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import Outputs, counting, show

app = Typer()


@app.command(
    rich_help_panel=Question.OWN, epilog="Example: interp probe mine.py:norm --ckpt run42@all"
)
def probe(
    measurement: Annotated[
        str,
        Argument(
            metavar="FILE.py:NAME",
            help="Your own function, which takes a model and returns numbers, or your own Probe "
            "class.",
        ),
    ],
    ckpt: o.NeededCkptOption,
    backend: o.BackendOption = "auto",
    workers: o.WorkersOption = None,
    cluster: o.ClusterOption = None,
    cache: o.CacheOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Apply a Python function or a Probe of your own to checkpoints."""
    import interp
    from interp.runs.locate import find_source

    outputs = Outputs(json, csv, latex, plot, whole)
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
    show(result, outputs)


@app.command(rich_help_panel=Question.TRAINING, epilog="Example: interp milestones --ckpt run42")
def milestones(
    ckpt: o.NeededCkptOption,
    budget: Annotated[
        int | None,
        Option(
            help="Compute the column `integral`, the mean held-out accuracy, over this many steps "
            "from the start. The default is all the planned steps."
        ),
    ] = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    whole: o.AllOption = False,
) -> None:
    """Say at which steps a run learned its task, and whether its accuracy fell back later."""
    import interp

    outputs = Outputs(json, csv, latex, whole=whole)
    result = interp.milestones(ckpt, budget=budget, root=root)
    show(result, outputs)
