"""Every analysis that has a command and a function. After adding one, run `make interface`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from interp.analysis.survey import apply_probe
from interp.config import Config
from interp.errors import hide_traceback
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.attention.roles import Roles
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.subspace import Subspace
from interp.probes.causal.verdicts import Verdicts
from interp.probes.circuits.attribution import Attribution
from interp.probes.circuits.circuit import CircuitSearch
from interp.probes.circuits.evolution import (
    CrossedCircuit,
    EvolutionOptions,
    FollowedEdge,
    follow_circuits,
)
from interp.probes.circuits.faithfulness import Faithfulness
from interp.probes.circuits.paths import PathPatching
from interp.probes.curves.grokking import Grokking, Thresholds, judge_curves
from interp.probes.representations.lens import LogitLens
from interp.probes.representations.linear import Decoding
from interp.probes.seeds.align import AlignOptions, Rows, align_runs
from interp.probes.spectra.spectrum import Spectrum
from interp.probes.weights.bounds import Bound
from interp.probes.weights.diff import (
    DiffOptions,
    MatchedHead,
    SwappedComponent,
    compare_checkpoints,
)
from interp.probes.weights.gradients import GradientConflict
from interp.probes.weights.llc import LearningCoefficient
from interp.probes.weights.sharpness import Sharpness
from interp.results import Result


@dataclass(frozen=True)
class Analysis:
    options: type[Config]
    """Its docstring and its fields become the help, the function's and the reference page's."""
    example: str
    """The arguments that its help shows."""
    needs_run: bool = False
    """Whether it needs a task's data, and so takes no `--model`."""
    call: Callable[..., Result] = apply_probe
    """Takes the sources, and then the options."""
    rows: Any = None
    """The type of its rows, unless its options are a probe, whose `measure` says."""


ANALYSES = {
    "ablate": Analysis(Ablation, "--ckpt run42 --metric accuracy"),
    "patch": Analysis(Patching, "--ckpt run42 --layer 1"),
    "fingerprint": Analysis(Fingerprints, "--ckpt run42@all --layer 0"),
    "roles": Analysis(Roles, "--model gpt2 --plot roles.svg"),
    "heads": Analysis(Verdicts, "--ckpt run42@all"),
    "conflict": Analysis(GradientConflict, "--ckpt run42@saturation", needs_run=True),
    "diff": Analysis(
        DiffOptions,
        "run42@saturation run42@last",
        call=compare_checkpoints,
        rows=SwappedComponent | MatchedHead,
    ),
    "path_patch": Analysis(PathPatching, "--ckpt run42 --receiver 1.0.v"),
    "circuit": Analysis(CircuitSearch, "--ckpt run42 --plot circuit.svg"),
    "evolution": Analysis(
        EvolutionOptions,
        "--ckpt run42@640,1056,2000",
        call=follow_circuits,
        rows=CrossedCircuit | FollowedEdge,
    ),
    "align": Analysis(AlignOptions, "run42@256 run42@1056 run42", call=align_runs, rows=Rows),
    "faithfulness": Analysis(Faithfulness, "--ckpt run42 --plot curve.svg"),
    "attribute": Analysis(Attribution, "--ckpt run42"),
    "logit_lens": Analysis(LogitLens, "--ckpt run42"),
    "decode": Analysis(Decoding, "--ckpt run42 --feature shortcut"),
    "subspace": Analysis(Subspace, "--ckpt run42@256 --feature shortcut --at resid2@-1"),
    "spectrum": Analysis(Spectrum, "--ckpt z113@all --view progress", needs_run=True),
    "sharpness": Analysis(Sharpness, "--ckpt run42 --examples 256"),
    "llc": Analysis(LearningCoefficient, "--ckpt run42 --plot chains.svg"),
    "bound": Analysis(Bound, "--ckpt run42 --draws 50", needs_run=True),
    "grok": Analysis(Thresholds, "run42", call=judge_curves, rows=Grokking),
}


@hide_traceback
def call_analysis(name: str, arguments: Mapping[str, Any]) -> Result:
    """Run one, on all the arguments of its function in functions.py."""
    analysis = ANALYSES[name]
    rest = dict(arguments)
    options = {key: rest.pop(key) for key in analysis.options.model_fields}
    return analysis.call(options=analysis.options.parse(options, ""), **rest)
