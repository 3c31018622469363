"""Builds a command for each analysis in analyses.json.

`make interface` writes that file from the probes' fields. Reading it, rather than importing the
probes, keeps PyTorch out of `--help`.
"""

import inspect
import json as json_module
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from interp.cli import options as o
from interp.cli.output import Outputs, counting, show
from interp.errors import UsageError

app = Typer()

_TYPES: dict[str, Any] = {
    "text": str,
    "integer": int,
    "number": float,
    "switch": bool,
    "file": Path,
    "texts": list[str],
    "numbers": list[int],
}
"""The Python type for each `kind` of option in analyses.json."""


def _on_runs(
    name: str, /, ckpt: o.NeededCkptOption, backend: o.BackendOption = "auto", **options: Any
) -> Any:
    """Call the analysis `name` on the checkpoints that `--ckpt` names."""
    import interp

    with counting("checkpoints") as progress:
        return getattr(interp, name)(ckpt, backend=backend, progress=progress, **options)


def _on_runs_or_models(
    name: str,
    /,
    ckpt: o.CkptOption = None,
    model: o.ModelOption = None,
    backend: o.BackendOption = "auto",
    **options: Any,
) -> Any:
    """Call the analysis `name` on either `--ckpt` or `--model`."""
    import interp

    if (ckpt is None) == (model is None):
        raise UsageError("Name what to analyse, with --ckpt RUN or with --model NAME.")
    source: Any = ckpt if model is None else interp.pretrained(model)
    return _on_runs(name, source, backend, **options)


def _diff(
    name: str,
    /,
    first: Annotated[
        str,
        Argument(
            metavar="RUN[@STEP]",
            help="The first checkpoint, as in run42@256. Give several steps to compare each with "
            "the second.",
        ),
    ],
    second: Annotated[
        str,
        Argument(
            metavar="RUN[@STEP]", help="The second checkpoint, which the first is compared with."
        ),
    ],
    backend: o.BackendOption = "auto",
    **options: Any,
) -> Any:
    import interp

    with counting("checkpoints compared"):
        return getattr(interp, name)(first, second, backend=backend, **options)


def _align(
    name: str,
    /,
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="STUDY|RUN RUN ...",
            help="A study, or several runs, to compare. Add @STEP to a name to choose its "
            "checkpoint.",
        ),
    ] = None,
    ckpt: o.CkptOption = None,
    step: Annotated[
        str | None,
        Option(
            metavar="STEP|EVENT",
            help="The training step, or an event such as generalisation, at which to compare the "
            "runs. The default is each run's last step.",
        ),
    ] = None,
    backend: o.BackendOption = "auto",
    **options: Any,
) -> Any:
    return _on_runs(name, [*filter(None, [ckpt]), *(sources or ())], backend, step=step, **options)  # type: ignore[arg-type]


def _grok(
    name: str,
    /,
    source: Annotated[
        str | None,
        Argument(
            metavar="RUN|STUDY|FILE.csv",
            help="The run or study whose curves are judged, or a CSV file of curves that you "
            "logged elsewhere.",
        ),
    ] = None,
    ckpt: o.CkptOption = None,
    train: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="The name of the logged metric that is the training curve. By default it is "
            "recognised by its name.",
        ),
    ] = None,
    test: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="The name of the logged metric that is the held-out curve. By default it is "
            "recognised by its name.",
        ),
    ] = None,
    **options: Any,
) -> Any:
    import interp

    if (source is None) == (ckpt is None):
        raise UsageError("Name one run, study or CSV file, as in: interp grok run42.")
    with counting("curves"):
        return getattr(interp, name)(source or ckpt, train=train, test=test, **options)


def _survey_options(
    workers: o.WorkersOption = None, cluster: o.ClusterOption = None, cache: o.CacheOption = None
) -> None:
    """Declare the options of every command that loops over checkpoints. This is never called."""


_OTHER_SOURCES: dict[str, Callable[..., Any]] = {"diff": _diff, "align": _align, "grok": _grok}
"""The commands that name their sources in their own way. Each function's parameters become options
of its command."""


def _parameter(name: str, about: dict[str, Any]) -> inspect.Parameter:
    """Build the parameter from which Typer makes one option of analyses.json."""
    kind = _TYPES[about["kind"]]
    default = about["default"]
    # A switch that is off by default needs no --no- form.
    flags = [f"--{name.replace('_', '-')}"] if default is False else []
    more = " Repeat the option for more." if about["kind"] in ("texts", "numbers") else ""
    option = Option(*flags, metavar=about["metavar"], help=about["help"] + more)
    annotation = Annotated[kind | None if default is None else kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _named_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a function's ordinary parameters, changed to be keyword-only."""
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]


def _add_command(name: str, about: dict[str, Any]) -> None:
    """Register one analysis's command. Typer reads its options from a signature built here."""
    analyse = _OTHER_SOURCES.get(name, _on_runs if about["needs_run"] else _on_runs_or_models)

    def command(
        root: o.RootOption = None,
        json: o.JsonOption = False,
        csv: o.CsvOption = None,
        latex: o.LatexOption = None,
        plot: o.PlotOption = None,
        whole: o.AllOption = False,
        **given: Any,
    ) -> None:
        outputs = Outputs(json, csv, latex, plot, whole)
        show(analyse(name, root=root, **given), outputs)

    options = [_parameter(*option) for option in about["options"].items()]
    options += _named_parameters(_survey_options) if about["surveys"] else []
    parameters = [*_named_parameters(analyse), *options, *_named_parameters(command)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    register = app.command(
        name.replace("_", "-"),
        help=about["help"],
        epilog=f"Example: {about['example']}",
        rich_help_panel=about["question"],
    )
    register(command)


_DESCRIBED = resources.files("interp.cli").joinpath("analyses.json").read_text(encoding="utf-8")
for _name, _about in json_module.loads(_DESCRIBED)["analyses"].items():
    _add_command(_name, _about)
