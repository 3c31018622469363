"""Each probe as a function of a run, a study or a model. Adding one here is its registration."""

import inspect
from collections.abc import Callable
from typing import Any

from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.base import Probe, survey
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.verdicts import Verdicts
from interp.probes.circuits.attribution import Attribution, LogitLens
from interp.probes.circuits.circuit import Circuit
from interp.probes.circuits.paths import PathPatching
from interp.probes.representations.linear import Decoding
from interp.probes.spectra.spectrum import Spectrum
from interp.probes.weights.bounds import Bound
from interp.probes.weights.gradients import GradientConflict
from interp.probes.weights.sharpness import Sharpness
from interp.results import Result


def as_function(kind: type[Probe]) -> Callable[..., Result]:
    """The probe as `interp.NAME(source, **options)`, with a signature that lists them."""
    common = list(inspect.signature(survey).parameters.values())[2:]

    def function(source: Any, **options: Any) -> Result:
        shared = {p.name: options.pop(p.name) for p in common if p.name in options}
        return survey(source, kind.parse(options, ""), **shared)[0]

    parameter = inspect.Parameter
    own = [
        parameter(name, parameter.KEYWORD_ONLY, default=field.default)
        for name, field in kind.model_fields.items()
    ]
    first = parameter("source", parameter.POSITIONAL_OR_KEYWORD)
    function.__signature__ = inspect.Signature([first, *own, *common])  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = kind.name
    function.__doc__ = kind.__doc__
    return function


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
