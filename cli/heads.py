"""Commands about single heads."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from interp.cli import options as o
from interp.cli.output import analyse, checked_outputs, counting, show

app = Typer()


@app.command(epilog="Example: interp ablate --ckpt run42 --metric accuracy")
def ablate(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    mode: o.Mode = "resample",
    metric: Annotated[
        str, Option(metavar="logit-diff|loss|accuracy|kl", help="What to measure.")
    ] = "logit-diff",
    layer: o.Layer = None,
    head: o.Head = None,
    data: o.Data = None,
    split: o.Split = None,
    fold: Annotated[bool, Option("--fold", help="Fold LayerNorm and value biases first.")] = False,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Remove each head in turn, and measure what is lost."""
    analyse("ablate", locals())


@app.command(epilog="Example: interp patch --ckpt run42 --layer 1")
def patch(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    pairs: o.Pairs = "rule",
    site: Annotated[
        str, Option(help="Per head: z, q, k, v. Whole: resid_pre, resid_post, attn_out, mlp_out.")
    ] = "z",
    layer: o.Layer = None,
    head: o.Head = None,
    by_position: Annotated[bool, Option("--by-position", help="One position at a time.")] = False,
    smallest_gap: o.SmallestGap = 0.5,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Swap activations between paired inputs, both ways."""
    analyse("patch", locals())


@app.command(epilog="Example: interp fingerprint --ckpt run42@all --layer 0")
def fingerprint(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    basis: Annotated[
        str, Option(metavar="activations|weights", help="Where the circuits come from.")
    ] = "activations",
    layer: o.Layer = None,
    head: o.Head = None,
    data: o.Data = None,
    split: o.Split = None,
    permutations: Annotated[int, Option(help="How many make each null.")] = 2000,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Rank each head's QK and OV circuits against token features."""
    analyse("fingerprint", locals())


@app.command(epilog="Example: interp heads --ckpt run42@all")
def heads(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    min_drop: Annotated[float, Option(help="Accuracy that ablating a robust head costs.")] = 0.1,
    min_effect: Annotated[float, Option(help="The patching effect needed both ways.")] = 0.2,
    mode: o.Mode = "resample",
    layer: o.Layer = None,
    head: o.Head = None,
    data: o.Data = None,
    pairs: o.Pairs = "rule",
    shortcut_pairs: Annotated[
        Path | None, Option(metavar="FILE", help="Your own shortcut pairs, as for --pairs.")
    ] = None,
    smallest_gap: o.SmallestGap = 0.5,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Say which heads carry the rule, and which the shortcut."""
    analyse("heads", locals())


@app.command(epilog="Example: interp conflict --ckpt run42@saturation")
def conflict(
    ckpt: o.NeededCkpt,
    examples: o.Examples = None,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Compare the gradients of consistent and adversarial examples."""
    analyse("conflict", locals())


@app.command(epilog="Example: interp probe mine.py:norm --ckpt run42@all")
def probe(
    measurement: Annotated[
        str, Argument(metavar="FILE.py:NAME", help="A function of a model, or a Probe.")
    ],
    ckpt: o.NeededCkpt,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Apply your own measurement."""
    import interp
    from interp.runs.locate import find

    outputs = checked_outputs(json, csv, plot)
    source, step = find(ckpt, root)
    with counting("checkpoints") as progress:
        common = {"backend": backend, "progress": progress}
        result = interp.over_steps(source, measurement, step=step or "last", **common)
    show(result, *outputs)
