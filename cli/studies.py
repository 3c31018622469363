"""The commands that train and summarise studies over seeds and settings."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option, Typer

from interp.analysis.questions import Question
from interp.cli import options as o
from interp.cli.output import Outputs, counting, show

app = Typer()

_OF_A_MEASURE = ("", "_low", "_high", "_sd", "_median", "_median_low", "_median_high")
"""The endings of the columns that are shown for each `--measure`."""


@app.command(rich_help_panel=Question.SEEDS, epilog="Example: interp study imbalance --quick")
def study(
    file: Annotated[
        str | None,
        Argument(
            metavar="NAME|FILE.toml",
            help="The study to run: your own TOML file, the name of a built-in study, or the name "
            "of one that you have stored. If a built-in and a stored study have the same "
            "name, this means the built-in one, and the stored one needs its folder.",
            autocompletion=o.study_names,
        ),
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the built-in studies.")] = False,
    printing: Annotated[
        bool,
        Option(
            "--print",
            help="Print the study's settings as a TOML file that you can copy and edit, and train "
            "nothing.",
        ),
    ] = False,
    quick: Annotated[
        bool,
        Option(
            "--quick", help="Run a small, fast version of the study, and store it as NAME-quick."
        ),
    ] = False,
    dry_run: o.DryRunOption = False,
    workers: o.TrainingWorkersOption = None,
    stack: o.StackOption = None,
    cluster: o.TrainingClusterOption = None,
    name: Annotated[str | None, Option("--name", help="Save the study under this name.")] = None,
    settings: o.SetOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Train many seeds for each combination of some settings, or resume such a study."""
    import interp
    from interp.config import assignments
    from interp.studies.estimate import estimate
    from interp.studies.sources import built_in_table, find_design

    outputs = Outputs(json, csv, latex, plot, whole)
    if listing or file is None:
        show(built_in_table(), replace(outputs, plot=None, whole=True))
        return
    if printing:
        print(find_design(file, root, only_reading=True).text(), end="")
        return
    given = assignments(settings or []) | ({"name": name} if name else {})
    common: dict[str, Any] = {"quick": quick, "workers": workers, "root": root}
    common["outputs"] = outputs.files
    if dry_run:
        with counting("trial steps"):
            result = estimate(file, given, **common)
        show(result, outputs)
        return
    with counting("runs", logged=True) as progress:
        finished = interp.run_study(
            file, given, progress=progress, cluster=cluster, stack=stack, **common
        )
    show(interp.summarise(finished), outputs)


@app.command(
    rich_help_panel=Question.SEEDS, epilog="Example: interp summarise imbalance-quick --compare"
)
def summarise(
    source: Annotated[
        str,
        Argument(
            metavar="STUDY|FILE.csv",
            help="A stored study's name, or a CSV file that was saved from it with --per-seed "
            "--csv.",
            autocompletion=o.run_names,
        ),
    ],
    per_seed: Annotated[
        bool,
        Option(
            "--per-seed",
            help="Print one row for each seed, instead of one for each combination of settings.",
        ),
    ] = False,
    compare: Annotated[
        bool,
        Option(
            "--compare",
            help="Test each combination of settings against a baseline that differs from it in "
            "one setting.",
        ),
    ] = False,
    measure: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Show or compare only this figure, such as onset_step. Repeat the option for "
            "more.",
        ),
    ] = None,
    key: Annotated[
        str | None,
        Option(
            help="With --compare, compare only the values of this one setting, such as task.ratio."
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="VALUE",
            help="With --compare, the value of the setting --key that serves as the baseline. The "
            "default is the first value that the study lists.",
        ),
    ] = None,
    across: o.AcrossOption = None,
    down: o.DownOption = None,
    shade: o.ShadeOption = None,
    root: o.RootOption = None,
    json: o.JsonOption = False,
    csv: o.CsvOption = None,
    latex: o.LatexOption = None,
    plot: o.PlotOption = None,
    whole: o.AllOption = False,
) -> None:
    """Summarise a stored study's results over its seeds, without training anything."""
    import interp
    from interp.errors import UsageError, one_of

    outputs = Outputs(json, csv, latex, plot, whole)
    if (across or down or shade) and (per_seed or compare or not plot):
        raise UsageError(
            "--across, --down and --shade draw a map: give --plot FILE, and neither --per-seed "
            "nor --compare."
        )
    if (per_seed and compare) or ((key or against) and not compare):
        raise UsageError("--key and --against go with --compare, and --per-seed goes without it.")
    measures = measure or ()
    with counting("seeds"):
        if per_seed:
            result = interp.per_seed(source, measures=measures, root=root)
        elif compare:
            result = interp.compare(source, measures=measures, key=key, against=against, root=root)
        else:
            result = interp.summarise(source, across=across, down=down, shade=shade, root=root)
            if chosen := [one_of("measure", name, result.rows[0]) for name in measures]:
                columns = (name + end for name in chosen for end in _OF_A_MEASURE)
                result = replace(result, shown=(*result.keys, *columns))
    show(result, outputs)
