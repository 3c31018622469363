"""Finding which tensors of a converted model are parameters of the original model."""

from __future__ import annotations

import copy
import math
from dataclasses import replace

import torch

from interp.models.lens.adapter import LensAdapter
from interp.models.spec import ModelSpec
from interp.models.weights.parametrisation import Parametrisation, find_ties, share_memory
from interp.models.weights.state_dict import Weights


def parametrisation_of(lens: LensAdapter, spec: ModelSpec, tensors: Weights) -> Parametrisation:
    """Find the biases that the model lacks, and the tensors that it ties.

    `tensors` are the model's own, under our names. They must not be copies, since a tie is
    recognised by shared memory.
    """
    shapes = spec.shapes()
    own = {name: tensors[name] for name in shapes if name in tensors}
    absent = tuple(name for name in shapes if name not in own)
    found = Parametrisation(absent, find_ties(own, share_memory))
    if not lens.is_bridge or lens.is_native:
        return found
    # A bridge gives an unembedding a bias, and may give one to the parts of a fused projection.
    # The count of the parameters that transformers itself builds shows whether it has done so.
    expected = _count_as_built(lens)
    for endings in ((), ("b_U",), ("b_Q", "b_K", "b_V"), ("b_U", "b_Q", "b_K", "b_V")):
        added = [name for name in own if name.endswith(endings) and not own[name].any()]
        candidate = replace(found, absent=(*absent, *added))
        counted = {*candidate.shapes(spec), "unembed.W_U"}
        if sum(math.prod(shapes[name]) for name in counted) == expected:
            return candidate
    return Parametrisation(why_unknown="this model has some that our forward pass doesn't hold")


def _count_as_built(lens: LensAdapter) -> int:
    """Count the parameters that transformers builds from the config, a tied one at each use."""
    original = lens.model.original_model
    with torch.device("meta"):
        built = type(original)(copy.deepcopy(original.config))
    return sum(one.numel() for _, one in built.named_parameters(remove_duplicate=False))
