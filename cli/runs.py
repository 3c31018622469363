"""The commands that make, list, export and report on runs."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import Outputs, counting, say, show, training_progress
from interp.text.terminal import filled

app = Typer()

OutOption = Annotated[Path, Option("--out", metavar="FILE", help="The file to write.")]


@app.command(rich_help_panel=Question.START, epilog="Example: interp demo")
def demo(
    name: o.NameOption = "demo",
    out: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FILE",
            help="The HTML file to write. The default is the run's name with .html added.",
        ),
    ] = None,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Train a small model that learns a shortcut and then the true rule, and write its report."""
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
    steps: Annotated[int | None, Option(help="The step at which training ends.")] = None,
    seed: Annotated[
        int | None,
        Option(
            help="The seed for everything that is drawn at random. That covers the data, the "
            "initial weights and the order of the batches."
        ),
    ] = None,
    engine: Annotated[
        str | None,
        Option(
            metavar="auto|cpu|torch|lens",
            help="The implementation that computes the gradients: cpu is interp's own C++ code, "
            "torch is PyTorch's autograd, and lens is TransformerLens. The default is the "
            "fastest that supports the model.",
        ),
    ] = None,
    device: Annotated[
        str | None, Option(metavar="cpu|cuda|mps", help="The device to train on.")
    ] = None,
    resume: Annotated[
        bool,
        Option("--resume", help="Continue training the run of this name from where it stopped."),
    ] = False,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Train a model, and save a series of checkpoints."""
    import interp
    from interp.config import assignments
    from interp.runs.catalogue import last_scores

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
    show(last_scores(run))


@app.command(rich_help_panel=Question.MODELS, epilog="Example: interp settings --task group")
def settings(task: o.TaskOption = None, json: o.JsonOption = False) -> None:
    """List the settings that --set takes, with their defaults for a task."""
    from interp.training.describe import describe_settings

    show(describe_settings(task), Outputs(json))


@app.command(
    rich_help_panel=Question.START, epilog="Example: interp report --ckpt run42 --out report.html"
)
def report(
    more: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Further runs to include in the report."),
    ] = None,
    ckpt: Annotated[
        list[str] | None,
        Option(
            "--ckpt",
            metavar="RUN[@STEP]",
            help="The training run, study or Hugging Face folder to report on. Repeat the option "
            "for several.",
        ),
    ] = None,
    model: Annotated[list[str] | None, Option("--model", metavar="NAME", help=o.MODEL_HELP)] = None,
    out: OutOption = Path("report.html"),
    data: o.DataOption = None,
    pairs: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV file of your own clean and corrupted inputs to patch between, instead of "
            "the run's. Its columns are clean, corrupt, answer and wrong.",
        ),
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
        Option(
            help="Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a "
            "list of token ids."
        ),
    ] = "auto",
    answers: Annotated[
        Literal["auto", "as-written", "spaced", "ids"],
        Option(
            help="How to read the answers in your file: as text exactly as-written, as text that "
            "needs a space before it (spaced), or as token ids."
        ),
    ] = "auto",
    first_token: Annotated[
        bool,
        Option(
            help="Whether a text prompt gets the beginning-of-sequence (BOS) token that the "
            "model's tokenizer adds. Some tokenizers, such as GPT-2's, add none."
        ),
    ] = True,
    root: o.RootOption = None,
) -> None:
    """Write a self-contained HTML report on runs, a study or pretrained models."""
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
def runs(
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
) -> None:
    """List the training runs and studies that you have stored."""
    from interp.runs.catalogue import catalogue

    show(catalogue(root), Outputs(json, csv, latex))


@app.command(
    "import",
    rich_help_panel=Question.MODELS,
    epilog="Example: interp import model.pt --name mine --data examples.csv",
)
def import_(
    source: Annotated[
        Path,
        Argument(
            metavar="FILE|FOLDER",
            help="A checkpoint file, or a folder of checkpoints from one training run.",
        ),
    ],
    name: o.NameOption,
    task: o.TaskOption = None,
    settings: o.SetOption = None,
    data: o.DataOption = None,
    pairs: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV file of clean and corrupted inputs to store with the run, for patching. "
            "Its columns are clean, corrupt, answer and wrong.",
        ),
    ] = None,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Import checkpoints that you trained elsewhere, so that they can be analysed as a run."""
    import interp
    from interp.config import assignments
    from interp.runs.catalogue import assumptions

    given = assignments(settings or [])
    with counting("checkpoints imported"):
        run = interp.import_run(
            source, name, task, given, data=data, pairs=pairs, overwrite=overwrite, root=root
        )
    say(f"Imported {len(run.steps)} checkpoints as {run.path}.")
    show(assumptions(run))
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
        Option(
            "--without-clamps",
            help="Export the weights even though training held some activations fixed "
            "(intervention.clamp). The exported model won't hold them fixed, so it may "
            "behave differently.",
        ),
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
        Option(
            "--ckpt",
            metavar="RUN",
            help="Build a model of the Boolean function that this run was trained on.",
        ),
    ] = None,
    logit: Annotated[
        float,
        Option(
            help="How sharply the constructed heads attend. The attention logit on each relevant "
            "bit is this number times the log of the input's length."
        ),
    ] = 8,
    seed: o.SeedOption = 0,
    overwrite: o.OverwriteOption = False,
    root: o.RootOption = None,
) -> None:
    """Build a transformer that computes a Boolean function, by setting its weights directly."""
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
