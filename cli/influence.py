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
            help="The name or path of a run. After @, give the first and the last step to score, "
            "as numbers or as events such as onset. They need not have checkpoints. The default is "
            "the whole of training.",
            autocompletion=o.run_names,
        ),
    ],
    data: o.DataOption = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The one split of the data to measure on. The default is the held-out split that "
            "tests the task's true rule.",
        ),
    ] = None,
    metric: Annotated[
        str,
        Option(
            metavar="NAME|FILE.py:NAME",
            help="The measure of the model's performance: loss, logit-diff, prob, prob-diff, or "
            "your own function of the logits and the batch. auto means the loss, or with --at the "
            "logit difference.",
        ),
    ] = "auto",
    at: Annotated[
        str | None,
        Option(
            metavar="PLACES",
            help="Explain the effect of patching this activation, such as head 1.0, instead of the "
            "loss. With --role, this names the head whose role is scored.",
        ),
    ] = None,
    pairs: Annotated[
        str | None,
        Option(
            metavar="KIND|FILE",
            help="With --at, the pairs of clean and corrupted inputs to patch between. Name one of "
            "the run's own sets of pairs, which by default is rule, or give a CSV file with the "
            "columns clean, corrupt, answer and wrong.",
        ),
    ] = None,
    direction: Annotated[
        Literal["denoise", "noise"] | None,
        Option(
            help="With --at, whether to patch the clean activation into the corrupted run "
            "(denoise, the default), or the corrupted activation into the clean run (noise)."
        ),
    ] = None,
    role: Annotated[
        Literal["previous", "duplicate", "prefix", "first", "copying"] | None,
        Option(
            help="Explain how the head that --at names came to play this role. For example, "
            "previous scores its attention to the previous token."
        ),
    ] = None,
    examples: Annotated[
        int | None,
        Option(
            help="To save time, measure the explained figure on at most this many held-out "
            "examples or pairs. All the training examples are still scored."
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="WHAT",
            help="What to sum the scores by: example, group, label, the name of a feature, "
            "component (of the weights), step, or part (examples, weight decay and so on). To "
            "split each stretch of steps by label, write step,label. The default is example, or "
            "group if the run trains on fresh data.",
        ),
    ] = None,
    component: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="Count only the examples' effect on these weights, such as those of head 1.0.",
        ),
    ] = None,
    stretches: Annotated[
        int | None,
        Option(
            help="With --by step, the number of intervals to divide the steps into. The default "
            "is 10."
        ),
    ] = None,
    top: Annotated[
        int | None,
        Option(
            help="The size of the sets of highest-scoring and lowest-scoring examples, which "
            "--check drops and --by group describes. The default is 5% of the examples."
        ),
    ] = None,
    check: Annotated[
        bool,
        Option(
            "--check",
            help="Test the scores by retraining the run without each of four sets of examples: the "
            "highest-scoring, the lowest-scoring, a random set, and a random set from the same "
            "groups as the highest-scoring.",
        ),
    ] = False,
    outcome: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What --check measures in the retrained models. The default is the figure that "
            "is being explained. Any outcome of `interp branch` works too, such as onset_step or "
            "adversarial_accuracy.",
        ),
    ] = None,
    branches: Annotated[
        int | None,
        Option(help="How many times --check retrains the run without each set. The default is 8."),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            help="The step at which the retraining of --check ends. The default is the last scored "
            "step, or the run's planned last step if --outcome is an event."
        ),
    ] = None,
    seed: o.SeedOption = 0,
    workers: o.TrainingWorkersOption = None,
    stack: o.StackOption = None,
    cluster: o.TrainingClusterOption = None,
    name: Annotated[
        str | None,
        Option(
            "--name",
            help="The name of the study in which --check stores its retrained runs. The default "
            "is the run's name followed by -branches.",
        ),
    ] = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Find which training examples changed a loss or a head's effect, and check by retraining.

    The figure that is explained is called the target. By default it is the held-out loss. Training
    is replayed between two steps, and each example gets a score for how much it improved the
    target. The scores are an estimate, which --check tests by retraining without some examples.
    """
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
