"""The options that several commands share. Each is defined once, so it means the same in all."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import interp
from interp.runs.layout import EXAMPLE, run_folder

_CKPT_HELP = (
    "The name or path of a run, a study or a Hugging Face folder. To choose checkpoints, add "
    "@STEP, @first, @last, @all or @A:B:STRIDE."
)
MODEL_HELP = (
    "A pretrained model to use instead of --ckpt: a folder, or a name on the Hugging Face hub or "
    "in TransformerLens. To choose revisions, add them as in @step1000,step2000."
)


def run_names(incomplete: str) -> list[str]:
    """Suggest names of runs for shell completion. No run is opened, so that this is instant."""
    stored = (path.name for path in run_folder().glob("[!.]*/"))
    names = {*stored, EXAMPLE}
    (run, at, _) = incomplete.partition("@")
    names = {f"{run}@{steps}" for steps in ("all", "first", "last")} if at else names
    return sorted(name for name in names if name.startswith(incomplete))


def study_names(incomplete: str) -> list[str]:
    """Suggest built-in studies and TOML files for shell completion."""
    built_in = Path(interp.__file__).parent / "studies" / "builtin"
    names = [*(file.stem for file in built_in.glob("*.toml")), *map(str, Path().glob("*.toml"))]
    return sorted(name for name in names if name.startswith(incomplete))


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
    Option(metavar="FOLDER", help="The run folder; by default INTERP_ROOT, or ./checkpoints."),
]
BackendOption = Annotated[
    Literal["auto", "fast", "lens"],
    Option(
        help="What runs the model: fast is our own forward pass, lens is TransformerLens, and auto "
        "uses ours wherever it computes the same."
    ),
]
WorkersOption = Annotated[
    int | None,
    Option(
        help="The most worker processes to use. The default is one for each core, and they "
        "start only if the work is long enough to gain from them."
    ),
]
ClusterOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="The address of a Dask scheduler to run on.")
]
CacheOption = Annotated[
    bool | None,
    Option(
        "--cache/--no-cache",
        help="Whether to cache results on disk. Built-in analyses are cached by default. Your own "
        "probe is cached only with --cache, and only if it declares a version.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]
AllOption = Annotated[bool, Option("--all", help="Print every row of a long table.")]
CsvOption = Annotated[Path | None, Option(metavar="FILE", help="Also save the rows as CSV.")]
PlotOption = Annotated[
    Path | None, Option(metavar="FILE", help="Also save a plot, as PNG, SVG or PDF.")
]

DryRunOption = Annotated[bool, Option("--dry-run", help="Only estimate time and disk.")]
TrainingWorkersOption = Annotated[
    int | None, Option(help="How many runs to train at once; by default one per core.")
]
StackOption = Annotated[
    bool | None,
    Option(help="Train a cell's seeds as one batched model. This is the default on a GPU."),
]
TrainingClusterOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="The address of a Dask scheduler to train on.")
]

NameOption = Annotated[str, Option("--name", metavar="NAME", help="The name of the new run.")]
TaskOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A built-in task, or your own as file.py:Name.",
        autocompletion=task_names,
    ),
]
SetOption = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A setting, such as task.ratio=0.9. Repeat for more."
    ),
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Replace any existing run or file of that name.")
]
SeedOption = Annotated[int, Option(help="The seed of everything drawn at random.")]

DataOption = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or "
        "a Batch.",
    ),
]

AcrossOption = Annotated[
    str | None,
    Option(metavar="KEY", help="Draw a study as a heat map, with this key on the horizontal axis."),
]
DownOption = Annotated[
    str | None, Option(metavar="KEY", help="The key on the heat map's vertical axis.")
]
ShadeOption = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column that the heat map shows; by default ever."),
]
