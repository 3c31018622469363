"""The commands that make, list, export and report on runs."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import counting, print_table, say, show, training_progress
from interp.text.terminal import filled

app = Typer()

OutOption = Annotated[Path, Option("--out", metavar="FILE", help="The file to write.")]


@app.command(rich_help_panel=Question.START, epilog="Example: interp demo")
def demo(
    name: o.NameOption = "demo",
    out: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="The file to write; by default NAME.html."),
    ] = None,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Watch a model learn a shortcut and then the rule, and get its report."""
    import interp
    from interp.outputs import check_outputs
    from interp.runs.layout import path_for_name
    from interp.studies.training import train_demo

    out = out or Path(f"{name}.html")
    check_outputs([out], new_run=path_for_name(name, root))
    say("Training on the parity of a sum, with the largest element as a shortcut.", file=sys.stderr)
    with training_progress() as watch:
        run = train_demo(name, overwrite, root, watch)
    with counting("checkpoints analysed") as progress:
        written = interp.report(run, out=out, progress=progress)
    say(*map(filled, written.summary), f"The report is {written.path}.")


@app.command(
    rich_help_panel=Question.MODELS,
    epilog="Example: interp train --task max-parity --set task.ratio=0.9 --name first",
)
def train(
    name: o.NameOption,
    task: o.TaskOption = None,
    settings: o.SetOption = None,
    steps: Annotated[int | None, Option(help="Train up to this step.")] = None,
    seed: Annotated[int | None, Option(help="The seed of everything drawn at random.")] = None,
    engine: Annotated[
        str | None,
        Option(metavar="auto|cpu|torch|lens", help="The engine that computes the gradients."),
    ] = None,
    device: Annotated[
        str | None, Option(metavar="cpu|cuda|mps", help="The device to train on.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from where the run stopped.")] = False,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Train a model, and save a series of checkpoints."""
    import interp
    from interp.config import assignments
    from interp.runs.events import SCORE_COLUMNS, splits
    from interp.text.table_layout import format_table

    named = {"train.engine": engine, "train.device": device}
    given = assignments(settings or []) | {key: value for key, value in named.items() if value}
    with training_progress() as watch:
        run = interp.train(
            name,
            task,
            given,
            watch=watch,
            steps=steps,
            seed=seed,
            resume=resume,
            overwrite=overwrite,
            root=root,
        )
    say(f"Saved {len(run.steps)} checkpoints in {run.path}, by the {run.record['engine']} engine.")
    last = run.history[-1]
    scores = [
        {"split": split} | {name: last.get(f"{split}_{name}") for name in SCORE_COLUMNS}
        for split in splits([last])
    ]
    is_uncertain = any(row["excess_loss"] is not None for row in scores)
    print(format_table(scores, SCORE_COLUMNS if is_uncertain else None))


@app.command(rich_help_panel=Question.MODELS, epilog="Example: interp settings --task group")
def settings(task: o.TaskOption = None, json: o.JsonOption = False) -> None:
    """List what --set takes, with a task's defaults."""
    from interp.training.describe import describe_settings

    show(describe_settings(task), json, None, None)


@app.command(
    rich_help_panel=Question.START, epilog="Example: interp report --ckpt run42 --out report.html"
)
def report(
    more: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="More runs to report on.")
    ] = None,
    ckpt: Annotated[
        list[str] | None,
        Option(
            "--ckpt",
            metavar="RUN[@STEP]",
            help="A run, a study or a Hugging Face folder. Repeat for several.",
        ),
    ] = None,
    model: Annotated[list[str] | None, Option("--model", metavar="NAME", help=o.MODEL_HELP)] = None,
    out: OutOption = Path("report.html"),
    data: o.DataOption = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="Your own pairs, in place of the run's.")
    ] = None,
    backend: o.BackendOption = "auto",
    workers: o.WorkersOption = None,
    cluster: o.ClusterOption = None,
    cache: o.CacheOption = None,
    across: o.AcrossOption = None,
    down: o.DownOption = None,
    shade: o.ShadeOption = None,
    prompts: Annotated[
        Literal["auto", "text", "ids"],
        Option(help="Whether prompts such as '1 2 3' are text or token ids."),
    ] = "auto",
    answers: Annotated[
        Literal["auto", "as-written", "spaced", "ids"],
        Option(help="Whether answers are text, text that gets a space before it, or token ids."),
    ] = "auto",
    first_token: Annotated[
        bool, Option(help="Whether to prepend the model's beginning-of-sequence token to a text.")
    ] = True,
    root: o.RootOption = None,
) -> None:
    """Write an offline HTML report on runs, a study or models."""
    import interp

    with counting("checkpoints analysed") as progress:
        written = interp.report(
            *(ckpt or []),
            *(more or []),
            *map(interp.pretrained, model or []),
            progress=progress,
            out=out,
            data=data,
            pairs=pairs,
            backend=backend,
            root=root,
            workers=workers,
            cluster=cluster,
            cache=cache,
            across=across,
            down=down,
            shade=shade,
            prompts=prompts,
            answers=answers,
            first_token=first_token,
        )
    say(*map(filled, written.summary), f"The report is {written.path}.")


@app.command(rich_help_panel=Question.START, epilog="Example: interp runs")
def runs(root: o.RootOption = None, json: o.JsonOption = False, csv: o.CsvOption = None) -> None:
    """List the runs and studies in the run folder."""
    from interp.runs.catalogue import catalogue

    show(catalogue(root), json, csv, None)


@app.command(
    "import",
    rich_help_panel=Question.MODELS,
    epilog="Example: interp import model.pt --name mine --data examples.csv",
)
def import_(
    source: Annotated[
        Path, Argument(metavar="FILE|FOLDER", help="A checkpoint, or a folder with a series.")
    ],
    name: o.NameOption,
    task: o.TaskOption = None,
    settings: o.SetOption = None,
    data: o.DataOption = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="Your own pairs, to keep with the run.")
    ] = None,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Make a run of checkpoints that were saved elsewhere."""
    import interp
    from interp.config import assignments

    given = assignments(settings or [])
    with counting("checkpoints imported"):
        run = interp.import_run(
            source, name, task, given, data=data, pairs=pairs, overwrite=overwrite, root=root
        )
    say(f"Imported {len(run.steps)} checkpoints as {run.path}.")
    print_table(run.record["assumptions"])
    say("Change any of these with --set KEY=VALUE and --overwrite.")
    if fit := run.record.get("fit"):
        shares = {key.replace("_", " "): fit[key] for key in fit if key.endswith("accuracy")}
        scores = ", ".join(
            f"{name} {share:.2%}" for name, share in shares.items() if share is not None
        )
        say(f"At step {run.steps[-1]}: {scores}, loss {fit['loss']:.4g}.")


@app.command(
    rich_help_panel=Question.MODELS,
    epilog="Example: interp export --ckpt run42@last --out model.safetensors",
)
def export(
    ckpt: o.NeededCkptOption,
    out: OutOption = Path("model.safetensors"),
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
    without_clamps: Annotated[
        bool,
        Option("--without-clamps", help="Export a clamped model's weights without its clamps."),
    ] = False,
) -> None:
    """Save one checkpoint as a HookedTransformer state dict."""
    import interp

    path = interp.export(ckpt, out, overwrite=overwrite, root=root, without_clamps=without_clamps)
    say(f"Saved {path}.")


@app.command(
    rich_help_panel=Question.MODELS,
    epilog="Example: interp construct --name built --set task.bits=12 --set task.degree=3",
)
def construct(
    name: o.NameOption,
    settings: o.SetOption = None,
    ckpt: Annotated[
        str | None,
        Option("--ckpt", metavar="RUN", help="Build the function that this run was trained on."),
    ] = None,
    logit: Annotated[
        float,
        Option(
            help="The attention logit on a term's bits, in units of the log of the input length."
        ),
    ] = 8,
    seed: o.SeedOption = 0,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Build a transformer for a Boolean function, with no training."""
    import interp
    from interp.config import assignments

    run = interp.construct(
        name,
        assignments(settings or []),
        like=ckpt,
        logit=logit,
        seed=seed,
        overwrite=overwrite,
        root=root,
    )
    say(f"Saved {run.path}, with a test loss of {run.history[-1]['test_loss']:.2g}.")
