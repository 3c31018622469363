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
        description="The heads to measure. 1.0 means head 0 of layer 1, and a bare 0 means head 0 "
        "of every layer. The default is all heads."
    ),
    Flag("texts", "NAME|NUMBER"),
]
Data = Annotated[
    ExampleSource | None,
    _AS_GIVEN,
    Field(
        description="Your own examples, as a CSV file with the columns tokens and answer. In "
        "Python, a DataFrame or a Batch works too."
    ),
    Flag("file", "FILE"),
]
Split = Annotated[
    str | None,
    Field(
        description="The one split of the data to measure on. Most tasks have train and test. A "
        "task with a shortcut has consistent, adversarial and iid in place of test."
    ),
    Flag("text", "NAME"),
]
PairData = Annotated[
    PairSource,
    _AS_GIVEN,
    Field(
        description="The pairs of clean and corrupted inputs to patch between. Name one of the "
        "run's own sets of pairs: in rule pairs the right answer differs, and in "
        "shortcut pairs only the shortcut's answer does. Write all for every set. Or give a CSV "
        "file with the columns clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs."
    ),
    Flag("text", "rule|shortcut|all|FILE"),
]
PairsAsData = Annotated[
    PairSource | None,
    _AS_GIVEN,
    Field(
        description="Measure on the clean inputs of these pairs, instead of on the run's "
        "examples. Name one of the run's own sets of pairs, or give a CSV file with "
        "the columns clean, corrupt, answer and wrong."
    ),
    Flag("text", "rule|shortcut|all|FILE"),
]
Prompts = Annotated[
    PromptReading,
    Field(
        description="Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a "
        "list of token ids. With auto, a prompt that could be either is an error."
    ),
]
Answers = Annotated[
    AnswerReading,
    BeforeValidator(_with_hyphens),
    Field(
        description="How to read the answers in your file: as text exactly as-written, as text "
        "that needs a space before it (spaced), or as token ids. With auto, an answer "
        "that could be read in several ways is an error."
    ),
]
FirstToken = Annotated[
    bool,
    Field(
        description="Whether a text prompt gets the beginning-of-sequence (BOS) token that the "
        "model's tokenizer adds. Some tokenizers, such as GPT-2's, add none."
    ),
]
MorePairs = Annotated[PairSource | None, _AS_GIVEN, Flag("file", "FILE")]
Mode = Annotated[
    Literal["resample", "mean", "zero"],
    Field(
        description="What replaces an ablated activation: its value on another example "
        "(resample), its mean over the examples, or zero."
    ),
]
Metric = Annotated[
    str | Callable[[Tensor, Batch], Any],
    _AS_GIVEN,
    BeforeValidator(read_metric),
    Field(
        description="The measure of the model's performance: logit-diff, prob, prob-diff, loss, "
        "accuracy, token-accuracy or kl. Or name your own function, which takes the "
        "logits and the batch and returns a number for each example. auto means "
        "logit-diff, or prob-diff if an example has a set of right answers."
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
        description="The activations to edit, such as 1.0 (the output of head 0 in layer 1), "
        "1.0.pattern (its attention), mlp1.n17 (a neuron), resid1@-1 (the residual "
        "stream after one layer, at the last position), or a TransformerLens hook "
        "name. Activations that are joined by commas are edited together."
    ),
]
Held = Annotated[
    AnyPlaces,
    Field(
        description="Activations to freeze at their unedited values, so that they can't respond "
        "to the edit. For example, freeze a later head to stop it from compensating."
    ),
]
SweptSite = Annotated[
    str,
    Field(
        description="The kind of activation to edit. z, q, k, v and pattern are edited one head "
        "at a time. resid_pre, resid_post, attn_out and mlp_out are edited one layer "
        "at a time, and neurons one MLP neuron at a time."
    ),
]
Only = Annotated[
    bool,
    Field(
        description="Edit all the other heads instead of the named ones, to test whether the "
        "named heads are sufficient."
    ),
]
Top = Annotated[
    int | None,
    Field(
        ge=1,
        description="With --site neurons, measure only this many neurons: those whose gradients "
        "predict the largest effects. The default is all neurons, unless that would "
        "take too long, in which case you must give this option.",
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
        description="How faithful the circuit must be. For example, 0.9 asks it to keep 90% of "
        "the gap in the metric between clean and corrupted inputs.",
    ),
]
Search = Annotated[
    Literal["auto", "exact", "gradients"],
    Field(
        description="How to search for the circuit. exact tests every edge by patching it. "
        "gradients ranks the edges by attribution, which is faster, and patches only "
        "the top 20 to confirm them. auto means exact if the model has at most 200 "
        "edges."
    ),
]
IntegrationSteps = Annotated[
    int | None,
    Field(
        ge=1,
        le=10_000,
        description="The number of interpolation steps in integrated gradients. The default is 32 "
        "if the model has at most 200 edges, and otherwise 8. By default `interp "
        "circuit` retries with four times as many if the attributions don't sum to 1.",
    ),
]
SmallestGap = Annotated[
    float,
    Field(
        ge=0,
        description="Effects are shares of a gap, such as that in logit difference between clean "
        "and corrupted inputs. If the gap is smaller than this, they are reported as "
        "undefined. A tenth of this is used when the metric is a probability, an "
        "accuracy or kl.",
    ),
]
Seed = Annotated[int, Field(ge=0, description="The seed for everything that is drawn at random.")]
