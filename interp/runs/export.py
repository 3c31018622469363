"""A checkpoint as a file that TransformerLens loads with no help from us."""

from __future__ import annotations

import json
from pathlib import Path

from safetensors.torch import save

from interp.errors import UsageError, hide_traceback
from interp.models.lens.config import lens_config
from interp.models.weights.layouts import hooked_buffers, to_hooked
from interp.outputs import check_outputs, write_output
from interp.runs.layout import Folder, run_folder
from interp.runs.locate import Name, find_run
from interp.runs.run import Run
from interp.runs.series import Steps


@hide_traceback
def export(
    source: Name | Run,
    out: str | Path,
    *,
    step: Steps = None,
    overwrite: bool = False,
    root: Folder = None,
    without_clamps: bool = False,
) -> Path:
    """Save a `HookedTransformer` state dict as safetensors.

    The file's metadata holds the `HookedTransformerConfig` arguments under `config`, as JSON. A
    model built from them loads the file strictly.

    Args:
        source: A run, or its name, perhaps with `@STEP`.
        out: The file to write, which ends in `.safetensors`.
        step: One step, `first`, `last`, or an event's name. By default the last.
        overwrite: Whether to replace a file that exists.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        without_clamps: Whether to export the bare weights of a model that has a clamp. No state
            dict can hold one, so they are another model.
    """
    run, suffix = find_run(source, root)
    path, spec = Path(out), run.spec
    if path.suffix != ".safetensors":
        raise UsageError(f"Export writes safetensors: name the file {path.stem}.safetensors.")
    check_outputs([path], stores=[run_folder(root)])
    if path.exists() and not overwrite:
        raise UsageError(f"{path} already exists. Choose another name, or add --overwrite.")
    tensors = run.weights(step := suffix if step is None else step)
    if (clamps := ", ".join(run.clamps(step))) and not without_clamps:
        raise UsageError(
            f"{run.title} has the clamp {clamps}, which no state dict can hold. In Python, "
            "run.model() keeps it. For the bare weights, add --without-clamps."
        )
    run.warn_if_clamped(step, "the exported file")
    about = {"spec": spec.model_dump_json()}
    if "parameters" in run.record:
        about["parameters"] = json.dumps(run.record["parameters"])
    if spec.kind == "transformer":
        about["config"] = json.dumps(lens_config(spec))
        tensors = to_hooked(spec, tensors) | hooked_buffers(spec)
    write_output(path, save(tensors, about))
    return path
