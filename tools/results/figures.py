"""Redraw the pictures in docs/results: `python tools/results/figures.py NAME...`.

The names in `FROM_CSV` need only the saved CSV files. Any other name needs its study's runs.
"""

from __future__ import annotations

import shlex
import sys
from functools import partial

import decided_findings
import pandas as pd
import torch
from cells import REPOSITORY, RESULTS, saved
from matplotlib.figure import Figure

import interp
from interp.charts import style
from interp.charts.circuit import circuit_figure
from interp.charts.draw import draw
from interp.charts.export import save_figure
from interp.charts.phases import phase_diagram
from interp.charts.views import View
from interp.digests import file_digest, tensor_digest
from interp.probes.spectra.spectrum import Spectrum
from interp.reports.training import CURVES, curve_rows


def _save(figure: Figure, name: str) -> None:
    """Save a picture, with the command and a digest of the results' CSV files in its metadata."""
    files = sorted(RESULTS.glob("*.csv"))
    origin = {
        "made_by": shlex.join(["python", "tools/results/figures.py", *sys.argv[1:]]),
        "results_digest": tensor_digest({}, [file_digest(file) for file in files]),
    }
    save_figure(figure, RESULTS / f"{name}.png", origin=origin)


def run42() -> None:
    run = interp.load(REPOSITORY / "checkpoints" / "run42")
    patched = interp.patch(run, pairs="all", step="all").where(direction="noise")
    maps = View("effect", "patching effect", panels=("pairs",), style="map", limits=(-1, 1))
    table = pd.DataFrame([*curve_rows(run), *patched]).dropna(how="all", axis=1)
    _save(draw(table, [CURVES[0], maps]), "run42")
    routes = interp.patch(run, pairs="all", step="all", at=["0.*.pattern", "0.*.v"])
    lines = View("effect", "share of the gap", ("at",), ("pairs",), interval=("low", "high"))
    _save(draw(pd.DataFrame(routes.where(direction="noise")), [lines]), "run42-route")
    circuits = interp.circuit(run, pairs="all", step=[256, 2000])
    found = [row for row in circuits.rows if row["sender"]]
    circuits.to_csv(RESULTS / "run42-circuits.csv")
    _save(circuit_figure(found), "run42-circuits")
    interp.diff(f"{run.path}@256", run).to_csv(RESULTS / "run42-diff.csv")


def curves(name: str) -> None:
    """Held-out accuracy, with a panel for each cell of a study and a line for each seed."""
    study = interp.load_study(name)
    runs = zip(study.finished, study.runs, strict=True)
    table = pd.concat(
        run.metrics.assign(**member.labels, accuracy=run.metrics[f"{run.goal}_accuracy"])
        for member, run in runs
    )
    goals = {run.goal for run in study.runs}
    split = "held-out" if len(goals) > 1 else goals.pop()
    view = View("accuracy", f"{split} accuracy", (), limits=(0, 1))
    figure = draw(table, [view], study.keys)
    longest, *others = sorted(figure.axes, key=lambda axes: -axes.get_xlim()[1])
    for axes in others:
        axes.sharex(longest)
    _save(figure, name)


def rates(name: str, series: str = "arm", x: str = "step") -> None:
    """The share of seeds that reach the rule: as bars, or as lines if `x` is a key of the study."""
    view = View(
        "ever_rate",
        "share of seeds that reach 100%",
        (series,),
        x=x,
        interval=("ever_low", "ever_high"),
        limits=(0, 1),
    )
    table = interp.summarise(RESULTS / f"{name}.csv").table
    _save(draw(table, [view]), name)


def ratio_map(name: str) -> None:
    summary = interp.summarise(
        RESULTS / f"{name}.csv", across="task.ratio", down="model.init_scale"
    )
    summary.plot(RESULTS / f"{name}.png")


def boolean_gap() -> None:
    sizes = saved("boolean-gap").groupby("task.examples")
    figure, axes = style.panels(len(sizes))
    for ax, (examples, runs) in zip(axes, sizes, strict=True):
        for colour, (sam, own) in zip(style.PALETTE, runs.groupby("train.sam"), strict=False):
            name = "SAM" if sam else "plain"
            ax.loglog(
                own.trace, own.generalisation_gap, "o", markersize=4, color=colour, label=name
            )
        ax.set(xlim=(30, 4000), ylim=(2e-4, 4))
        style.label(ax, "trace of the Hessian", "generalisation gap", f"{examples} examples")
    style.legend(axes[-1], "training")
    _save(figure, "boolean-gap")


def grokking_progress() -> None:
    """Measure the progress measures and the key irreps of every checkpoint, and save them."""
    probes = Spectrum(), Spectrum(view="progress")
    shares, progress = interp.survey(interp.load_study("grokking"), *probes, step="all")
    keys = shares.table.query("site == 'embed' and key == True").groupby(["arm", "seed"]).irrep
    named = keys.agg(lambda irreps: ", ".join(map(str, irreps.unique()))).rename("key_irreps")
    listed = progress.table.join(named, on=["arm", "seed"])
    listed.to_csv(RESULTS / "grokking-progress.csv", index=False)


def grokking_z113() -> None:
    """Draw the held-out accuracy and the four losses of the first seed on Z113."""
    progress = saved("grokking-progress").query("arm == 'Z113' and seed == 0")
    losses = progress.filter(regex="step|_loss").melt("step", var_name="loss")
    losses["loss"] = losses.loss.str.removesuffix("_loss").str.replace("_", " ")
    views = [
        View("held_out_accuracy", "held-out accuracy", (), where={"seed": 0}, limits=(0, 1)),
        View("value", "loss", ("loss",), log=True),
    ]
    _save(draw(pd.concat([losses, progress]), views), "grokking-Z113")


def imbalance() -> None:
    """Draw the share of seeds that reach the rule, for each depth and ratio."""
    table = interp.summarise(RESULTS / "imbalance.csv").table
    table["depth"] = table["model.layers"].map({1: "one layer", 2: "two layers"})
    table["shortcut right on"] = table["task.ratio"].map("{:.0%}".format)
    view = View(
        "ever_rate",
        "share of seeds that reach 100%",
        ("shortcut right on",),
        ("depth",),
        interval=("ever_low", "ever_high"),
        limits=(0, 1),
    )
    _save(draw(table, [view]), "imbalance")


def induction_distances() -> None:
    """Find where the models that solve `repeat` attend, counted from a token's earlier copy."""
    study = interp.load_study("induction")
    rows = []
    for member, run in zip(study.finished, study.runs, strict=True):
        if run.goal == "adversarial" and run.events["onset"] is not None:
            rows.append(member.labels | _favourite_distance(run))
    pd.DataFrame(rows).to_csv(RESULTS / "induction-distances.csv", index=False)


def _favourite_distance(run: interp.Run) -> dict[str, float]:
    """The head and the distance after a scored token's earlier copy that get most attention."""
    batch = run.data("adversarial")
    _, cache = run.model().run_with_cache(batch.inputs)
    asked = batch.inputs.gather(1, batch.positions)
    earlier_copy = (batch.inputs[:, None] == asked[..., None]).int().argmax(-1)
    distances = torch.arange(batch.length) - earlier_copy[..., None]
    attention = cache["pattern", 1].take_along_dim(batch.positions[:, None, :, None], dim=2)
    masses = {
        (head, distance): float((attention[:, head] * (distances == distance)).sum(-1).mean())
        for head in range(attention.shape[1])
        for distance in range(-batch.length, batch.length)
    }
    (head, distance), mass = max(masses.items(), key=lambda item: item[1])
    return {"head": head, "distance": distance, "attention": round(mass, 4)}


def decided() -> None:
    """The decided share of the escape at each step, with its interval."""
    table = pd.DataFrame(decided_findings.shares_by_step())
    view = View("decided", "decided share", (), interval=("low", "high"), limits=(0, 1))
    _save(draw(table, [view]), "decided")


def markov_chains() -> None:
    """The leading algorithm, over the number of chains and the step."""
    rows = saved("markov-chains-map").to_dict("records")
    _save(phase_diagram(rows, ["task.chains"]), "markov-chains")


FROM_RUNS = {
    "run42": run42,
    "grokking-progress": grokking_progress,
    "induction-distances": induction_distances,
}
FROM_CSV = {
    "imbalance": imbalance,
    "grokking-Z113": grokking_z113,
    "pathway": partial(rates, "pathway"),
    "modulo-3": partial(rates, "modulo-3", "task.name", "task.ratio"),
    "imbalance-map": partial(ratio_map, "imbalance-map"),
    "boolean-gap": boolean_gap,
    "decided": decided,
    "markov-chains": markov_chains,
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        (FROM_RUNS | FROM_CSV).get(name, partial(curves, name))()
