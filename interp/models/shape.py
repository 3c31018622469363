"""The sizes of a model, which are all that most probes need to know of its architecture."""

from __future__ import annotations

from dataclasses import dataclass

from interp.models.spec import ModelSpec

_MOST_TOKENS, _MOST_NUMBERS = 4096, 2**24


@dataclass(frozen=True)
class ModelShape:
    """An MLP has no heads, and a transformer with attention only has no `d_mlp`."""

    layers: int
    heads: int
    d_head: int
    d_model: int
    d_mlp: int
    context: int
    vocabulary: int
    outputs: int
    causal: bool
    centres: bool
    """Whether its norms subtract the mean."""
    pad_token: int | None = None

    @classmethod
    def of(cls, spec: ModelSpec) -> ModelShape:
        return cls(
            layers=spec.layers,
            heads=spec.heads if spec.kind == "transformer" else 0,
            d_head=spec.head_width,
            d_model=spec.d_model,
            d_mlp=spec.d_mlp,
            context=spec.context,
            vocabulary=spec.vocabulary,
            outputs=spec.outputs,
            causal=spec.attention == "causal",
            centres=spec.norm in ("LN", "LNPre"),
            pad_token=spec.pad_token,
        )

    def chunk(self, length: int, scored: int = 1, keeps: bool = True) -> int:
        """How many examples of this length go through at once, so that memory stays bounded.

        Everything that runs a model on many examples takes its chunks from here. A pass that
        `keeps` nothing holds only one layer's activations at a time.
        """
        layers = self.layers if keeps else 1
        per_token = layers * (4 * self.d_model + self.heads * length) + self.d_mlp
        per_example = length * per_token + 4 * scored * self.outputs
        return max(1, min(_MOST_TOKENS // length, _MOST_NUMBERS // per_example))
