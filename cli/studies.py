"""The commands that train and summarise studies over seeds and settings."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import checked_outputs, counting, print_table, show

if TYPE_CHECKING:
    from interp.results import Result

app = Typer()

_SHOWN = (
    "seeds", "failed", "ever", "ever_low", "ever_high", "final", "final_low", "final_high",
    "onset_step", "consistent_accuracy", "adversarial_accuracy", "test_accuracy", "test_loss",
    "test_excess_loss", "test_explained", "leader", "leader_seeds", "lead_step",
)  # fmt: skip
"""The columns of a summary that the terminal shows by default."""
_OF_A_MEASURE = ("", "_low", "_high", "_sd", "_median", "_median_low", "_median_high")
"""The endings of the columns that are shown for each `--measure`."""


@app.command(rich_help_panel=Question.SEEDS, epilog="Example: interp study imbalance --quick")
def study(
    file: Annotated[
        str | None,
        Argument(
            metavar="NAME|FILE.toml",
            help="A built-in study, or your own file.",
            autocompletion=o.study_names,
        ),
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the built-in studies.")] = False,
    printing: Annotated[bool, Option("--print", help="Print the study's file, to copy.")] = False,
    quick: Annotated[bool, Option("--quick", help="Run a small version, as NAME-quick.")] = False,
    dry_run: o.DryRunOption = False,
    workers: o.TrainingWorkersOption = None,
    stack: o.StackOption = None,
    cluster: o.TrainingClusterOption = None,
    name: Annotated[str | None, Option("--name", help="Save the study under this name.")] = None,
    settings: o.SetOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Train a grid of settings over many seeds, or resume one."""
    import interp
    from interp.config import assignments
    from interp.studies.design import built_in_studies, read_design, study_file
    from interp.studies.estimate import estimate
    from interp.text.decoding import read_text

    if listing or file is None:
        print_table(
            [
                {"study": k, "about": read_design(p).description}
                for k, p in built_in_studies().items()
            ]
        )
        return
    if printing:
        print(read_text(study_file(file)), end="")
        return
    outputs = checked_outputs(json, csv, plot)
    given = assignments(settings or []) | ({"name": name} if name else {})
    common: dict[str, Any] = {"quick": quick, "workers": workers, "root": root}
    common["outputs"] = (csv, plot)
    if dry_run:
        with counting("trial steps"):
            result = estimate(file, given, **common)
        show(result, *outputs)
        return
    with counting("runs", logged=True) as progress:
        finished = interp.run_study(
            file, given, progress=progress, cluster=cluster, stack=stack, **common
        )
    summary = interp.summarise(finished)
    show(summary, *outputs, shown=(*finished.keys, *_usual_columns(summary)), whole=whole)


def _usual_columns(summary: "Result") -> list[str]:
    """Return the columns of a summary to show by default, with the figures of its own measures."""
    from interp.studies.table_columns import are_scored_by_loss

    columns = list(_SHOWN)
    if are_scored_by_loss(summary.rows):
        columns = [name for name in columns if not name.startswith(("ever", "final"))]
    for name in summary.method.get("measured", ()):
        columns += [name, f"{name}_low", f"{name}_high"]
        # Where some seeds lack the figure, the table says how many have it.
        if any(row.get(f"{name}_seeds", row["seeds"]) < row["seeds"] for row in summary.rows):
            columns.append(f"{name}_seeds")
    return columns


@app.command(
    rich_help_panel=Question.SEEDS, epilog="Example: interp summarise imbalance-quick --compare"
)
def summarise(
    source: Annotated[
        str,
        Argument(
            metavar="STUDY|FILE.csv",
            help="A study, or a CSV file that was saved with --per-seed.",
            autocompletion=o.run_names,
        ),
    ],
    per_seed: Annotated[bool, Option("--per-seed", help="Print one row per seed.")] = False,
    compare: Annotated[
        bool, Option("--compare", help="Test each cell against its baseline.")
    ] = False,
    measure: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to show. Repeat for more.")
    ] = None,
    key: Annotated[str | None, Option(help="Compare along this grid key only.")] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="VALUE", help="The value of --key to use as the baseline; by default its first."
        ),
    ] = None,
    across: o.AcrossOption = None,
    down: o.DownOption = None,
    shade: o.ShadeOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Print a study's table, without training anything."""
    import interp
    from interp.errors import UsageError, one_of

    outputs = checked_outputs(json, csv, plot)
    if (across or down or shade) and (per_seed or compare or not plot):
        raise UsageError(
            "--across, --down and --shade draw a map: give --plot FILE, and neither --per-seed "
            "nor --compare."
        )
    if (per_seed and compare) or ((key or against) and not compare):
        raise UsageError("--key and --against go with --compare, and --per-seed goes without it.")
    shown: tuple[str, ...] = ()
    measures = measure or ()
    with counting("seeds"):
        if per_seed:
            result = interp.per_seed(source, measures=measures, root=root)
        elif compare:
            result = interp.compare(source, measures=measures, key=key, against=against, root=root)
        else:
            result = interp.summarise(source, across=across, down=down, shade=shade, root=root)
            chosen = [one_of("measure", name, result.rows[0]) for name in measures]
            columns = [name + end for name in chosen for end in _OF_A_MEASURE]
            shown = (*result.method["keys"], *(columns or _usual_columns(result)))
    show(result, *outputs, shown=shown, whole=whole)
