"""The types of the options that several probes share, each with its help text and its parser."""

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
    """Says how the command line takes an option whose Python type doesn't determine that."""

    kind: Literal["text", "file", "texts", "numbers"]
    """The type of value. The options `texts` and `numbers` may be repeated."""
    metavar: str | None = None


def _with_hyphens(name: Any) -> Any:
    return name.replace("_", "-") if isinstance(name, str) else name


def _as_names(given: Any) -> tuple[str, ...]:
    """Parse a list of names, or text in which commas separate them. Repeats are dropped."""
    names = given.split(",") if isinstance(given, str) else given or ()
    if not (isinstance(names, Sequence) and all(isinstance(name, str) for name in names)):
        raise ValueError("must be a name, or several")
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


_AS_GIVEN = GetPydanticSchema(lambda _, handler: handler(Any))
"""Turns off pydantic's validation. Data is checked later, against the model that it is for."""

Layers = Annotated[
    int | Sequence[int] | None,
    BeforeValidator(read_layers),
    Field(description="The layers to measure, counted from 0. The default is all of them."),
    Flag("numbers", "NUMBER"),
]
Heads = Annotated[
    int | str | Sequence[int | str] | None,
    BeforeValidator(read_heads),
    Field(
        description="The heads to measure, such as 1.0. A bare number means that head of each "
        "layer. The default is all of them."
    ),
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
    str | None, Field(description="The one split of the data to measure on."), Flag("text", "NAME")
]
PairData = Annotated[
    PairSource,
    _AS_GIVEN,
    Field(
        description="The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or "
        "give a CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs."
    ),
    Flag("text", "rule|shortcut|all|FILE"),
]
PairsAsData = Annotated[
    PairSource | None,
    _AS_GIVEN,
    Field(description="Pairs to use instead of examples. Only their clean inputs are measured."),
    Flag("text", "rule|shortcut|all|FILE"),
]
Prompts = Annotated[
    PromptReading,
    Field(
        description="Whether prompts such as '1 2 3' are text or token ids. With auto, an "
        "ambiguous prompt is an error."
    ),
]
Answers = Annotated[
    AnswerReading,
    BeforeValidator(_with_hyphens),
    Field(
        description="Whether answers are text as written, text that gets a space before it, or "
        "token ids. With auto, an ambiguous answer is an error."
    ),
]
FirstToken = Annotated[
    bool,
    Field(
        description="Whether to prepend the model's beginning-of-sequence token to a text that "
        "lacks it."
    ),
]
MorePairs = Annotated[PairSource | None, _AS_GIVEN, Flag("file", "FILE")]
Mode = Annotated[
    Literal["resample", "mean", "zero"],
    Field(
        description="What replaces an ablated activation: its value on another input, its mean "
        "over inputs, or 0."
    ),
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
        description="The places to edit, such as 1.0, 1.0.pattern, mlp1.n17, resid1@-1 or a "
        "TransformerLens hook name. Places that are joined by commas are edited together."
    ),
]
Held = Annotated[
    AnyPlaces,
    Field(
        description="Places to freeze at their unedited values, so that they can't respond to "
        "the edit."
    ),
]
SweptSite = Annotated[
    str,
    Field(
        description="The activation to edit, one head, layer or neuron at a time. Heads have z, q, "
        "k, v and pattern. Layers have resid_pre, resid_post, attn_out and mlp_out. Or neurons."
    ),
]
Only = Annotated[
    bool, Field(description="Edit every head but those named, to ask whether they suffice.")
]
Top = Annotated[
    int | None,
    Field(
        ge=1,
        description="With --site neurons, how many to measure, chosen by their gradients. The "
        "default is all of them; where that would take too long, this option is required.",
    ),
]
Dimensions = Annotated[
    int | str | Sequence[int],
    _AS_GIVEN,
    BeforeValidator(read_dimensions),
    Flag("text", "1,2,4"),
]
NameList = Annotated[
    str | Sequence[str] | None, _AS_GIVEN, BeforeValidator(_as_names), Flag("text", "NAME,NAME")
]
OwnTask = Annotated[
    str | type[Task] | None,
    _AS_GIVEN,
    BeforeValidator(lambda given: given and TaskCode.of(given)),
    Flag("text", "FILE.py:NAME"),
]
MostExamples = Annotated[int | None, Field(ge=1, description="Use at most this many examples.")]
Keep = Annotated[
    float,
    Field(
        gt=0,
        le=1,
        description="The faithfulness that the circuit must reach: the share of the gap between "
        "clean and corrupt inputs that it keeps.",
    ),
]
Search = Annotated[
    Literal["auto", "exact", "gradients"],
    Field(
        description="How to search: exact patches each edge, and gradients ranks edges by "
        "attribution and then patches the top 20. auto is exact in a model with at most 200 edges."
    ),
]
IntegrationSteps = Annotated[
    int | None,
    Field(
        ge=1,
        le=10_000,
        description="The number of steps of integrated gradients. The default is 32 in a model "
        "with at most 200 edges, and otherwise 8. `circuit` then takes four times as many if the "
        "attributions don't sum to 1.",
    ),
]
SmallestGap = Annotated[
    float,
    Field(
        ge=0,
        description="The smallest gap between clean and corrupt inputs at which effects are "
        "defined. For a probability, an accuracy or kl, a tenth of this is used.",
    ),
]
Seed = Annotated[int, Field(ge=0, description="The seed of everything drawn at random.")]
