"""Training, beside a plain loop over a `HookedTransformer` on TransformerLens 3."""

from __future__ import annotations

import tempfile
from pathlib import Path

import loky
import torch
from safetensors.torch import save_file
from timing import CORES, Row, seconds
from torch.nn.functional import cross_entropy

import interp
from interp.models.lens import to_lens
from interp.runs.run import Run

TRAININGS = {"max-parity": ("max-parity", 320), "Z113": ("group", 50)}


def plain_training(like: Run, folder: Path) -> None:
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


def _train(side: str, task: str, steps: int, threads: int) -> float:
    """Imports and compilation are left out on both sides, by a short run first."""
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as root:
        settings = {"train.device": "cpu"}
        warm = interp.train("warm", task, settings, steps=2, root=root)
        if side == "ours":
            return seconds(interp.train, "timed", task, settings, steps=steps, root=root)
        like = interp.train("like", task, settings, steps=steps, root=root)
        plain_training(warm, Path(root))
        return seconds(plain_training, like, Path(root))


def training() -> list[Row]:
    rows = []
    with loky.ProcessPoolExecutor(CORES, env={"OPENBLAS_NUM_THREADS": "1"}) as pool:

        def per_step(side: str, task: str, steps: int, processes: int) -> float:
            jobs = [
                pool.submit(_train, side, task, steps, CORES // processes) for _ in range(processes)
            ]
            return 1000 / sum(steps / job.result() for job in jobs)

        for name, (task, steps) in TRAININGS.items():
            theirs = min(per_step("theirs", task, steps, processes) for processes in {1, CORES})
            rows.append(
                (f"training {name}", per_step("ours", task, steps, CORES), theirs, "ms per step")
            )
    return rows


PARTS = (training,)
