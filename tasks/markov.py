"""Predicting the next token of a Markov chain that is known only from the sequence so far.

The task is from Edelman et al., arXiv:2402.11004. Its finite sets of chains are from Park et al.,
arXiv:2412.01003.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from interp.config import Settings, merged
from interp.tasks.induction import ATTENTION_ONLY
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.uncertain import DistributionTask


class Markov(DistributionTask):
    """Each sequence comes from a random Markov chain. Predict the next token at every position."""

    length: int = Field(default=32, ge=4, le=1024)
    """The number of tokens in a sequence. The first token is drawn uniformly."""
    values: int = Field(default=3, ge=2, le=32)
    """The number of different tokens, which are the states of the Markov chain."""
    readout: bool = False
    """Whether a special token is appended to the input. This task reads no answer at that token."""
    alpha: float = Field(default=0.5, ge=0.05, le=100)
    """The concentration of the Dirichlet distribution from which each row of a chain's transition
    matrix is drawn. Smaller values make the next token more predictable."""
    chains: int = Field(default=0, ge=0, le=4096)
    """The number of different Markov chains from which training sequences are drawn. With 0, every
    sequence comes from a new chain."""
    chain_seed: int = Field(default=0, ge=0)
    """The random seed that generates the fixed set of Markov chains, if `task.chains` is above 0.
    """

    def defaults(self, kind: str | None) -> Settings:
        return merged(ATTENTION_ONLY, {"model.init_scale": 0.5, "train.weight_decay": 0})

    @cached_property
    def known_chains(self) -> np.ndarray:
        """The finite set of chains, as (chain, token, next token)."""
        return self._new_chains(np.random.default_rng(self.chain_seed), self.chains)

    def _new_chains(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.dirichlet([self.alpha] * self.values, (count, self.values))

    def _sequences(self, chains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one sequence from each of the `chains`."""
        thresholds = chains.cumsum(2)[..., :-1].reshape(-1, self.values - 1).T
        first_rows = np.arange(len(chains)) * self.values
        x = [rng.integers(self.values, size=len(chains))]
        for draws in rng.random((self.length - 1, len(chains))):
            x.append((draws > thresholds.take(first_rows + x[-1], 1)).sum(0))
        return np.array(x).T

    def sample_batch(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if self.chains:
            return self._sequences(self.known_chains[rng.integers(self.chains, size=count)], rng)
        return self._sequences(self._new_chains(rng, count), rng)

    def sample(self, rng: np.random.Generator) -> list[int]:
        return list(self.sample_batch(rng, 1)[0])

    def held_out_inputs(self, rng: np.random.Generator) -> dict[str, Any]:
        """With a finite set of chains, the split `new-chains` has sequences from other chains."""
        if not self.chains:
            return {}
        return {"new-chains": self._sequences(self._new_chains(rng, 1), rng)[0]}

    def unigram(self, x: np.ndarray) -> np.ndarray:
        """Predict from how often each token has occurred so far."""
        counts = np.eye(self.values)[x].cumsum(1) + self.alpha
        return np.asarray(counts / counts.sum(2, keepdims=True))

    def bigram(self, x: np.ndarray) -> np.ndarray:
        """Predict from what has followed the present token so far. For new chains this is best."""
        counts = np.full((len(x) * self.values, self.values), self.alpha, np.float32)
        rows = np.arange(len(x)) * self.values + x.T
        seen = [counts.take(rows[0], 0)]
        for position in range(1, x.shape[1]):
            counts.ravel()[rows[position - 1] * self.values + x[:, position]] += 1
            seen.append(counts.take(rows[position], 0))
        table = np.stack(seen, 1)
        return np.asarray(table / np.einsum("epc->ep", table)[..., None])

    def retrieval(self, x: np.ndarray) -> np.ndarray:
        """Predict from the posterior over the known chains. For a finite set this is best."""
        likelihoods = self.known_chains.transpose(1, 2, 0)
        posterior = np.full((len(x), self.chains), 1 / self.chains)
        predicted = []
        for position in range(x.shape[1]):
            if position:
                posterior *= likelihoods[x[:, position - 1], x[:, position]] + 1e-100
                posterior /= posterior.sum(1, keepdims=True)
            from_every_token = posterior @ self.known_chains.reshape(self.chains, -1)
            rows = from_every_token.reshape(len(x), self.values, self.values)
            predicted.append(rows[np.arange(len(x)), x[:, position]])
        return np.stack(predicted, 1)

    def distribution_batch(self, x: np.ndarray) -> np.ndarray:
        return self.retrieval(x) if self.chains else self.bigram(x)

    def distribution(self, x: Tokens) -> dict[int, Any]:
        return dict(enumerate(self.distribution_batch(np.array([x]))[0]))

    def algorithms(self, x: Tokens) -> dict[str, Any]:
        rows = np.array([x])
        answers = {
            "uniform": np.full((len(x), self.values), 1 / self.values),
            "unigram": self.unigram(rows)[0],
            "bigram": self.bigram(rows)[0],
        }
        if self.chains:
            answers["retrieval"] = self.retrieval(rows)[0]
        return {name: dict(enumerate(answer)) for name, answer in answers.items()}

    def corruptions(self, x: Tokens, rng: np.random.Generator) -> dict[str, Tokens]:
        """Shuffle the first half (`order`), or replace each of its tokens by the next (`tokens`).

        Shuffling keeps the counts of tokens, so later on it changes only what a bigram predicts.
        """
        first = np.array(x[: len(x) // 2])
        rest = x[len(first) :]
        return {
            "order": (*rng.permutation(first), *rest),
            "tokens": (*(first + 1) % self.values, *rest),
        }

    def token_names(self) -> list[str]:
        return list("abcdefghijklmnopqrstuvwxyzABCDEF"[: self.values])

    def class_names(self) -> list[str]:
        return self.token_names()
