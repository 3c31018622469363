"""Exports a checkpoint as a file that TransformerLens can load without interp."""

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
    """Save one checkpoint as a `HookedTransformer` state dict, and return the file's path.

    The file is in safetensors format. Its metadata holds the `HookedTransformerConfig` arguments as
    JSON, under the key `config`. A model built from them loads the file with `strict=True`.

    Args:
        source: A run or its name. The name may end in `@STEP`.
        out: The file to write. Its name must end in `.safetensors`.
        step: One step, `first`, `last`, or an event's name. The default is the last step.
        overwrite: Whether to replace a file that exists.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        without_clamps: Whether to export a model that has a clamp. A state dict can't hold the
            clamp, so the exported model then computes something else.
    """
    run, suffix = find_run(source, root)
    path = Path(out)
    spec = run.spec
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
    metadata = {"spec": spec.model_dump_json()}
    if "parameters" in run.record:
        metadata["parameters"] = json.dumps(run.record["parameters"])
    if spec.kind == "transformer":
        metadata["config"] = json.dumps(lens_config(spec))
        tensors = to_hooked(spec, tensors) | hooked_buffers(spec)
    write_output(path, save(tensors, metadata))
    return path
