"""The commands that ask when a run's outcome was decided, and whether it could be foretold."""

from typing import Annotated, Any, Literal

from typer import Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import checked_outputs, counting, show

app = Typer()

_Steps = Annotated[
    str,
    Option(
        "--ckpt",
        metavar="RUN[@STEPS]",
        help="The name or path of a run or a study. After @, list steps or events, or write "
        "A:B:STRIDE. A step that was not saved is replayed.",
        autocompletion=o.run_names,
    ),
]
_Outcome = Annotated[
    str,
    Option(
        metavar="NAME",
        help="An event such as onset, its time such as onset_step, a final figure such as "
        "test_loss, the head with a role such as previous_head, an analysis, or your own "
        "FILE.py:NAME. Add @STEP or @EVENT to take it there.",
    ),
]
_Cell = Annotated[
    str | None,
    Option(metavar="KEY=VALUE", help="Take only the study's runs that have these settings."),
]


@app.command(
    rich_help_panel=Question.CAUSES,
    epilog="Example: interp branch --ckpt run42@0,96 --branches 4 --steps 1200",
)
def branch(
    ckpt: _Steps,
    branches: Annotated[
        int | None, Option(help="How many branches to train from each step; by default 8.")
    ] = None,
    outcome: _Outcome = "onset",
    steps: Annotated[
        int | None, Option(help="The step at which branches end; by default the parent's last.")
    ] = None,
    vary: Annotated[
        str,
        Option(
            metavar="WHAT",
            help="What differs among the branches: order, noise or nothing, and at step 0 also "
            "weights or data. List several with commas.",
        ),
    ] = "order",
    noise: Annotated[
        float | None,
        Option(help="The size of the noise, relative to each tensor's own; by default 0.001."),
    ] = None,
    change: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="A setting of an intervention that begins with the branch, such as freeze=1.0. "
            "Each branch then has a control. Repeat for more settings.",
        ),
    ] = None,
    window: Annotated[
        int | None, Option(help="For how many steps the change holds; by default to the end.")
    ] = None,
    view: Annotated[
        Literal["auto", "outcome", "parents", "decided", "siblings", "branches"],
        Option(
            help="What to show: the outcome's chance, that for each of a study's parents, the "
            "decided share, how alike siblings end, or every branch."
        ),
    ] = "auto",
    parents: Annotated[
        int | None, Option(help="Branch only this many seeds of each cell of a study.")
    ] = None,
    cell: _Cell = None,
    dry_run: o.DryRunOption = False,
    workers: o.TrainingWorkersOption = None,
    stack: o.StackOption = None,
    cluster: o.TrainingClusterOption = None,
    name: Annotated[
        str | None,
        Option("--name", help="Save the study under this name. The default is RUN-branches."),
    ] = None,
    settings: o.SetOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Retrain a run from some steps on, to see when its outcome was decided."""
    import interp
    from interp.config import assignments
    from interp.errors import UsageError

    outputs = checked_outputs(json, csv, plot)
    if plot and (dry_run or view == "branches"):
        raise UsageError("--dry-run and --view branches have no plot.")
    asked: dict[str, Any] = {"branches": branches, "outcome": outcome, "steps": steps, "view": view}
    asked |= {"vary": vary, "noise": noise, "change": change, "window": window}
    asked |= {"parents": parents, "cell": cell, "settings": assignments(settings or [])}
    where: dict[str, Any] = {"workers": workers, "stack": stack, "cluster": cluster}
    where |= {"name": name, "root": root, "outputs": (csv, plot)}
    with counting("runs", logged=True) as progress:
        result = interp.branch(ckpt, **asked, **where, dry_run=dry_run, progress=progress)
    show(result, *outputs, whole=whole)


@app.command(
    rich_help_panel=Question.CAUSES, epilog="Example: interp forecast --ckpt escape@saturation"
)
def forecast(
    ckpt: _Steps,
    outcome: _Outcome = "onset",
    probe: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="An analysis, or your own FILE.py:NAME, whose figures to choose among. Repeat for "
            "more. The default is ablate, patch, fingerprint, roles and conflict.",
        ),
    ] = None,
    cell: _Cell = None,
    workers: o.WorkersOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    plot: o.PlotOption = None,
) -> None:
    """Ask whether any figure measured at a step predicts a seed's outcome."""
    import interp

    outputs = checked_outputs(json, csv, plot)
    with counting("seeds", logged=True) as progress:
        result = interp.forecast(
            ckpt, outcome=outcome, probe=probe or None, cell=cell, workers=workers, root=root,
            progress=progress, outputs=(csv, plot),
        )  # fmt: skip
    show(result, *outputs)
