"""What users write today: plain loops over a `HookedTransformer`, on TransformerLens 3."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy

from interp.models.lens import to_lens
from interp.runs import layout
from interp.runs.run import Run


def train(like: Run, folder: Path) -> None:
    """The training of `like`: its model, data, optimiser, evaluations and checkpoints."""
    settings, data = like.config["train"], like.dataset
    assert data is not None
    model, examples = to_lens(like.network(0)), data.splits["train"]
    decay = {key: settings[key] for key in ("lr", "betas", "weight_decay")}
    optimiser = torch.optim.AdamW(model.parameters(), fused=True, **decay)
    scored = data.splits | {"train": examples[: settings["eval_examples"]]}
    for step in range(settings["steps"] + 1):
        if step % settings["eval_every"] == 0 or step == settings["steps"]:
            with torch.no_grad():
                for batch in scored.values():
                    logits = model(batch.inputs)[:, -1]
                    cross_entropy(logits, batch.answers).item()
                    (logits.argmax(-1) == batch.answers).float().mean().item()
        if step in like.steps:
            save_file(
                {k: w.detach().contiguous() for k, w in model.named_parameters()},
                folder / f"{step}",
            )
        if step < settings["steps"]:
            rows = torch.randperm(len(examples))[: settings["batch"]]
            optimiser.zero_grad()
            cross_entropy(model(examples.inputs[rows])[:, -1], examples.answers[rows]).backward()
            optimiser.step()


def _put(z: Tensor, hook: Any, head: int, source: Tensor) -> None:
    z[:, :, head] = source[:, :, head]


@torch.no_grad()
def analyse(run: Run, steps: list[int]) -> None:
    """Resample ablation of every head on every split, and patching both ways on the rule pairs."""
    assert run.dataset is not None
    model, pairs = run.model(), run.pairs()
    sites = [f"blocks.{layer}.attn.hook_z" for layer in range(run.spec.layers)]

    def each_head(inputs: Tensor, answers: Tensor, cache: dict[str, Tensor]) -> None:
        for site in sites:
            for head in range(run.spec.heads):
                hooks = [(site, partial(_put, head=head, source=cache[site]))]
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
