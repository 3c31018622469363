"""The TransformerLens adapter. No other package imports it, or tells versions 3 and 4 apart."""

from interp.models.lens.adapter import Lens, is_lens_model
from interp.models.lens.building import to_lens
from interp.models.lens.model import ConvertedModel, LensModel, QuickestModel

__all__ = [
    "ConvertedModel",
    "Lens",
    "LensModel",
    "QuickestModel",
    "is_lens_model",
    "to_lens",
]
