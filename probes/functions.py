"""Each probe as a function of a run, a study or a model. Adding one here is its registration."""

from interp.probes.ablation import Ablation
from interp.probes.base import as_function
from interp.probes.bounds import Bound
from interp.probes.circuits.attribution import Attribution, LogitLens
from interp.probes.circuits.circuit import Circuit
from interp.probes.circuits.paths import PathPatching
from interp.probes.fingerprints import Fingerprints
from interp.probes.gradients import GradientConflict
from interp.probes.linear import Decoding
from interp.probes.patching import Patching
from interp.probes.sharpness import Sharpness
from interp.probes.spectra.spectrum import Spectrum
from interp.probes.verdicts import Verdicts

ablate = as_function(Ablation)
patch = as_function(Patching)
fingerprint = as_function(Fingerprints)
heads = as_function(Verdicts)
conflict = as_function(GradientConflict)
spectrum = as_function(Spectrum)
sharpness = as_function(Sharpness)
bound = as_function(Bound)
path_patch = as_function(PathPatching)
circuit = as_function(Circuit)
attribute = as_function(Attribution)
logit_lens = as_function(LogitLens)
decode = as_function(Decoding)
