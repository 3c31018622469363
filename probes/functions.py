"""Each probe as a function of a run, a study or a model. Adding one here is its registration."""

from interp.probes.ablation import Ablation
from interp.probes.base import as_function
from interp.probes.fingerprints import Fingerprints
from interp.probes.gradients import GradientConflict
from interp.probes.patching import Patching
from interp.probes.verdicts import Verdicts

ablate = as_function(Ablation)
patch = as_function(Patching)
fingerprint = as_function(Fingerprints)
heads = as_function(Verdicts)
conflict = as_function(GradientConflict)
