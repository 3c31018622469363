"""Options that several probes share. Each is declared once, and so means the same everywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, GetPydanticSchema
from torch import Tensor

from interp.analysis.data import ExampleSource, PairSource
from interp.analysis.metrics import read_metric
from interp.analysis.selection import read_dimensions, read_heads, read_layers, read_places
from interp.models.places import Place
from interp.tables.reading import AnswerReading, PromptReading
from interp.tasks.base import Task
from interp.tasks.data import Batch
from interp.tasks.registry import TaskCode


@dataclass(frozen=True)
class Flag:
    """How the command line takes an option whose type doesn't say."""

    kind: Literal["text", "file", "texts", "numbers"]
    metavar: str | None = None


def _with_hyphens(name: Any) -> Any:
    return name.replace("_", "-") if isinstance(name, str) else name


_AS_GIVEN = GetPydanticSchema(lambda _, handler: handler(Any))
"""For data, which is checked when it is read, against the model that it is for."""

Layers = Annotated[
    int | Sequence[int] | None,
    BeforeValidator(read_layers),
    Field(description="Only these layers, counted from 0."),
    Flag("numbers", "NUMBER"),
]
Heads = Annotated[
    int | str | Sequence[int | str] | None,
    BeforeValidator(read_heads),
    Field(description="Only these heads, such as 1.0; a bare number is that head of each layer."),
    Flag("texts", "NAME|NUMBER"),
]
Data = Annotated[
    ExampleSource | None,
    _AS_GIVEN,
    Field(
        description="Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or "
        "a Batch."
    ),
    Flag("file", "FILE"),
]
Split = Annotated[
    str | None, Field(description="Only this split of the data."), Flag("text", "NAME")
]
PairData = Annotated[
    PairSource,
    _AS_GIVEN,
    Field(
        description="The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or "
        "in Python a DataFrame or Pairs."
    ),
    Flag("text", "rule|shortcut|all|FILE"),
]
PairsAsData = Annotated[
    PairSource | None,
    _AS_GIVEN,
    Field(description="In place of examples: pairs, whose clean side is measured."),
    Flag("text", "rule|shortcut|all|FILE"),
]
Prompts = Annotated[
    PromptReading,
    Field(
        description="Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt."
    ),
]
Answers = Annotated[
    AnswerReading,
    BeforeValidator(_with_hyphens),
    Field(
        description="Whether answers are text as written, text that gets a space before it, or "
        "token ids; auto stops in doubt."
    ),
]
FirstToken = Annotated[
    bool, Field(description="Whether a text gets the model's usual first token, if it lacks it.")
]
MorePairs = Annotated[PairSource | None, _AS_GIVEN, Flag("file", "FILE")]
Mode = Annotated[
    Literal["resample", "mean", "zero"],
    Field(description="What replaces an activation: that on another input, its mean, or 0."),
]
Metric = Annotated[
    str | Callable[[Tensor, Batch], Any],
    _AS_GIVEN,
    BeforeValidator(read_metric),
    Field(
        description="What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, "
        "kl, or your own function of logits and batch, which gives a number for each example. "
        "auto is logit-diff, or prob-diff for sets of answers."
    ),
    Flag("text", "NAME|FILE.py:NAME"),
]
AnyPlaces = Annotated[
    str | Place | Sequence[str | Place | Sequence[str | Place]] | None,
    _AS_GIVEN,
    BeforeValidator(read_places),
    Flag("texts", "PLACES"),
]
Places = Annotated[
    AnyPlaces,
    Field(
        description="Places such as 1.0, 1.0.pattern, mlp1.n17 or resid1@-1, in place of a sweep. "
        "Those with commas between are edited together."
    ),
]
Held = Annotated[
    AnyPlaces, Field(description="Places that keep their unedited values, and so can't respond.")
]
SweptSite = Annotated[
    str,
    Field(
        description="What to sweep. For each head: z, q, k, v, pattern. For each layer: resid_pre, "
        "resid_post, attn_out, mlp_out. Or neurons."
    ),
]
Only = Annotated[
    bool, Field(description="Edit every head but those named, to ask whether they suffice.")
]
Top = Annotated[
    int | None,
    Field(
        ge=1,
        description="How many of a sweep's neurons to measure, chosen by their gradients. The "
        "default is all of them; where that would take too long, this option is required.",
    ),
]
Dimensions = Annotated[
    int | str | Sequence[int],
    _AS_GIVEN,
    BeforeValidator(read_dimensions),
    Flag("text", "1,2,4"),
]
OwnTask = Annotated[
    str | type[Task] | None,
    _AS_GIVEN,
    BeforeValidator(lambda given: given and TaskCode.of(given)),
    Flag("text", "FILE.py:NAME"),
]
MostExamples = Annotated[int | None, Field(ge=1, description="Use at most this many examples.")]
Keep = Annotated[float, Field(gt=0, le=1, description="The share of the gap to keep.")]
Search = Annotated[
    Literal["auto", "exact", "gradients"],
    Field(
        description="By default exact up to 200 edges. With gradients, the top 20 edges are "
        "confirmed exactly."
    ),
]
IntegrationSteps = Annotated[
    int | None,
    Field(
        ge=1,
        le=10_000,
        description="The steps of the integral behind the attributions. The default is 32 up to "
        "200 edges and 8 beyond; `circuit` takes four times as many if those miss part of the gap.",
    ),
]
SmallestGap = Annotated[
    float,
    Field(
        ge=0,
        description="Under this gap, or a tenth of it in probability, accuracy or kl, effects are "
        "undefined.",
    ),
]
Seed = Annotated[int, Field(ge=0, description="The seed of everything drawn at random.")]
