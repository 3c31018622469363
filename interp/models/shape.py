"""The sizes of a model, which are all that most probes need to know of its architecture."""

from __future__ import annotations

from dataclasses import dataclass

from interp.models.spec import ModelSpec

_MOST_NUMBERS = 2**24
_MOST_TOKENS = 2**12
_MOST_STACKED_TOKENS = 2**13
_MOST_SWEPT_TOKENS = 2**15


@dataclass(frozen=True)
class ModelShape:
    """A model's sizes. `heads` is 0 for an MLP, and `d_mlp` is 0 for an attention-only model."""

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

    def chunk(self, length: int, scored: int = 1, is_swept: bool = False) -> int:
        """Return how many examples of this length to run at once, so that memory stays bounded.

        All code that runs a model on many examples takes its chunk size from here. `is_swept` says
        that the chunk is run once for each of many edits, without gradients, so it may be larger.
        """
        tokens = _MOST_SWEPT_TOKENS if is_swept else _MOST_TOKENS
        return max(1, min(tokens // length, self._fitting(length, scored, self.layers)))

    def copies(self, examples: int, length: int, scored: int) -> int:
        """Return how many copies of a batch, each with its own edits, to stack into one pass.

        Such a pass holds one layer in memory at a time. Stacking saves time only for small batches.
        """
        most = min(_MOST_STACKED_TOKENS // length, self._fitting(length, scored, layers=1))
        return max(1, most // examples)

    def _fitting(self, length: int, scored: int, layers: int) -> int:
        """Return how many examples fit in the memory budget, with `layers` layers held at once."""
        per_token = layers * (4 * self.d_model + self.heads * length) + self.d_mlp
        return _MOST_NUMBERS // (length * per_token + 4 * scored * self.outputs)
