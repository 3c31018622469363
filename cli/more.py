"""Commands that are neither a registered analysis nor about storing runs."""

from typing import Annotated

from typer import Argument, Option, Typer

from interp.cli import options as o
from interp.cli.output import checked_outputs, counting, say, show

app = Typer()


@app.command(epilog="Example: interp probe mine.py:norm --ckpt run42@all")
def probe(
    measurement: Annotated[
        str, Argument(metavar="FILE.py:NAME", help="A function of a model, or a Probe.")
    ],
    ckpt: o.NeededCkpt,
    backend: o.Backend = "auto",
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    cache: o.Cache = None,
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
    whole: o.All = False,
) -> None:
    """Apply your own measurement."""
    import interp
    from interp.runs.locate import find_source

    outputs = checked_outputs(json, csv, plot)
    source, step = find_source(ckpt, root)
    with counting("checkpoints") as progress:
        result = interp.over_steps(
            source,
            measurement,
            step=step or "last",
            backend=backend,
            progress=progress,
            workers=workers,
            cluster=cluster,
            cache=cache,
        )
    show(result, *outputs, command="probe", whole=whole)


@app.command(epilog="Example: interp milestones --ckpt run42")
def milestones(
    ckpt: o.NeededCkpt,
    budget: Annotated[int | None, Option(help="The steps that the integral covers.")] = None,
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    whole: o.All = False,
) -> None:
    """Give onset, confirmation, integral and drawdown."""
    import interp

    outputs = checked_outputs(json, csv, None)
    result = interp.milestones(ckpt, budget=budget, root=root)
    show(result, *outputs, command="milestones", whole=whole)


@app.command(epilog="Example: interp construct --name built --set task.bits=12 --set task.degree=3")
def construct(
    name: o.Name,
    settings: o.Set = None,
    ckpt: Annotated[
        str | None, Option("--ckpt", metavar="RUN", help="Build the function that this run learns.")
    ] = None,
    logit: Annotated[float, Option(help="The attention logit, in units of ln T.")] = 8,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    root: o.Root = None,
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
