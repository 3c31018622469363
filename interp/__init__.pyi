# The public names. Editors and type checkers read this file, and so does __init__.py.

from .analysis.own_data import OwnData as OwnData
from .analysis.own_measurement import over_steps as over_steps
from .analysis.probe import Probe as Probe
from .analysis.subject import Subject as Subject
from .analysis.survey import survey as survey
from .errors import (
    DamagedFile as DamagedFile,
    Diverged as Diverged,
    InterpWarning as InterpWarning,
    NotApplicable as NotApplicable,
    UsageError as UsageError,
)
from .importing.importer import import_run as import_run
from .importing.recorder import Recorder as Recorder
from .models.edits import Edit as Edit
from .models.places import Place as Place
from .models.sites import Site as Site
from .probes.representations.activations import activations as activations
from .reports.attention import attention as attention
from .reports.report import report as report
from .results import Result as Result
from .runs.export import export as export
from .runs.in_memory import InMemory as InMemory
from .runs.locate import load as load, load_study as load_study
from .runs.pretrained import pretrained as pretrained
from .runs.run import Run as Run
from .runs.series import Checkpoint as Checkpoint, Series as Series
from .runs.study import Study as Study
from .studies.branches.branch import branch as branch
from .studies.comparison import compare as compare
from .studies.forecast import forecast as forecast
from .studies.influence.influence import influence as influence
from .studies.outcomes import milestones as milestones
from .studies.runner import run_study as run_study
from .studies.seeds import per_seed as per_seed
from .studies.summary import summarise as summarise
from .studies.training import train as train
from .tasks.base import Task as Task
from .tasks.data import Batch as Batch, Dataset as Dataset, Pairs as Pairs
from .tasks.sequence.task import SequenceTask as SequenceTask
from .tasks.sequence.uncertain import DistributionTask as DistributionTask
from .text.column import Column as Column
from .training.construct import construct as construct

__version__: str

# `make interface` writes the rest of this file from probes/registry.py.
from .probes.algorithms.mixture import Algorithms as Algorithms
from .probes.attention.fingerprints import Fingerprints as Fingerprints
from .probes.attention.roles import Roles as Roles
from .probes.causal.ablation import Ablation as Ablation
from .probes.causal.patching import Patching as Patching
from .probes.causal.subspace import Subspace as Subspace
from .probes.causal.verdicts import Verdicts as Verdicts
from .probes.circuits.attribution import Attribution as Attribution
from .probes.circuits.circuit import CircuitSearch as CircuitSearch
from .probes.circuits.faithfulness import Faithfulness as Faithfulness
from .probes.circuits.paths import PathPatching as PathPatching
from .probes.functions import (
    ablate as ablate,
    algorithms as algorithms,
    align as align,
    attribute as attribute,
    bound as bound,
    circuit as circuit,
    conflict as conflict,
    decode as decode,
    diff as diff,
    evolution as evolution,
    faithfulness as faithfulness,
    fingerprint as fingerprint,
    grok as grok,
    heads as heads,
    llc as llc,
    logit_lens as logit_lens,
    patch as patch,
    path_patch as path_patch,
    roles as roles,
    sharpness as sharpness,
    spectrum as spectrum,
    subspace as subspace,
)
from .probes.representations.lens import LogitLens as LogitLens
from .probes.representations.linear import Decoding as Decoding
from .probes.spectra.spectrum import Spectrum as Spectrum
from .probes.weights.bounds import Bound as Bound
from .probes.weights.gradients import GradientConflict as GradientConflict
from .probes.weights.llc import LearningCoefficient as LearningCoefficient
from .probes.weights.sharpness import Sharpness as Sharpness
