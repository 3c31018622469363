"""The command that asks which training examples changed a figure."""

from typing import Annotated, Any, Literal

from typer import Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import Outputs, counting, show

app = Typer()


@app.command(
    rich_help_panel=Question.CAUSES,
    epilog="Example: interp influence --ckpt run42@96,160 --by group",
)
def influence(
    ckpt: Annotated[
        str,
        Option(
            "--ckpt",
            metavar="RUN[@FROM,TO]",
            help="The name or path of a run. After @, give two steps or events, which need not "
            "have been saved. The default is the whole of training.",
            autocompletion=o.run_names,
        ),
    ],
    data: o.DataOption = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The one split of the data to measure on. The default is the one that tests the "
            "rule.",
        ),
    ] = None,
    metric: Annotated[
        str,
        Option(
            metavar="NAME|FILE.py:NAME",
            help="What to measure: loss, logit-diff, prob, prob-diff, or your own function of "
            "logits and batch. auto is the loss, or with --at the logit difference.",
        ),
    ] = "auto",
    at: Annotated[
        str | None,
        Option(
            metavar="PLACES",
            help="Make the target the raw effect of patching this place, such as 1.0. With "
            "--role, this names the head.",
        ),
    ] = None,
    pairs: Annotated[
        str | None,
        Option(
            metavar="KIND|FILE",
            help="The pairs to patch: a kind of the run's own, by default rule, or a CSV file with "
            "clean,corrupt,answer,wrong.",
        ),
    ] = None,
    direction: Annotated[
        Literal["denoise", "noise"] | None,
        Option(help="The direction of the patch; by default denoise."),
    ] = None,
    role: Annotated[
        Literal["previous", "duplicate", "prefix", "first", "copying"] | None,
        Option(help="Make the target the score of the head --at for this role."),
    ] = None,
    examples: Annotated[
        int | None, Option(help="Measure the target on at most this many examples or pairs.")
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="WHAT",
            help="What a row is about: example, group, label, a feature's name, component, step, "
            "or part. step goes with a grouping too, as in step,label. The default is example, or "
            "for fresh data group.",
        ),
    ] = None,
    component: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="Score the examples only by what they did through these weights, such as 1.0.",
        ),
    ] = None,
    stretches: Annotated[
        int | None, Option(help="How many stretches --by step makes; by default 10.")
    ] = None,
    top: Annotated[
        int | None,
        Option(help="How many examples count as the top, and as the bottom; by default 5%."),
    ] = None,
    check: Annotated[
        bool,
        Option(
            "--check",
            help="Retrain without the top, the bottom, a random set, and a random set with the "
            "top's mix of groups.",
        ),
    ] = False,
    outcome: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What --check compares: the target by default, or any outcome of `interp "
            "branch`, such as onset_step or adversarial_accuracy.",
        ),
    ] = None,
    branches: Annotated[
        int | None, Option(help="How many branches --check trains for each set; by default 8.")
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            help="The step at which the branches end; by default TO, or for an event the run's "
            "last step."
        ),
    ] = None,
    seed: o.SeedOption = 0,
    workers: o.TrainingWorkersOption = None,
    stack: o.StackOption = None,
    cluster: o.TrainingClusterOption = None,
    name: Annotated[
        str | None,
        Option("--name", help="Save the branches under this name. The default is RUN-branches."),
    ] = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Split a figure's change among the training examples, and check that by retraining."""
    import interp

    outputs = Outputs(json, csv, latex, plot, whole)
    asked: dict[str, Any] = {"data": data, "split": split, "metric": metric, "examples": examples}
    asked |= {"at": at, "pairs": pairs, "direction": direction, "role": role}
    asked |= {"by": by or (), "component": component or (), "stretches": stretches, "top": top}
    asked |= {"check": check, "outcome": outcome, "branches": branches, "steps": steps}
    asked |= {"seed": seed, "workers": workers, "stack": stack, "cluster": cluster, "name": name}
    with counting("steps or branches" if check else "steps", logged=True) as progress:
        result = interp.influence(
            ckpt, **asked, root=root, progress=progress, outputs=outputs.files
        )
    show(result, outputs)
