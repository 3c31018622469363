"""The TransformerLens adapter. No other package imports it, or tells versions 3 and 4 apart."""

from interp.models.lens.adapter import LensAdapter, is_lens_model
from interp.models.lens.building import to_lens
from interp.models.lens.model import AutoBackendModel, ConvertedModel, LensModel

__all__ = [
    "ConvertedModel",
    "LensAdapter",
    "LensModel",
    "AutoBackendModel",
    "is_lens_model",
    "to_lens",
]
