"""A training loop in JAX, as a baseline. It takes the default and the Llama blocks on `max-parity`.

It is written for speed. All the steps between two evaluations are one compiled `scan`, the data
stays on the device, the buffers are donated, and the last block runs only at the last position.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors.numpy import save_file

from interp.models.spec import ModelSpec
from interp.runs.run import Run

Weights = dict[str, Array]
_ACTIVATIONS = {"relu": jax.nn.relu, "silu": jax.nn.silu}


def _normalise(spec: ModelSpec, w: Weights, name: str, x: Array) -> Array:
    if spec.norm == "LN":
        x = x - x.mean(-1, keepdims=True)
    x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + spec.eps) * w[f"{name}.w"]
    return x + w[f"{name}.b"] if spec.norm == "LN" else x


def _rotate(spec: ModelSpec, x: Array, positions: np.ndarray) -> Array:
    """Apply any rotary embeddings to `x`, which is (example, position, head, unit)."""
    if not spec.rotary_width:
        return x
    half = spec.head_width // 2
    angles = (positions[:, None] / spec.rotary_base ** (np.arange(half) / half))[:, None]
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    partners = jnp.roll(x, half, -1)
    return x * np.concatenate([cos, cos], -1) + partners * np.concatenate([-sin, sin], -1)


def _attention(spec: ModelSpec, w: Weights, at: str, x: Array, first_query: int) -> Array:
    """Return what a block's heads write at the positions from `first_query` on."""

    def project(part: str, x: Array) -> Array:
        weight = w[f"{at}W_{part}"].transpose(1, 0, 2).reshape(spec.d_model, -1)
        flat = x.reshape(-1, spec.d_model) @ weight
        return flat.reshape(*x.shape[:2], spec.heads, -1) + w[f"{at}b_{part}"]

    positions = np.arange(x.shape[1])
    q = _rotate(spec, project("Q", x[:, first_query:]), positions[first_query:])
    k = _rotate(spec, project("K", x), positions)
    v = project("V", x)
    is_visible = positions <= positions[first_query:, None]
    scores = jnp.einsum("bqhe,bkhe->bhqk", q, k) / spec.score_divisor
    z = jnp.einsum("bhqk,bkhe->bqhe", jax.nn.softmax(jnp.where(is_visible, scores, -1e30)), v)
    flat = z.reshape(-1, spec.heads * spec.head_width) @ w[f"{at}W_O"].reshape(-1, spec.d_model)
    return flat.reshape(*z.shape[:2], -1) + w[f"{at}b_O"]


def _mlp(spec: ModelSpec, w: Weights, at: str, x: Array) -> Array:
    activation = _ACTIVATIONS[spec.activation]
    rows = x.reshape(-1, spec.d_model)
    if spec.gated:
        neurons = activation(rows @ w[at + "W_gate"]) * (rows @ w[at + "W_in"]) + w[at + "b_in"]
    else:
        neurons = activation(rows @ w[at + "W_in"] + w[at + "b_in"])
    return (neurons @ w[at + "W_out"] + w[at + "b_out"]).reshape(x.shape)


def logits_of(spec: ModelSpec, w: Weights, tokens: Array) -> Array:
    """Return the logits at the last position."""
    x = w["embed.W_E"][tokens]
    if not spec.rotary_width:
        x = x + w["pos_embed.W_pos"]
    for layer in range(spec.layers):
        at = f"blocks.{layer}."
        first = tokens.shape[1] - 1 if layer == spec.layers - 1 else 0
        normalised = _normalise(spec, w, at + "ln1", x)
        x = x[:, first:] + _attention(spec, w, at + "attn.", normalised, first)
        x = x + _mlp(spec, w, at + "mlp.", _normalise(spec, w, at + "ln2", x))
    return _normalise(spec, w, "ln_final", x[:, -1]) @ w["unembed.W_U"] + w["unembed.b_U"]


@partial(jax.jit, static_argnums=0)
def loss_and_accuracy(
    spec: ModelSpec, w: Weights, tokens: Array, answers: Array
) -> tuple[Array, Array]:
    logits = logits_of(spec, w, tokens)
    losses = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(answers, spec.outputs)).sum(-1)
    return losses.mean(), (logits.argmax(-1) == answers).mean()


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _take_steps(
    spec: ModelSpec,
    adamw: tuple[float, ...],
    state: Any,
    tokens: Array,
    answers: Array,
    batches: Array,
) -> Any:
    """Take one AdamW step for each row of example indices in `batches`."""
    lr, decay, beta1, beta2 = adamw

    def step(state: Any, rows: Array) -> tuple[Any, None]:
        w, first, second, count = state
        gradient = jax.grad(lambda w: loss_and_accuracy(spec, w, tokens[rows], answers[rows])[0])(w)
        count += 1
        first = {k: beta1 * first[k] + (1 - beta1) * g for k, g in gradient.items()}
        second = {k: beta2 * second[k] + (1 - beta2) * g * g for k, g in gradient.items()}
        rate = lr / (1 - beta1**count)
        spread = {k: jnp.sqrt(second[k] / (1 - beta2**count)) + 1e-8 for k in w}
        w = {k: w[k] * (1 - lr * decay) - rate * first[k] / spread[k] for k in w}
        return (w, first, second, count), None

    return jax.lax.scan(step, state, batches)[0]


def _weights(run: Run, step: int) -> Weights:
    return {name: jnp.array(weight.numpy()) for name, weight in run.weights(step).items()}


def _examples(run: Run, split: str, count: int | None = None) -> tuple[Array, Array]:
    batch = run.data(split)[:count]
    return jnp.array(batch.inputs.int().numpy()), jnp.array(batch.answers.int().numpy())


def check_loss(run: Run) -> None:
    """Raise an error unless this file's model gives the loss that `run` logged last."""
    found, _ = loss_and_accuracy(run.spec, _weights(run, run.steps[-1]), *_examples(run, run.goal))
    np.testing.assert_allclose(found, run.history[-1][f"{run.goal}_loss"], rtol=1e-4)


def train(like: Run, steps: int, folder: Path) -> None:
    """Train with the model, data, optimiser and evaluations of the run `like`, and save once."""
    settings = like.config["train"]
    assert like.dataset is not None
    adamw = (settings["lr"], settings["weight_decay"], *settings["betas"])
    examples = _examples(like, "train")
    scored = [_examples(like, name) for name in like.dataset.splits if name != "train"]
    scored.append(_examples(like, "train", settings["eval_examples"]))
    weights = _weights(like, 0)
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = (weights, *moments, jnp.float32(0))
    rng = np.random.default_rng(0)
    shape = (settings["eval_every"], settings["batch"])
    for _ in range(steps // settings["eval_every"]):
        batches = rng.integers(len(examples[0]), size=shape, dtype=np.int32)
        state = _take_steps(like.spec, adamw, state, *examples, batches)
        jax.device_get([loss_and_accuracy(like.spec, state[0], *split) for split in scored])
    save_file({name: np.asarray(weight) for name, weight in state[0].items()}, folder / "weights")
