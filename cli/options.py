"""The options that several commands share. Each is defined once, so it means the same in all."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import interp
from interp.runs.layout import EXAMPLE, STUDY, run_folder

_CKPT_HELP = (
    "The training run, study or Hugging Face folder to use, by its name or path. To "
    "choose checkpoints, add @STEP, @first, @last, @all, or @A:B:STRIDE for the "
    "steps from A to B, as in run42@256."
)
MODEL_HELP = (
    "A pretrained model to use instead of --ckpt: a folder, or its name on the "
    "Hugging Face hub or in TransformerLens. To choose revisions from its training, "
    "add them as in NAME@step1000,step2000."
)


def run_names(incomplete: str) -> list[str]:
    """Suggest names of runs for shell completion. No run is opened, so that this is instant."""
    stored = (path.name for path in run_folder().glob("[!.]*/"))
    names = {*stored, EXAMPLE}
    (run, at, _) = incomplete.partition("@")
    names = {f"{run}@{steps}" for steps in ("all", "first", "last")} if at else names
    return sorted(name for name in names if name.startswith(incomplete))


def study_names(incomplete: str) -> list[str]:
    """Suggest built-in studies, stored ones and TOML files for shell completion."""
    built_in = Path(interp.__file__).parent / "studies" / "builtin"
    names = [*(file.stem for file in built_in.glob("*.toml")), *map(str, Path().glob("*.toml"))]
    names += [record.parent.name for record in run_folder().glob(f"*/{STUDY}")]
    return sorted({name for name in names if name.startswith(incomplete)})


def task_names(incomplete: str) -> list[str]:
    """Suggest built-in tasks for shell completion."""
    from interp.tasks.registry import TASKS

    return [name for name in TASKS if name.startswith(incomplete)]


_CKPT = Option("--ckpt", metavar="RUN[@STEP]", help=_CKPT_HELP, autocompletion=run_names)
CkptOption = Annotated[str | None, _CKPT]
NeededCkptOption = Annotated[str, _CKPT]
ModelOption = Annotated[str | None, Option("--model", metavar="NAME", help=MODEL_HELP)]
RootOption = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="The folder in which runs and studies are stored. The default is the environment "
        "variable INTERP_ROOT, or else ./checkpoints.",
    ),
]
BackendOption = Annotated[
    Literal["auto", "fast", "lens"],
    Option(
        help="The implementation that runs the model: fast is interp's own forward pass, and "
        "lens is TransformerLens. auto uses the fast one whenever it gives the same "
        "results."
    ),
]
WorkersOption = Annotated[
    int | None,
    Option(
        help="The largest number of worker processes to use. The default is one for each "
        "core. Workers start only if the job is long enough to gain from them."
    ),
]
ClusterOption = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="The address of a Dask scheduler, to do the work on that cluster."
    ),
]
CacheOption = Annotated[
    bool | None,
    Option(
        "--cache/--no-cache",
        help="Whether to save results on disk, and reuse them when the same analysis is asked "
        "for again. Built-in analyses are cached by default. Your own Probe is cached "
        "only if you give --cache and its class sets a version.",
    ),
]
JsonOption = Annotated[
    bool, Option("--json", help="Print the result as one JSON object, instead of as a table.")
]
AllOption = Annotated[
    bool,
    Option(
        "--all", help="Print every row of a long table, instead of only the most important ones."
    ),
]
CsvOption = Annotated[
    Path | None, Option(metavar="FILE", help="Also save all the rows and columns in this CSV file.")
]
LatexOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="Also save the table, as it is printed, in this LaTeX file."),
]
PlotOption = Annotated[
    Path | None, Option(metavar="FILE", help="Also save a plot in this PNG, SVG or PDF file.")
]

DryRunOption = Annotated[
    bool,
    Option(
        "--dry-run",
        help="Train nothing, and only estimate the time and disk space that training would take.",
    ),
]
TrainingWorkersOption = Annotated[
    int | None,
    Option(help="How many runs to train at the same time. The default is one for each core."),
]
StackOption = Annotated[
    bool | None,
    Option(
        help="Train the seeds that have the same settings together, as one batched model. "
        "This is the default on a GPU."
    ),
]
TrainingClusterOption = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="The address of a Dask scheduler, to train on that cluster."),
]

NameOption = Annotated[
    str, Option("--name", metavar="NAME", help="The name under which the new run is stored.")
]
TaskOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The task: the name of a built-in one, or a class of your own as FILE.py:NAME.",
        autocompletion=task_names,
    ),
]
SetOption = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change one setting, as in --set train.lr=0.01. Repeat the option for more. "
        "`interp settings` lists them all.",
    ),
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Replace an existing run or file that has the same name.")
]
SeedOption = Annotated[int, Option(help="The seed for everything that is drawn at random.")]

DataOption = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Your own examples, as a CSV file with the columns tokens and answer.",
    ),
]

AcrossOption = Annotated[
    str | None,
    Option(
        metavar="KEY",
        help="Draw a study as a heat map, with this setting, such as task.ratio, on the "
        "horizontal axis.",
    ),
]
DownOption = Annotated[
    str | None,
    Option(metavar="KEY", help="The setting to put on the vertical axis of a study's heat map."),
]
ShadeOption = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The column of the study's table that colours its heat map. The default is the "
        "share of seeds that ever reach 100% held-out accuracy, or the leading algorithm "
        "if the task defines several.",
    ),
]
