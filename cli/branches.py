"""The commands that ask when a run's outcome was decided, and whether it could be foretold."""

from typing import Annotated, Any, Literal

from typer import Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import Outputs, counting, show

app = Typer()

_Steps = Annotated[
    str,
    Option(
        "--ckpt",
        metavar="RUN[@STEPS]",
        help="The run or study, and after @ the steps to start from, as in run42@0,96. A step "
        "may also be an event such as saturation, or a range A:B:STRIDE. A step that "
        "has no checkpoint is reached by retraining up to it.",
        autocompletion=o.run_names,
    ),
]
_Outcome = Annotated[
    str,
    Option(
        metavar="NAME",
        help="The outcome to look at. It may be whether an event such as onset (90% held-out "
        "accuracy) occurs, its step such as onset_step, a final metric such as "
        "test_loss, the head with a role such as previous_head, an analysis, or your own "
        "FILE.py:NAME. Add @STEP or @EVENT to measure it there instead of at the end.",
    ),
]
_Cell = Annotated[
    str | None,
    Option(
        metavar="KEY=VALUE",
        help="Use only those runs of the study that have these settings, such as task.ratio=0.9.",
    ),
]


@app.command(
    rich_help_panel=Question.CAUSES,
    epilog="Example: interp branch --ckpt run42@0,96 --branches 4 --steps 1200",
)
def branch(
    ckpt: _Steps,
    branches: Annotated[
        int | None, Option(help="How many times to retrain from each step. The default is 8.")
    ] = None,
    outcome: _Outcome = "onset",
    steps: Annotated[
        int | None,
        Option(
            help="The step at which the retrained branches end. The default is the original run's "
            "train.steps."
        ),
    ] = None,
    vary: Annotated[
        str,
        Option(
            metavar="WHAT",
            help="What is drawn anew for each branch: the order of the batches, noise on the "
            "weights, or nothing. From step 0 you can also redraw the initial weights or the "
            "data. Separate several with commas, to try each in turn.",
        ),
    ] = "order",
    noise: Annotated[
        float | None,
        Option(
            help="With --vary noise, the size of the noise on the weights, as a share of each "
            "tensor's root mean square. The default is 0.001."
        ),
    ] = None,
    change: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="A change to training that begins where the branch does, such as freeze=1.0 to "
            "freeze head 0 of layer 1. Each changed branch is paired with an unchanged "
            "control. Repeat the option to change several things together.",
        ),
    ] = None,
    window: Annotated[
        int | None,
        Option(
            help="For how many steps the --change lasts. By default it lasts until the branch ends."
        ),
    ] = None,
    view: Annotated[
        Literal["auto", "outcome", "parents", "decided", "siblings", "branches"],
        Option(
            help="Which table to show. `outcome` has a row for each step that was branched from. "
            "`parents` has a row for each such step of each run in a study. `decided` gives the "
            "share of the outcome's variance that is already fixed at each step. `siblings` "
            "compares the final weights and circuits of branches from one step. `branches` lists "
            "every branch."
        ),
    ] = "auto",
    parents: Annotated[
        int | None,
        Option(help="In a study, branch only this many seeds of each combination of settings."),
    ] = None,
    cell: _Cell = None,
    dry_run: o.DryRunOption = False,
    workers: o.TrainingWorkersOption = None,
    stack: o.StackOption = None,
    cluster: o.TrainingClusterOption = None,
    name: Annotated[
        str | None,
        Option(
            "--name",
            help="The name under which the branches are stored. The default is RUN-branches.",
        ),
    ] = None,
    settings: o.SetOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Retrain a run many times from chosen steps, to see when its outcome was decided.

    Each retraining is a branch, and the run that it starts from is its parent. If all the branches
    from a step end alike, the outcome was already decided at that step.
    """
    import interp
    from interp.config import assignments
    from interp.errors import UsageError

    outputs = Outputs(json, csv, latex, plot, whole)
    if plot and (dry_run or view == "branches"):
        raise UsageError("--dry-run and --view branches have no plot.")
    asked: dict[str, Any] = {"branches": branches, "outcome": outcome, "steps": steps, "view": view}
    asked |= {"vary": vary, "noise": noise, "change": change, "window": window}
    asked |= {"parents": parents, "cell": cell, "settings": assignments(settings or [])}
    where: dict[str, Any] = {"workers": workers, "stack": stack, "cluster": cluster}
    where |= {"name": name, "root": root, "outputs": outputs.files}
    with counting("runs", logged=True) as progress:
        result = interp.branch(ckpt, **asked, **where, dry_run=dry_run, progress=progress)
    show(result, outputs)


@app.command(
    rich_help_panel=Question.CAUSES, epilog="Example: interp forecast --ckpt escape@saturation"
)
def forecast(
    ckpt: Annotated[
        str,
        Option(
            metavar="STUDY[@STEPS]",
            help="The study, and after @ the steps at which to measure its seeds, as in "
            "escape@0,256. A step may also be an event such as saturation, or a range A:B:STRIDE. "
            "A step that has no checkpoint is reached by retraining up to it.",
            autocompletion=o.run_names,
        ),
    ],
    outcome: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The outcome to predict. It may be whether an event such as onset (90% held-out "
            "accuracy) occurs, or whether a final metric such as test_loss ends above its median "
            "over the seeds. Add @STEP to judge it there instead of at the end.",
        ),
    ] = "onset",
    probe: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="An analysis, or your own FILE.py:NAME, whose figures are tried as predictors. "
            "Repeat the option for more. The default is ablate, patch, fingerprint, roles "
            "and conflict.",
        ),
    ] = None,
    cell: _Cell = None,
    workers: o.WorkersOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
) -> None:
    """Test whether anything measured early in training predicts how a study's seeds end."""
    import interp

    outputs = Outputs(json, csv, latex, plot)
    with counting("seeds", logged=True) as progress:
        result = interp.forecast(
            ckpt, outcome=outcome, probe=probe or None, cell=cell, workers=workers, root=root,
            progress=progress, outputs=outputs.files,
        )  # fmt: skip
    show(result, outputs)
