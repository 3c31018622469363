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
    """Whether the model is a transformer or a plain MLP. An MLP takes the whole input at once, with
    each token one-hot encoded."""
    input: Literal["tokens", "vectors"] = "tokens"
    """Whether each position of the input holds a token or a vector of numbers. The task sets this.
    """
    vocabulary: int = Field(ge=1)
    """The number of different tokens, or the length of each vector if the inputs are vectors. The
    task sets this."""
    context: int = Field(ge=1, le=limits.CONTEXT)
    """The number of token positions in an input. The task sets this."""
    outputs: int = Field(ge=1)
    """The number of classes that the model predicts among, or 1 for regression. The task sets this.
    """
    layers: int = Field(default=2, ge=1, le=limits.LAYERS)
    """The number of transformer blocks. In a plain MLP, it is the number of hidden layers."""
    heads: int = Field(default=2, ge=1)
    """The number of attention heads in each block."""
    d_model: int = Field(default=64, ge=1)
    """The width of the residual stream."""
    d_head: int | None = Field(default=None, ge=1)
    """The dimension of each attention head. The default is d_model divided by the number of heads.
    """
    d_mlp: int = Field(default=128, ge=0)
    """The number of neurons in each MLP's hidden layer. With 0, the transformer is attention-only.
    """
    activation: Activation = "relu"
    """The activation function of the MLPs, by its name in TransformerLens."""
    norm: Norm | None = "LN"
    """The normalisation that comes before each attention layer, each MLP and the unembedding:
    LayerNorm (`LN`), RMSNorm (`RMS`) or `none`.

    `LNPre` and `RMSPre` are the same without a learned scale or bias.
    """
    attention: Literal["causal", "bidirectional"] = "causal"
    """Whether a query attends only to itself and earlier positions, or to all positions."""
    attn_scale: float | None = Field(default=None, gt=0)
    """The number that attention scores are divided by before the softmax. The default is the square
    root of d_head."""
    eps: float = Field(default=1e-5, gt=0)
    """The small constant that LayerNorm or RMSNorm adds to the variance, to avoid dividing by zero.
    """
    pad_token: int | None = Field(default=None, ge=0)
    """The id of the padding token. No position attends to a padding token."""
    readout: int | Literal["before-padding"] = -1
    """For an imported model, the token position whose logits give the answer. A negative position
    counts from the end, so -1 is the last token.

    A row of your data may name a position of its own instead.
    """
    init: Literal["normal", "width", "pytorch"] = "normal"
    """How the weight matrices are initialised, where s is `model.init_scale`. `normal` draws from
    N(0, s²), `width` draws from N(0, s²/d_model), and `pytorch` is PyTorch's default initialisation
    times s."""
    init_scale: float = Field(default=0.02, gt=0)
    """The scale of the initial weights. With the `normal` initialisation, it is their standard
    deviation."""
    positions: Literal["learned", "rotary"] = "learned"
    """How positions are encoded: by a `learned` embedding that is added to the residual stream, or
    by `rotary` embeddings (RoPE) of each head's queries and keys."""
    rotary_dim: int | None = Field(default=None, ge=2, multiple_of=2)
    """With rotary position embeddings, how many of each head's dimensions are rotated. The default
    is all of them."""
    rotary_base: float = Field(default=10_000, gt=0)
    """The base of the rotary position embeddings, often called theta. The i-th of n pairs of
    dimensions is rotated by the angle position / base^(i/n)."""
    rotary_pairs: Literal["halves", "adjacent"] = "halves"
    """With rotary position embeddings, which dimensions form the pairs that are rotated together.

    `halves` pairs the first half of the dimensions with the second, as GPT-NeoX and Llama do.
    `adjacent` pairs neighbouring dimensions, as GPT-J does.
    """
    kv_heads: int | None = Field(default=None, ge=1)
    """The number of key and value heads in each block, for grouped-query attention. The default is
    one for each query head."""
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
