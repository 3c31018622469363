"""The analyses that have a command and a function. After adding one, run `make interface`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interp.analysis.questions import Question
from interp.analysis.survey import survey
from interp.config import Config
from interp.probes.algorithms.mixture import Algorithms
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.attention.roles import Roles
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.subspace import Subspace
from interp.probes.causal.verdicts import Verdicts
from interp.probes.circuits.attribution import Attribution
from interp.probes.circuits.circuit import CircuitSearch
from interp.probes.circuits.evolution import (
    CrossEvaluation,
    EvolutionOptions,
    FollowedEdge,
    follow_circuits,
)
from interp.probes.circuits.faithfulness import Faithfulness
from interp.probes.circuits.paths import PathPatching
from interp.probes.curves.grokking import Grokking, Thresholds, judge_curves
from interp.probes.representations.lens import LogitLens
from interp.probes.representations.linear import Decoding
from interp.probes.seeds.align import AlignOptions, AlignRow, align_runs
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


@dataclass(frozen=True)
class Analysis:
    """What `make interface` needs to write an analysis's function, command and reference entry."""

    options: type[Config]
    """The probe's class, or the class of options that `call` takes. Its docstring becomes the
    command's help, and its fields become the options."""
    question: Question
    """The question under which `interp --help` lists the command."""
    example: str
    """The command-line arguments of the example that its help shows."""
    needs_run: bool = False
    """Whether the analysis needs a task's data. Its command then has no `--model` option."""
    call: Callable[..., Any] = survey
    """The function that runs the analysis. It takes the sources first, and then the options."""
    rows: Any = None
    """The dataclass of the rows, or a union of several. A probe needs none here, since the return
    annotation of its `measure` is used."""


ANALYSES = {
    "heads": Analysis(Verdicts, Question.HEADS, "--ckpt run42@all"),
    "ablate": Analysis(Ablation, Question.HEADS, "--ckpt run42 --metric accuracy"),
    "patch": Analysis(Patching, Question.HEADS, "--ckpt run42 --layer 1"),
    "roles": Analysis(Roles, Question.HEADS, "--model gpt2 --plot roles.svg"),
    "fingerprint": Analysis(Fingerprints, Question.HEADS, "--ckpt run42@all --layer 0"),
    "algorithms": Analysis(Algorithms, Question.HEADS, "--ckpt run42@all --plot mixture.svg"),
    "circuit": Analysis(CircuitSearch, Question.CIRCUITS, "--ckpt run42 --plot circuit.svg"),
    "path_patch": Analysis(PathPatching, Question.CIRCUITS, "--ckpt run42 --receiver 1.0.v"),
    "attribute": Analysis(Attribution, Question.CIRCUITS, "--ckpt run42"),
    "faithfulness": Analysis(Faithfulness, Question.CIRCUITS, "--ckpt run42 --plot curve.svg"),
    "decode": Analysis(Decoding, Question.REPRESENTATIONS, "--ckpt run42 --feature shortcut"),
    "subspace": Analysis(
        Subspace, Question.REPRESENTATIONS, "--ckpt run42@256 --feature shortcut --at resid2@-1"
    ),
    "logit_lens": Analysis(LogitLens, Question.REPRESENTATIONS, "--ckpt run42"),
    "spectrum": Analysis(
        Spectrum, Question.REPRESENTATIONS, "--ckpt z113@all --view progress", needs_run=True
    ),
    "evolution": Analysis(
        EvolutionOptions,
        Question.TRAINING,
        "--ckpt run42@640,1056,2000",
        call=follow_circuits,
        rows=CrossEvaluation | FollowedEdge,
    ),
    "diff": Analysis(
        DiffOptions,
        Question.TRAINING,
        "run42@saturation run42@last",
        call=compare_checkpoints,
        rows=SwappedComponent | MatchedHead,
    ),
    "grok": Analysis(Thresholds, Question.TRAINING, "run42", call=judge_curves, rows=Grokking),
    "conflict": Analysis(
        GradientConflict, Question.TRAINING, "--ckpt run42@saturation", needs_run=True
    ),
    "sharpness": Analysis(Sharpness, Question.MINIMUM, "--ckpt run42 --examples 256"),
    "llc": Analysis(LearningCoefficient, Question.MINIMUM, "--ckpt run42 --plot chains.svg"),
    "bound": Analysis(Bound, Question.MINIMUM, "--ckpt run42 --draws 50", needs_run=True),
    "align": Analysis(
        AlignOptions, Question.SEEDS, "run42@256 run42@1056 run42", call=align_runs, rows=AlignRow
    ),
}
