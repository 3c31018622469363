"""What a model is, apart from its weights."""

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
"""Those by which a block departs from GPT-2's."""


class ModelSpec(Config):
    """The `model.*` settings."""

    kind: Literal["transformer", "mlp"] = "transformer"
    """An MLP sees the whole input at once, with tokens one-hot."""
    input: Literal["tokens", "vectors"] = "tokens"
    """What stands at each position. The task sets it."""
    vocabulary: int = Field(ge=1)
    """The number of tokens, or the length of each input vector. The task sets it."""
    context: int = Field(ge=1, le=limits.CONTEXT)
    """The number of positions. The task sets it."""
    outputs: int = Field(ge=1)
    """The number of classes, or 1 for regression. The task sets it."""
    layers: int = Field(default=2, ge=1, le=limits.LAYERS)
    """Transformer blocks, or an MLP's hidden layers."""
    heads: int = Field(default=2, ge=1)
    """Attention heads per block."""
    d_model: int = Field(default=64, ge=1)
    """The width of the residual stream."""
    d_head: int | None = Field(default=None, ge=1)
    """The width of a head; by default d_model / heads."""
    d_mlp: int = Field(default=128, ge=0)
    """The width of each hidden layer. With 0, a transformer has attention only."""
    activation: Activation = "relu"
    """The hidden layers' non-linearity, by its TransformerLens name."""
    norm: Norm | None = "LN"
    """The normalisation before each part. `LNPre` and `RMSPre` are the folded, weightless kinds."""
    attention: Literal["causal", "bidirectional"] = "causal"
    """Which positions a query may read."""
    attn_scale: float | None = Field(default=None, gt=0)
    """What attention scores are divided by; by default the square root of d_head."""
    eps: float = Field(default=1e-5, gt=0)
    """Added to the variance when normalising."""
    pad_token: int | None = Field(default=None, ge=0)
    """A token that no query may read."""
    readout: int | Literal["before-padding"] = -1
    """Where an imported model answers, unless a row says. A negative one counts from the end."""
    init: Literal["normal", "width", "pytorch"] = "normal"
    """Matrices start as N(0, s²), as N(0, s²/d_model), or as s times PyTorch's default."""
    init_scale: float = Field(default=0.02, gt=0)
    """The s of `init`."""
    positions: Literal["learned", "rotary"] = "learned"
    """An embedding added to the stream, or a rotation of each head's queries and keys."""
    rotary_dim: int | None = Field(default=None, ge=2, multiple_of=2)
    """How many of a head's dimensions turn; by default all."""
    rotary_base: float = Field(default=10_000, gt=0)
    """Pair i of n turns by the position over this number to the power i/n."""
    rotary_pairs: Literal["halves", "adjacent"] = "halves"
    """Dimension i turns with i + n, as in GPT-NeoX and Llama, or with the next, as in GPT-J."""
    kv_heads: int | None = Field(default=None, ge=1)
    """Sets of keys and values, each shared by a group of heads; by default one a head."""
    gated: bool = False
    """Each neuron is the product of an activation and a linear term, as in SwiGLU."""
    parallel: bool = False
    """A block's MLP reads the same stream as its heads, and so not what they write."""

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
    def key_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def rotary_width(self) -> int:
        """0, unless positions are rotary."""
        return self.rotary_dim or self.head_width if self.positions == "rotary" else 0

    @property
    def head_width(self) -> int:
        return self.d_head or self.d_model // self.heads

    @property
    def score_divisor(self) -> float:
        return self.attn_scale or math.sqrt(self.head_width)

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes().values())

    def block_constants(self) -> dict[str, int | str]:
        """What a C++ kernel for such blocks is compiled with."""
        sizes = {"D_MODEL": self.d_model, "HEADS": self.heads, "D_HEAD": self.head_width}
        kinds = {"NORM": self.norm or "none", "ACTIVATION": self.activation}
        return {**sizes, "D_MLP": self.d_mlp, **kinds}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor, by its `HookedTransformer` name, in the order the CPU kernel expects."""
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
        d, heads, width = self.d_model, self.heads, self.head_width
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
