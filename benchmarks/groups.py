"""Time the irreps of S5 and S6, and the spectrum of one checkpoint of the default model."""

from __future__ import annotations

import resource
import tempfile
import time

import torch

import interp
from interp.tasks.groups.catalogue import named_group
from interp.tasks.groups.irreps import characters, matrices

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in ("S5", "S6"):
        start = time.process_time()
        group = named_group(name)
        for character in characters(group):
            matrices(group, character)
        print(f"{name}: unitary irreps in {time.process_time() - start:.2f} s")
        with tempfile.TemporaryDirectory() as root:
            settings = {"task.group": name, "train.batch": 512, "train.keep_optimiser": False}
            run = interp.train(name, "group", settings, steps=0, root=root)
            start = time.process_time()
            interp.spectrum(run)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: a spectrum in {time.process_time() - start:.1f} s, within {peak:.1f} GB")
