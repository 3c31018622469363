"""Commands for groups, Boolean functions and training curves."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from interp.cli import options as o
from interp.cli.output import analyse, checked_outputs, show

app = Typer()


@app.command(epilog="Example: interp spectrum --ckpt z113@all --view progress")
def spectrum(
    ckpt: o.NeededCkpt,
    view: Annotated[
        str | None,
        Option(
            help="Groups: irreps, progress, knockout, neurons, cosets. "
            "Boolean functions: terms, degrees, mechanism. By default the first."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(help="What makes an irrep key (0.005), or a term worth listing (0.02)."),
    ] = None,
    queries: Annotated[
        int | None, Option(help="Estimate from this many inputs; by default, only past 20 bits.")
    ] = None,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Decompose a model over a group's irreps, or over parities."""
    analyse("spectrum", locals())


@app.command(epilog="Example: interp sharpness --ckpt run42 --examples 256")
def sharpness(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    data: o.Data = None,
    split: o.Split = None,
    examples: o.Examples = 1024,
    draws: Annotated[int, Option(help="Random directions for the trace and the noise.")] = 32,
    sigma: Annotated[float, Option(help="The standard deviation of the weight noise.")] = 0.01,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Measure how sharp the loss's minimum is."""
    analyse("sharpness", locals())


@app.command(epilog="Example: interp bound --ckpt run42 --draws 50")
def bound(
    ckpt: o.NeededCkpt,
    delta: Annotated[float, Option(help="The chance that a bound fails.")] = 0.05,
    subgaussian: Annotated[
        float, Option(help="The constant that the paper's bound assumes.")
    ] = 0.01,
    draws: Annotated[int, Option(help="Perturbed models behind the certificate.")] = 2000,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Bound the test loss, by PAC-Bayes."""
    analyse("bound", locals())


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
    print(f"Saved {run.path}, with a test loss of {run.history[-1]['test_loss']:.2g}.")


@app.command(epilog="Example: interp grok run42")
def grok(
    source: Annotated[
        str | None, Argument(metavar="RUN|STUDY|FILE.csv", help="Whose curves to judge.")
    ] = None,
    ckpt: o.Ckpt = None,
    train: Annotated[str | None, Option(metavar="COLUMN", help="The training curve.")] = None,
    test: Annotated[str | None, Option(metavar="COLUMN", help="The held-out curve.")] = None,
    gap: Annotated[float, Option(help="How far test must lag once training has converged.")] = 0.15,
    close: Annotated[float, Option(help="How near counts as converged, or as joined.")] = 0.05,
    rise: Annotated[float, Option(help="The smallest late rise that counts.")] = 0.1,
    delay: Annotated[float, Option(help="The least ratio of alpha1 to alpha0.")] = 2.0,
    hold: Annotated[
        float, Option(help="How long test must stay up, as a share of alpha1 - alpha0.")
    ] = 0.1,
    patience: Annotated[int, Option(help="Evaluations that early stopping would wait.")] = 10,
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Say whether a training curve groks, and when."""
    import interp

    if (source is None) == (ckpt is None):
        raise interp.UsageError("Name one run, study or CSV file, as in: interp grok run42.")
    outputs = checked_outputs(json, csv, plot)
    limits: dict[str, Any] = {"gap": gap, "close": close, "rise": rise, "delay": delay}
    limits |= {"hold": hold, "patience": patience}
    show(interp.grok(source or ckpt, train=train, test=test, root=root, **limits), *outputs)


@app.command(epilog="Example: interp milestones --ckpt run42")
def milestones(
    ckpt: o.NeededCkpt,
    budget: Annotated[int | None, Option(help="The steps that the integral covers.")] = None,
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
) -> None:
    """Give onset, confirmation, integral and drawdown."""
    import interp

    outputs = checked_outputs(json, csv, None)
    show(interp.milestones(ckpt, budget=budget, root=root), *outputs)
