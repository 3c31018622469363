"""An analysis with its options, as a study's `measure` names it, and the files that it reads."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from interp.analysis.own_measurement import over_steps
from interp.analysis.probe import Probe
from interp.analysis.provenance import NoDigest, value_digest
from interp.analysis.rows import declared_columns, row_classes, row_type_of
from interp.errors import UsageError, unknown
from interp.plugins import Plugin, is_plugin, split_plugin
from interp.probes.registry import ANALYSES
from interp.results import Result
from interp.runs.run import Run
from interp.runs.series import Series
from interp.studies.design import find_file
from interp.tasks.dependencies import Dependencies

_OFFERED = ("run", "step")
"""The arguments that a user's function is given if it has parameters of these names."""
_ACROSS_CHECKPOINTS = ("diff", "evolution")


@dataclass(frozen=True)
class _File:
    """Stands in an option for a file, whose path differs from one machine to another."""

    key: str
    """The file's key in `AnalysisCall.files`."""
    member: str = ""
    """For Python code, the name of the function or class within the file."""


@dataclass(frozen=True)
class AnalysisCall:
    """A built-in analysis, or the user's own function or `Probe`, together with its options."""

    code: Any
    """A name in `ANALYSES`, a `_File`, or a function, class or probe that was passed in Python."""
    options: Mapping[str, Any] = field(default_factory=dict)
    files: Dependencies = field(default_factory=Dependencies)
    """The code's files and those that the options name."""

    @classmethod
    def read(cls, code: Any, options: Mapping[str, Any], beside: Path) -> AnalysisCall:
        """Find the files, in the folder `beside` or the working directory, and note checksums."""
        files = Dependencies()
        if isinstance(code, Probe):
            if options:
                raise UsageError(f"Give {min(options)} to {type(code).__name__}(...) itself.")
            named = {k: _noted(files, k, value, beside) for k, value in vars(code).items()}
            return cls(code, {k: v for k, v in named.items() if isinstance(v, _File)}, files)
        if isinstance(code, str) and is_plugin(code):
            code = _noted(files, "analysis", code, beside)
        elif isinstance(code, str):
            code = code.strip().replace("-", "_")
            if code not in ANALYSES:
                raise unknown("analysis", code, [*ANALYSES, "FILE.py:NAME"])
        else:
            code = next((name for name, one in ANALYSES.items() if one.options is code), code)
        return cls(code, {k: _noted(files, k, v, beside) for k, v in options.items()}, files)

    @property
    def built_in(self) -> str | None:
        """The name of the built-in analysis, or None for the user's own code."""
        if isinstance(self.code, str):
            return self.code
        return next((n for n, one in ANALYSES.items() if one.options is type(self.code)), None)

    @property
    def name(self) -> str:
        """A name to begin the figures' names with, such as `patch`, or `mlp_norm` for `MlpNorm`."""
        if isinstance(self.code, _File):
            written = self.code.member
        else:
            written = self.built_in or getattr(self.code, "__name__", type(self.code).__name__)
        written = "function" if written == "<lambda>" else written.strip("_")
        return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", written).lower()

    @property
    def compares_checkpoints(self) -> bool:
        """Whether the analysis takes several checkpoints at once, as `diff` does."""
        return self.built_in in _ACROSS_CHECKPOINTS

    @property
    def reads_only_curves(self) -> bool:
        """Whether the analysis takes the run's logged metrics, and no checkpoint."""
        return self.built_in == "grok"

    def given(self, option: str) -> Any:
        """Return the value that the user gave for an option, or None."""
        return self.options.get(option, getattr(self.code, option, None))

    def declared_columns(self) -> list[str] | None:
        """Return every column that a built-in analysis can give, or None for the user's code."""
        if self.built_in is None:
            return None
        analysis = ANALYSES[self.built_in]
        kinds = row_classes(analysis.rows or row_type_of(analysis.options))
        names = [name for kind in kinds for name in declared_columns(kind)]
        return list(dict.fromkeys(names + ["step"] * self.compares_checkpoints))

    def digest(self) -> str | None:
        """Return a digest of the code, options and files, or None if they can't be recognised.

        Nothing shows whether the user's code is still the same, unless it was named by its file.
        """
        options = dict(self.options)
        if isinstance(self.code, Probe) and self.built_in and self.code.is_built_in():
            options = vars(self.code) | options
        elif not isinstance(self.code, str | _File):
            return None
        plain = _mapped(options, lambda value: float(value) if isinstance(value, float) else value)
        with suppress(NoDigest):
            code = self.built_in or self.code
            return value_digest([code, sorted(plain.items()), self.files.checksums])
        return None

    def option_names(self) -> list[str]:
        """Load the code, and return the names of the options that it takes."""
        with self._loaded() as code:
            if isinstance(code, Probe):
                return []
            if _is_config(code):
                return list(code.model_fields)
            return [name for name in list(_signature(code).parameters)[1:] if name not in _OFFERED]

    def check(self) -> None:
        """Raise `UsageError` unless the code loads and takes these options. Nothing is measured."""
        with self._loaded() as code:
            is_probe = isinstance(self._bound(code), Probe)
        if self.built_in and not (is_probe or self.compares_checkpoints or self.reads_only_curves):
            raise UsageError(
                f"{self.built_in} compares runs with each other, so it gives no figure of one "
                f"seed. Use `interp {self.built_in}` on the finished study."
            )

    def apply(self, series: Series, steps: Sequence[int]) -> Result:
        """Run the analysis on these checkpoints. Raise `Interrupted` if a file has been edited."""
        self.files.check_unchanged()
        with self._loaded() as code:
            bound = self._bound(code)
            if self.built_in is None or isinstance(bound, Probe):
                result = over_steps(series, bound, step=steps)
            elif self.reads_only_curves:
                result = ANALYSES[self.built_in].call(series, bound)
            elif self.built_in == "diff":
                assert isinstance(series, Run)
                result = ANALYSES["diff"].call(*(f"{series.path}@{one}" for one in steps), bound)
            else:
                result = ANALYSES[self.built_in].call(series, bound, step=steps)
        self.files.check_unchanged()
        return result

    @contextmanager
    def _loaded(self) -> Iterator[Any]:
        """Yield the class, function or probe. Within the block, a file can import its helpers."""
        if isinstance(self.code, _File):
            plugin = Plugin(self.files.paths[self.code.key])
            with plugin.running():
                yield plugin.member(self.code.member)
        else:
            yield ANALYSES[self.code].options if isinstance(self.code, str) else self.code

    def _bound(self, code: Any) -> Any:
        """Return the loaded code with its options: a probe, a function, or parsed options."""
        options = _mapped(dict(self.options), self._with_path)
        if isinstance(code, Probe):
            return code.model_copy(update=options)
        if _is_config(code):
            return code.parse(options, "")
        signature = _signature(code)
        offered = {name: None for name in _OFFERED if name in signature.parameters}
        try:
            signature.bind(None, **offered, **options)
        except TypeError as error:
            raise UsageError(
                f"{self.name}{signature} can't be called with a model and these options: {error}."
            ) from error
        return partial(code, **options)

    def _with_path(self, value: Any) -> Any:
        if not isinstance(value, _File):
            return value
        path = self.files.paths[value.key]
        return f"{path}:{value.member}" if value.member else str(path)


def _is_config(code: Any) -> bool:
    """Whether `code` is a class of probes, or the class of a built-in analysis's options."""
    known = tuple(analysis.options for analysis in ANALYSES.values())
    return isinstance(code, type) and (issubclass(code, Probe) or code in known)


def _signature(code: Any) -> inspect.Signature:
    if isinstance(code, type) or not callable(code):
        raise UsageError(f"{code!r:.60} is neither a function of a model nor a Probe.")
    return inspect.signature(code)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to every value within lists and dictionaries."""
    if type(value) is dict:
        return {key: _mapped(inner, change) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(inner, change) for inner in value)
    return change(value)


def _noted(files: Dependencies, option: str, given: Any, beside: Path) -> Any:
    """Return an option with a `_File` for each file that it names, and add those to `files`."""

    def noted(value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            return value
        text = os.fspath(value)
        # Each file has a folder of its own, since two may have the same name.
        folder = f"{option}-{sum(key.startswith(f'{option}-') for key in files.paths)}"
        if ".py:" in text or (option == "analysis" and is_plugin(text)):
            file, member = split_plugin(text)
            files.add_code(f"{folder}/{file.name}", f"{folder}/", Plugin(find_file(file, beside)))
            return _File(f"{folder}/{file.name}", member)
        if (path := _data_file(option, value, beside)) is None:
            return value
        files.add(f"{folder}/{path.name}", path)
        return _File(f"{folder}/{path.name}")

    return _mapped(given, noted)


def _data_file(option: str, value: str | os.PathLike[str], beside: Path) -> Path | None:
    """Return the file that an option's value names, or None if it names none.

    A plain word, such as the split `test`, is not taken for a file that happens to have its name.
    """
    text = os.fspath(value)
    if isinstance(value, str) and option != "data" and not re.search(r"[./\\]", text):
        return None
    for candidate in (beside / os.path.expanduser(text), Path(text)):
        if os.path.isfile(candidate):
            return candidate.resolve()
    if option.endswith(("data", "pairs")) and text.lower().endswith((".csv", ".tsv", ".txt")):
        raise UsageError(f"There is no file {text}.")
    return None
