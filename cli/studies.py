"""Commands for studies over seeds and settings."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from interp.cli import options as o
from interp.cli.output import checked_outputs, counting, print_table, show

app = Typer()

_SHOWN = (
    "seeds", "failed", "ever", "ever_low", "ever_high", "final", "final_low", "final_high",
    "onset_step", "consistent_accuracy", "adversarial_accuracy", "test_accuracy", "test_loss",
)  # fmt: skip
_OF_A_MEASURE = ("", "_low", "_high", "_sd", "_median", "_median_low", "_median_high")


@app.command(epilog="Example: interp study imbalance --quick")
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
    quick: Annotated[bool, Option("--quick", help="A small trial, saved as NAME-quick.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate time and disk.")] = False,
    workers: Annotated[int | None, Option(help="Runs at once; by default one per core.")] = None,
    stack: Annotated[
        bool | None,
        Option(help="Train a cell's seeds as one batched model; by default so on a GPU."),
    ] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")] = None,
    name: Annotated[str | None, Option("--name", help="Save it under another name.")] = None,
    settings: o.Set = None,
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
    whole: o.All = False,
) -> None:
    """Train a grid of settings over many seeds, or go on with one."""
    import interp
    from interp.config import assignments
    from interp.studies.design import built_in, read_design, study_file
    from interp.studies.estimate import estimate
    from interp.text.decoding import read_text

    if listing or file is None:
        print_table(
            [{"study": k, "about": read_design(p).description} for k, p in built_in().items()]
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
    show(
        interp.summarise(finished),
        *outputs,
        columns=(*finished.keys, *_SHOWN),
        command="summarise",
        whole=whole,
    )


@app.command(epilog="Example: interp summarise imbalance-quick --compare")
def summarise(
    source: Annotated[
        str,
        Argument(
            metavar="STUDY|FILE.csv",
            help="A study, or what --per-seed saved of one.",
            autocompletion=o.run_names,
        ),
    ],
    per_seed: Annotated[bool, Option("--per-seed", help="One row per seed.")] = False,
    compare: Annotated[
        bool, Option("--compare", help="Test each cell against its baseline.")
    ] = False,
    measure: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A figure to show. Repeat for more.")
    ] = None,
    key: Annotated[str | None, Option(help="Compare along this grid key only.")] = None,
    against: Annotated[
        str | None, Option(metavar="VALUE", help="The key's baseline; by default its first value.")
    ] = None,
    across: o.Across = None,
    down: o.Down = None,
    shade: o.Shade = None,
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
    whole: o.All = False,
) -> None:
    """Give a study's table, without training anything."""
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
            shown = (*result.method["keys"], *(columns or _SHOWN))
    show(result, *outputs, columns=shown, command="summarise", whole=whole)
