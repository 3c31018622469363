"""A model's architecture: everything about it except the values of its weights."""

from __future__ import annotations

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from interp import limits
from interp.config import Config

Activation = Literal["relu", "gelu", "gelu_new", "silu"]
Norm = Literal["LN", "LNPre", "RMS", "RMSPre"]
BLOCK_SETTINGS = (
    "positions", "rotary_dim", "rotary_base", "rotary_pairs", "kv_heads", "gated", "parallel",
)  # fmt: skip
"""The settings by which a block can differ from GPT-2's."""


class ModelSpec(Config):
    """A model's architecture and initialisation, as given by the `model.*` settings."""

    kind: Literal["transformer", "mlp"] = "transformer"
    """The type of model. An MLP sees the whole input at once, with tokens one-hot."""
    input: Literal["tokens", "vectors"] = "tokens"
    """Whether each position holds a token or a vector. The task sets it."""
    vocabulary: int = Field(ge=1)
    """The number of tokens, or the length of each input vector. The task sets it."""
    context: int = Field(ge=1, le=limits.CONTEXT)
    """The number of positions. The task sets it."""
    outputs: int = Field(ge=1)
    """The number of classes, or 1 for regression. The task sets it."""
    layers: int = Field(default=2, ge=1, le=limits.LAYERS)
    """The number of transformer blocks, or of an MLP's hidden layers."""
    heads: int = Field(default=2, ge=1)
    """The number of attention heads in each block."""
    d_model: int = Field(default=64, ge=1)
    """The width of the residual stream."""
    d_head: int | None = Field(default=None, ge=1)
    """The width of a head; by default d_model / heads."""
    d_mlp: int = Field(default=128, ge=0)
    """The width of each hidden layer. With 0, a transformer has attention only."""
    activation: Activation = "relu"
    """The hidden layers' non-linearity, by its TransformerLens name."""
    norm: Norm | None = "LN"
    """The normalisation before attention, each MLP and the unembedding.

    `LNPre` and `RMSPre` have no weights, as after folding.
    """
    attention: Literal["causal", "bidirectional"] = "causal"
    """Whether a query attends only to itself and earlier positions, or to all positions."""
    attn_scale: float | None = Field(default=None, gt=0)
    """The divisor of the attention scores; by default the square root of d_head."""
    eps: float = Field(default=1e-5, gt=0)
    """The constant that a norm adds to the variance."""
    pad_token: int | None = Field(default=None, ge=0)
    """The padding token, which no query attends to."""
    readout: int | Literal["before-padding"] = -1
    """The position at which an imported model's answer is read, unless a row of the data gives one.

    A negative position counts from the end.
    """
    init: Literal["normal", "width", "pytorch"] = "normal"
    """How matrices are initialised: `normal` is N(0, s²), `width` is N(0, s²/d_model), and
    `pytorch` is s times PyTorch's default."""
    init_scale: float = Field(default=0.02, gt=0)
    """The scale s in `init`."""
    positions: Literal["learned", "rotary"] = "learned"
    """The position encoding: a learned embedding added to the residual stream, or a rotation of
    each head's queries and keys."""
    rotary_dim: int | None = Field(default=None, ge=2, multiple_of=2)
    """How many of a head's dimensions are rotated; by default all."""
    rotary_base: float = Field(default=10_000, gt=0)
    """The base of the rotary angles. Pair i of n is rotated by position / base^(i/n)."""
    rotary_pairs: Literal["halves", "adjacent"] = "halves"
    """Which dimensions are rotated together.

    `halves` pairs i with i + n, as in GPT-NeoX and Llama. `adjacent` pairs neighbours, as in GPT-J.
    """
    kv_heads: int | None = Field(default=None, ge=1)
    """The number of key and value heads, for grouped-query attention; by default `heads`."""
    gated: bool = False
    """Whether the MLP is gated, as in SwiGLU: each neuron is an activation times a linear term."""
    parallel: bool = False
    """Whether a block's attention and MLP run in parallel, both reading the block's input."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.kind == "mlp" and not self.d_mlp:
            raise ValueError("An MLP needs model.d_mlp of at least 1")
        if self.kind == "transformer" and self.d_head is None and self.d_model % self.heads:
            raise ValueError(
                f"model.heads={self.heads} doesn't divide model.d_model={self.d_model}; "
                "change one, or set model.d_head"
            )
        if self.pad_token is not None and self.pad_token >= self.vocabulary:
            raise ValueError(f"model.pad_token={self.pad_token} is past the last token")
        self._check_blocks()
        limits.check("The model's parameter count", self.parameters, limits.PARAMETERS)
        return self

    def _check_blocks(self) -> None:
        changed = self.model_dump(include=set(BLOCK_SETTINGS), exclude_defaults=True)
        if changed and self.kind == "mlp":
            raise ValueError(f"model.{min(changed)} is for transformers, and this is an MLP")
        if self.positions != "rotary" and (idle := [k for k in changed if k.startswith("rotary")]):
            raise ValueError(f"model.{idle[0]} needs model.positions=rotary")
        if self.rotary_width % 2 or self.rotary_width > self.head_width:
            raise ValueError(
                f"Heads of width {self.head_width} can't turn {self.rotary_width} dimensions; set "
                "model.rotary_dim to an even number, at most that width"
            )
        if self.heads % self.key_heads:
            raise ValueError(
                f"model.kv_heads={self.kv_heads} doesn't divide model.heads={self.heads}"
            )

    @property
    def is_unlike_gpt2(self) -> bool:
        """Whether any of `BLOCK_SETTINGS` differs from its default."""
        return bool(self.model_dump(include=set(BLOCK_SETTINGS), exclude_defaults=True))

    @property
    def key_heads(self) -> int:
        """The number of key and value heads, which is less than `heads` if heads share them."""
        return self.kv_heads or self.heads

    @property
    def rotary_width(self) -> int:
        """The number of a head's dimensions that are rotated, or 0 if positions aren't rotary."""
        return self.rotary_dim or self.head_width if self.positions == "rotary" else 0

    @property
    def head_width(self) -> int:
        return self.d_head or self.d_model // self.heads

    @property
    def score_divisor(self) -> float:
        return self.attn_scale or math.sqrt(self.head_width)

    @property
    def parameters(self) -> int:
        """The total number of weights."""
        return sum(math.prod(shape) for shape in self.shapes().values())

    def block_constants(self) -> dict[str, int | str]:
        """Return the compile-time constants of a C++ kernel for this model's blocks."""
        sizes = {"D_MODEL": self.d_model, "HEADS": self.heads, "D_HEAD": self.head_width}
        kinds = {"NORM": self.norm or "none", "ACTIVATION": self.activation}
        unlike_gpt2 = {
            "KV_HEADS": self.key_heads,
            "ROTARY_DIM": self.rotary_width,
            "ROTARY_ADJACENT": int(self.rotary_pairs == "adjacent"),
            "GATED": int(self.gated),
            "PARALLEL": int(self.parallel),
        }
        return {**sizes, "D_MLP": self.d_mlp, **kinds, **unlike_gpt2}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return each weight's shape by its `HookedTransformer` name, in the CPU kernel's order."""
        if self.kind == "mlp":
            shapes: dict[str, tuple[int, ...]] = {}
            width = self.context * self.vocabulary
            for layer in range(self.layers):
                shapes[f"blocks.{layer}.mlp.W_in"] = (width, self.d_mlp)
                shapes[f"blocks.{layer}.mlp.b_in"] = (self.d_mlp,)
                width = self.d_mlp
            return {**shapes, "unembed.W_U": (width, self.outputs), "unembed.b_U": (self.outputs,)}
        block = self._block_shapes()
        return {
            "embed.W_E": (self.vocabulary, self.d_model),
            **({} if self.rotary_width else {"pos_embed.W_pos": (self.context, self.d_model)}),
            **{f"blocks.{i}.{k}": shape for i in range(self.layers) for k, shape in block.items()},
            **self._norm_shapes("ln_final"),
            "unembed.W_U": (self.d_model, self.outputs),
            "unembed.b_U": (self.outputs,),
        }

    def _block_shapes(self) -> dict[str, tuple[int, ...]]:
        d = self.d_model
        heads = self.heads
        width = self.head_width
        shapes = self._norm_shapes("ln1") | (self._norm_shapes("ln2") if self.d_mlp else {})
        for part, count in zip("QKV", (heads, self.key_heads, self.key_heads), strict=True):
            shapes |= {f"attn.W_{part}": (count, d, width), f"attn.b_{part}": (count, width)}
        shapes |= {"attn.W_O": (heads, width, d), "attn.b_O": (d,)}
        if self.d_mlp:
            shapes |= {"mlp.W_in": (d, self.d_mlp), "mlp.b_in": (self.d_mlp,)}
            shapes |= {"mlp.W_out": (self.d_mlp, d), "mlp.b_out": (d,)}
            shapes |= {"mlp.W_gate": (d, self.d_mlp)} if self.gated else {}
        return shapes

    def _norm_shapes(self, name: str) -> dict[str, tuple[int, ...]]:
        parts = {"LN": "wb", "RMS": "w"}.get(self.norm or "", "")
        return {f"{name}.{part}": (self.d_model,) for part in parts}
