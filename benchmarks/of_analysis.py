"""Benchmarks of ablation and patching, against a plain loop of hooks on TransformerLens 3."""

from __future__ import annotations

import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import loky
import torch
from safetensors.torch import load_file
from timing import CORES, Timing, seconds
from torch import Tensor

import interp
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.runs import layout
from interp.runs.run import Run

STORIES = (
    "When {0} and {1} left the library, {2} handed a book to",
    "When {1} and {0} went to the market, {2} gave an apple to",
    "After {0} and {1} got to the station, {2} gave a ticket to",
    "Then, {1} and {0} had a long walk, and {2} gave a drink to",
)
INDIRECT_OBJECTS = [
    {"clean": s.format(a, b, b), "corrupt": s.format(a, b, a), "answer": f" {a}", "wrong": f" {b}"}
    for s in STORIES
    for a, b in (("Anna", "Paul"), ("Tom", "Sarah"))
]


def _patch_head(z: Tensor, hook: Any, head: int, source: Tensor) -> None:
    z[:, :, head] = source[:, :, head]


@torch.no_grad()
def plain_analysis(run: Run, steps: list[int]) -> None:
    """Resample-ablate every head on every split, and patch it both ways on the rule pairs."""
    assert run.dataset is not None
    model = run.model()
    pairs = run.pairs()
    sites = [f"blocks.{layer}.attn.hook_z" for layer in range(run.spec.layers)]

    def each_head(inputs: Tensor, answers: Tensor, cache: dict[str, Tensor]) -> None:
        for site in sites:
            for head in range(run.spec.heads):
                hooks = [(site, partial(_patch_head, head=head, source=cache[site]))]
                logits = model.run_with_hooks(inputs, fwd_hooks=hooks)[:, -1]
                logits.gather(1, answers[:, None]).mean().item()

    for step in steps:
        model.load_state_dict(load_file(run.path / layout.checkpoint(step)), strict=False)
        for batch in run.dataset.splits.values():
            cache = model.run_with_cache(batch.inputs, names_filter=sites)[1]
            each_head(batch.inputs, batch.answers, {site: cache[site].roll(1, 0) for site in sites})
        clean, corrupt = (
            model.run_with_cache(x, names_filter=sites)[1] for x in (pairs.clean, pairs.corrupt)
        )
        each_head(pairs.corrupt, pairs.answer, clean)
        each_head(pairs.clean, pairs.answer, corrupt)


def _analyse(side: str, path: Path, steps: list[int]) -> tuple[float, float]:
    """Return the seconds and peak megabytes that one side takes to analyse `steps`."""
    torch.set_num_threads(1)
    run = interp.load(path)

    def work(chosen: list[int]) -> None:
        if side == "ours":
            interp.survey(run, Ablation(), Patching(), step=chosen, workers=1, cache=False)
        else:
            plain_analysis(run, chosen)

    work(steps[:1])
    peak_unit = 2**20 if sys.platform == "darwin" else 2**10
    return seconds(work, steps), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / peak_unit


def _over_series(plan: list[tuple[str, int]]) -> list[tuple[float, float]]:
    """Return the time and peak memory of each (side, number of checkpoints) in `plan`.

    Each gets one new process per core, with the checkpoints divided among them.
    """
    found = []
    env = {"OPENBLAS_NUM_THREADS": "1", "INTERP_DEVICE": "cpu"}
    with tempfile.TemporaryDirectory() as root:
        settings = {"train.save_every": 1, "train.device": "cpu"}
        run = interp.train("series", None, settings, steps=499, root=root)
        for side, count in plan:
            with loky.ProcessPoolExecutor(CORES, env=env) as pool:
                shares = [run.steps[i:count:CORES] for i in range(CORES)]
                jobs = [pool.submit(_analyse, side, run.path, steps) for steps in shares]
                times, peaks = zip(*(job.result() for job in jobs), strict=True)
            found.append((max(times), max(peaks)))
    return found


def series() -> list[Timing]:
    """Time ablation and patching over 50 checkpoints."""
    ours, theirs = _over_series([("ours", 50), ("theirs", 50)])
    return [("ablation and patching, 50 checkpoints", ours[0], theirs[0], "s")]


def growth() -> list[Timing]:
    """Compare our time and memory on 50 checkpoints and on 500.

    The short series runs before and after the long one, in case the machine's speed drifts.
    """
    before, long, after = _over_series([("ours", 50), ("ours", 500), ("ours", 50)])
    return [
        ("ours on 50, against ours on 500: time", (before[0] + after[0]) / 2, long[0], "s"),
        ("ours on 50, against ours on 500: peak memory", before[1], long[1], "MB"),
    ]


@torch.no_grad()
def plain_patching(model: Any, pairs: list[dict[str, str]]) -> list[float]:
    """Return, for every head, the logit difference that denoising restores and noising loses."""
    clean, corrupt = (model.to_tokens([p[side] for p in pairs]) for side in ("clean", "corrupt"))
    ends = [model.to_tokens(pair["clean"]).shape[1] - 1 for pair in pairs]
    right, wrong = ([model.to_single_token(p[key]) for p in pairs] for key in ("answer", "wrong"))
    sites = [f"blocks.{layer}.attn.hook_z" for layer in range(model.cfg.n_layers)]

    def margin(logits: Tensor) -> float:
        examples = range(len(pairs))
        return (logits[examples, ends, right] - logits[examples, ends, wrong]).mean().item()

    def patched(inputs: Tensor, site: str, head: int, cache: dict[str, Tensor]) -> float:
        hooks = [(site, partial(_patch_head, head=head, source=cache[site]))]
        return margin(model.run_with_hooks(inputs, fwd_hooks=hooks))

    (clean_logits, of_clean), (corrupt_logits, of_corrupt) = (
        model.run_with_cache(inputs, names_filter=sites) for inputs in (clean, corrupt)
    )
    moved = []
    for site in sites:
        for head in range(model.cfg.n_heads):
            moved.append(patched(corrupt, site, head, of_clean) - margin(corrupt_logits))
            moved.append(margin(clean_logits) - patched(clean, site, head, of_corrupt))
    return moved


def gpt2() -> list[Timing]:
    """Time patching every head of GPT-2, which is downloaded if necessary.

    Neither time includes loading. Ours includes our checks of the model.
    """
    from transformer_lens import HookedTransformer

    model = HookedTransformer.from_pretrained("gpt2", device="cpu", center_unembed=False)
    start = time.perf_counter()
    ours = [row["raw"] for row in interp.patch(model, pairs=INDIRECT_OBJECTS, cache=False).rows]
    between = time.perf_counter()
    theirs = plain_patching(model, INDIRECT_OBJECTS)
    times = between - start, time.perf_counter() - between
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    return [("patching every head of GPT-2 both ways, 8 pairs", *times, "s")]


PARTS = (series, growth, gpt2)
