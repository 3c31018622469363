"""A series made of models that the caller already has in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

from interp.digests import tensor_digest
from interp.errors import UsageError
from interp.models.lens import (
    AutoBackendModel,
    ConvertedModel,
    LensAdapter,
    LensModel,
    is_lens_model,
    to_lens,
)
from interp.models.model import FastModel, Model
from interp.models.network import Network
from interp.results import plain
from interp.runs.series import Backend, Checkpoint, Series, Steps
from interp.tasks.data import Dataset


def model_on_backend(given: Any, backend: Backend) -> Model:
    """Wrap a `Network` or a TransformerLens model as a `Model` that runs on `backend`."""
    if isinstance(given, Network):
        network = given.to(given.device)
        if backend != "lens":
            return FastModel(network)
        # `LensModel` applies the clamps itself, including those that a permanent hook can't
        # express.
        return LensModel(to_lens(replace(network, clamps=())), network)
    return {"auto": AutoBackendModel, "fast": ConvertedModel, "lens": LensModel}[backend](given)


class InMemory(Series):
    """A series of models that are already in memory.

    The models are not copied.

    Args:
        models: One TransformerLens model or `Network`, or a dictionary from steps to such models.
            All must have the same shape.
        data: The data of the task that the models learned. Without it, analyses need their own
            `data` or `pairs`.
    """

    default_steps = "all"

    def __init__(self, models: Any, data: Dataset | None = None) -> None:
        self._models: dict[Any, Any] = (
            dict(models) if isinstance(models, Mapping) else {None: models}
        )
        self.dataset = data
        if isinstance(models, Mapping):
            _check_steps(models)
        for model in self._models.values():
            if not (is_lens_model(model) or isinstance(model, Network)):
                raise UsageError(
                    "Give a run, a study, their name, a TransformerLens model or {step: model}, "
                    f"not a {type(model).__name__}."
                )
        self.shape, *others = {
            model_on_backend(model, "auto").shape for model in self._models.values()
        }
        if others:
            raise UsageError("The models of a series must have one shape, and these differ.")
        self._last = self._models[self.steps[-1]]
        self.name = str(getattr(getattr(self._last, "cfg", None), "model_name", "custom"))

    @cached_property
    def steps(self) -> list[Any]:
        return [None] if None in self._models else sorted(map(int, self._models))

    def given(self, step: Steps = None) -> Any:
        """Return the model object that the caller gave for this step, with no conversion."""
        return self._models[self.one_step(step)]

    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        step = self.one_step(step)
        model = model_on_backend(self._models[step], backend)
        return Checkpoint(model, self.dataset, step, self.digest(step))

    def digest(self, step: Steps = None) -> str:
        given = self.given(step)
        return tensor_digest(
            given.weights if isinstance(given, Network) else LensAdapter(given).state()
        )

    def model(self, step: Steps = None) -> Any:
        given = self.given(step)
        return to_lens(given) if isinstance(given, Network) else given

    def about(self) -> dict[str, Any]:
        if isinstance(self._last, Network):
            return {"model": self._last.spec.model_dump(), "weights": "as given"}
        lens = LensAdapter(self._last)
        is_folded = str(lens.config.normalization_type).endswith("Pre")
        config = {
            key: value for key, value in plain(vars(lens.config)).items() if value is not None
        }
        about = {"model": self.name, "weights": "folded" if is_folded else "as given"}
        return {**about, "config": config, "has_hooks": lens.has_hooks}


def _check_steps(models: Mapping[Any, Any]) -> None:
    """Raise `UsageError` unless the keys are valid steps, each with a model object of its own."""
    if not models:
        raise UsageError("{step: model} is empty; give at least one model.")
    for step in models:
        if not isinstance(step, Integral) or int(step) < 0:
            raise UsageError(f"In {{step: model}}, a step is a whole number from 0, not {step!r}.")
    if len(set(map(id, models.values()))) < len(models):
        raise UsageError(
            "Two steps hold the same model object, which has only its latest weights. Keep "
            "copy.deepcopy(model) at each step, or use interp.Recorder."
        )
