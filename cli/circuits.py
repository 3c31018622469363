"""Commands about how parts connect, what they represent, and what changed."""

from typing import Annotated

from typer import Argument, Option, Typer

from interp.cli import options as o
from interp.cli.output import analyse, checked_outputs, show

app = Typer()


@app.command(epilog="Example: interp diff run42@saturation run42@last")
def diff(
    first: Annotated[
        str, Argument(metavar="RUN[@STEP]", help="The earlier checkpoint, or a series.")
    ],
    second: Annotated[str, Argument(metavar="RUN[@STEP]", help="The one to compare it with.")],
    data: o.Data = None,
    split: o.Split = None,
    swap: Annotated[
        bool | None, Option(help="Swap weights; by default, whenever the runs are related.")
    ] = None,
    smallest_gap: o.SmallestGap = 0.5,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Find which weights made the difference between two checkpoints."""
    import interp

    outputs = checked_outputs(json, csv, plot)
    own = {"data": data, "split": split, "swap": swap, "smallest_gap": smallest_gap, "seed": seed}
    show(interp.diff(first, second, backend=backend, root=root, **own), *outputs)


@app.command("path-patch", epilog="Example: interp path-patch --ckpt run42 --receiver 1.0.v")
def path_patch(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    receiver: Annotated[
        str, Option(help="logits, mlp1, a head's input such as 1.0.q, or all; several with commas.")
    ] = "logits",
    sender: Annotated[
        str, Option(help="embed, mlp0, a head such as 0.1, or all; several with commas.")
    ] = "all",
    pairs: o.Pairs = "rule",
    smallest_gap: o.SmallestGap = 0.5,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Patch only the direct path from one part to another."""
    analyse("path_patch", locals())


@app.command(epilog="Example: interp circuit --ckpt run42 --plot circuit.svg")
def circuit(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    keep: Annotated[float, Option(help="The share of the behaviour to keep.")] = 0.9,
    pairs: o.Pairs = "rule",
    search: Annotated[
        str, Option(metavar="auto|exact|gradients", help="Exact patching, or edge attribution.")
    ] = "auto",
    examples: o.Examples = 256,
    controls: Annotated[int, Option(help="Random circuits to compare with.")] = 20,
    integration_steps: Annotated[
        int | None, Option(help="Behind the attributions: by default 32, or 8 past 200 edges.")
    ] = None,
    smallest_gap: o.SmallestGap = 0.5,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Find a small set of edges that keeps the behaviour."""
    analyse("circuit", locals())


@app.command(epilog="Example: interp attribute --ckpt run42")
def attribute(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    data: o.Data = None,
    split: o.Split = None,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Split the logit difference among the parts, beside their total effects."""
    analyse("attribute", locals())


@app.command("logit-lens", epilog="Example: interp logit-lens --ckpt run42")
def logit_lens(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    data: o.Data = None,
    split: o.Split = None,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Read the answer off the residual stream after each layer."""
    analyse("logit_lens", locals())


@app.command(epilog="Example: interp decode --ckpt run42 --feature shortcut")
def decode(
    ckpt: o.Ckpt = None,
    model: o.Model = None,
    feature: Annotated[
        str | None, Option(help="The task's features to read, with commas; by default all.")
    ] = None,
    data: o.Data = None,
    split: o.Split = None,
    examples: o.Examples = 1024,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    root: o.Root = None,
    json: o.Json = False,
    csv: o.Csv = None,
    plot: o.Plot = None,
) -> None:
    """Fit linear probes for a task's features at each layer."""
    analyse("decode", locals())
