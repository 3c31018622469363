"""Each option is defined once, so that it means the same in every command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import interp
from interp.runs.layout import EXAMPLE, run_folder

_SOURCE = (
    "A run, a study or a Hugging Face folder: its name or path, perhaps with @STEP, @first, @last, "
    "@all or @A:B:STRIDE."
)
MODEL = (
    "In place of --ckpt: a name on the Hugging Face hub or in TransformerLens, perhaps with "
    "revisions, as in @step1000,step2000; or a folder."
)


def run_names(incomplete: str) -> list[str]:
    """For the shell to complete. It reads no run, so that it is instant."""
    stored = (path.name for path in run_folder().glob("[!.]*/"))
    names = {*stored, EXAMPLE}
    (run, at, _) = incomplete.partition("@")
    names = {f"{run}@{steps}" for steps in ("all", "first", "last")} if at else names
    return sorted(name for name in names if name.startswith(incomplete))


def study_names(incomplete: str) -> list[str]:
    built_in = Path(interp.__file__).parent / "studies" / "builtin"
    names = [*(file.stem for file in built_in.glob("*.toml")), *map(str, Path().glob("*.toml"))]
    return sorted(name for name in names if name.startswith(incomplete))


def task_names(incomplete: str) -> list[str]:
    from interp.tasks.registry import TASKS

    return [name for name in TASKS if name.startswith(incomplete)]


_CKPT = Option("--ckpt", metavar="RUN[@STEP]", help=_SOURCE, autocompletion=run_names)
Ckpt = Annotated[str | None, _CKPT]
NeededCkpt = Annotated[str, _CKPT]
Model = Annotated[str | None, Option("--model", metavar="NAME", help=MODEL)]
Root = Annotated[
    Path | None,
    Option(metavar="FOLDER", help="The run folder; else INTERP_ROOT, or ./checkpoints."),
]
Backend = Annotated[Literal["auto", "fast", "lens"], Option(help="What runs the model.")]
Workers = Annotated[
    int | None,
    Option(help="At most this many local processes; by default one a core, if the work repays it."),
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to work on.")]
Cache = Annotated[
    bool | None,
    Option(
        "--cache/--no-cache",
        help="Keep results on disk, and use those that are there; by default, for all but your own "
        "code.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]
All = Annotated[bool, Option("--all", help="Print every row of a long table.")]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Also save the rows as CSV.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Also draw them, as PNG, SVG or PDF.")]

Name = Annotated[str, Option("--name", metavar="NAME", help="The name of the new run.")]
Task = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A built-in task, or your own as file.py:Name.",
        autocompletion=task_names,
    ),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A setting, such as task.ratio=0.9. Repeat for more."
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what has that name already.")]
Seed = Annotated[int, Option(help="The seed of everything drawn at random.")]

Data = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or "
        "a Batch.",
    ),
]

Across = Annotated[
    str | None, Option(metavar="KEY", help="Draw a study as a map, with this key along its width.")
]
Down = Annotated[str | None, Option(metavar="KEY", help="The key along the map's height.")]
Shade = Annotated[
    str | None, Option(metavar="COLUMN", help="The figure that the map shows; by default ever.")
]
