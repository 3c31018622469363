"""The public function of each analysis.

`make interface` writes this from the code; don't edit it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from interp.analysis.options import (
    Answers,
    AnyPlaces,
    Data,
    Dimensions,
    FirstToken,
    Heads,
    Held,
    IntegrationSteps,
    Keep,
    Layers,
    Metric,
    Mode,
    MorePairs,
    MostExamples,
    NameList,
    Only,
    OwnTask,
    PairData,
    PairsAsData,
    Places,
    Prompts,
    Search,
    Seed,
    SmallestGap,
    Split,
    SweptSite,
    Top,
)
from interp.analysis.survey import Progress, survey
from interp.errors import hide_traceback
from interp.probes.algorithms.mixture import Algorithms
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.attention.roles import Roles
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.subspace import Subspace
from interp.probes.causal.verdicts import Verdicts
from interp.probes.circuits.attribution import Attribution
from interp.probes.circuits.circuit import CircuitSearch
from interp.probes.circuits.evolution import EvolutionOptions, follow_circuits
from interp.probes.circuits.faithfulness import Faithfulness
from interp.probes.circuits.paths import PathPatching
from interp.probes.curves.grokking import Thresholds, judge_curves
from interp.probes.representations.lens import LogitLens
from interp.probes.representations.linear import Decoding
from interp.probes.seeds.align import AlignOptions, align_runs
from interp.probes.spectra.spectrum import Spectrum
from interp.probes.weights.bounds import Bound
from interp.probes.weights.diff import DiffOptions, compare_checkpoints
from interp.probes.weights.gradients import GradientConflict
from interp.probes.weights.llc import LearningCoefficient
from interp.probes.weights.sharpness import Sharpness
from interp.results import Result
from interp.runs.layout import Folder
from interp.runs.locate import Source
from interp.runs.series import Backend, Steps


@hide_traceback
def heads(
    source: Source,
    *,
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    min_drop: float = 0.1,
    min_effect: float = 0.2,
    min_accuracy: float = 0.5,
    mode: Mode = "resample",
    layer: Layers = None,
    head: Heads = None,
    shortcut_pairs: MorePairs = None,
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Say which heads carry the rule, and which the shortcut.

    A head is robust if ablating it lowers held-out accuracy by `min_drop`, and patching it on rule
    pairs has `min_effect` both ways. The model must also get both inputs of a rule pair right
    clearly more often than `min_accuracy`. A shortcut head passes the patching test on shortcut
    pairs. Your own `data` should be examples on which the shortcut is wrong.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            If the model has only pairs or only examples, the missing ones are derived from the
            others.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        min_drop: The least accuracy that ablating a head must cost for it to count as robust.
        min_effect: The least patching effect that a head needs, in both directions.
        min_accuracy: The share of rule pairs on which a model must get both inputs right, with two
            standard errors to spare, before any of its heads counts as robust.
        mode: What replaces an ablated activation: its value on another input, its mean over inputs,
            or 0.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure, such as 1.0. A bare number means that head of each layer. The
            default is all of them.
        shortcut_pairs: Your own shortcut pairs, in the same format as `pairs`.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "min_drop": min_drop,
        "min_effect": min_effect,
        "min_accuracy": min_accuracy,
        "mode": mode,
        "layer": layer,
        "head": head,
        "shortcut_pairs": shortcut_pairs,
        "smallest_gap": smallest_gap,
        "seed": seed,
    }
    options = Verdicts.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def ablate(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    at: Places = None,
    only: Only = False,
    hold: Held = None,
    top: Top = None,
    mode: Mode = "resample",
    metric: Metric = "logit-diff",
    site: SweptSite = "z",
    layer: Layers = None,
    head: Heads = None,
    split: Split = None,
    fold: bool = False,
    seed: Seed = 0,
    by_output: bool = False,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Remove each head in turn, or any places, and measure what is lost.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        at: The places to edit, such as 1.0, 1.0.pattern, mlp1.n17, resid1@-1 or a TransformerLens
            hook name. Places that are joined by commas are edited together.
        only: Edit every head but those named, to ask whether they suffice.
        hold: Places to freeze at their unedited values, so that they can't respond to the edit.
        top: With --site neurons, how many to measure, chosen by their gradients. The default is all
            of them; where that would take too long, this option is required.
        mode: What replaces an ablated activation: its value on another input, its mean over inputs,
            or 0.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        site: The activation to edit, one head, layer or neuron at a time. Heads have z, q, k, v and
            pattern. Layers have resid_pre, resid_post, attn_out and mlp_out. Or neurons.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure, such as 1.0. A bare number means that head of each layer. The
            default is all of them.
        split: The one split of the data to measure on.
        fold: Fold LayerNorm and the value biases into the weights first. This changes the result of
            zero ablation and of your own values.
        seed: The seed of everything drawn at random.
        by_output: Score each of an example's answers separately, over the examples that have it.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "at": at,
        "only": only,
        "hold": hold,
        "top": top,
        "mode": mode,
        "metric": metric,
        "site": site,
        "layer": layer,
        "head": head,
        "split": split,
        "fold": fold,
        "seed": seed,
        "by_output": by_output,
    }
    options = Ablation.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def patch(
    source: Source,
    *,
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    at: Places = None,
    only: Only = False,
    hold: Held = None,
    top: Top = None,
    site: SweptSite = "z",
    layer: Layers = None,
    head: Heads = None,
    by_position: bool = False,
    metric: Metric = "auto",
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Swap activations between paired inputs, both ways.

    Denoising puts a clean activation into the corrupt run, to ask whether it is enough to restore
    the answer. Noising does the reverse, to ask whether it is needed. Where heads share keys and
    values, a patch changes only one head's copy.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        at: The places to edit, such as 1.0, 1.0.pattern, mlp1.n17, resid1@-1 or a TransformerLens
            hook name. Places that are joined by commas are edited together.
        only: Edit every head but those named, to ask whether they suffice.
        hold: Places to freeze at their unedited values, so that they can't respond to the edit.
        top: With --site neurons, how many to measure, chosen by their gradients. The default is all
            of them; where that would take too long, this option is required.
        site: The activation to edit, one head, layer or neuron at a time. Heads have z, q, k, v and
            pattern. Layers have resid_pre, resid_post, attn_out and mlp_out. Or neurons.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure, such as 1.0. A bare number means that head of each layer. The
            default is all of them.
        by_position: Patch one position at a time.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "at": at,
        "only": only,
        "hold": hold,
        "top": top,
        "site": site,
        "layer": layer,
        "head": head,
        "by_position": by_position,
        "metric": metric,
        "smallest_gap": smallest_gap,
        "seed": seed,
    }
    options = Patching.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def roles(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    layer: Layers = None,
    head: Heads = None,
    split: Split = None,
    examples: MostExamples = 512,
    composition: bool = False,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Score each head's role: previous token, duplicate, prefix matching, first position, copying.

    An attention role's score is the mean attention that goes to the role's keys, over all queries
    that have such a key. A model with no data is measured on random tokens, repeated once.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure, such as 1.0. A bare number means that head of each layer. The
            default is all of them.
        split: The one split of the data to measure on.
        examples: Use at most this many examples.
        composition: Add each head's Q-, K- and V-composition with every earlier head.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "layer": layer,
        "head": head,
        "split": split,
        "examples": examples,
        "composition": composition,
        "seed": seed,
    }
    options = Roles.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def fingerprint(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    basis: Literal["activations", "weights"] = "activations",
    layer: Layers = None,
    head: Heads = None,
    split: Split = None,
    permutations: int = 2000,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Rank each head's QK and OV circuits against token features.

    Only attention from the scored positions is used, and each of those has the same weight.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        basis: What to compute the circuits from. The weights ignore positions and earlier layers,
            so trust them in the first layer only.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure, such as 1.0. A bare number means that head of each layer. The
            default is all of them.
        split: The one split of the data to measure on.
        permutations: The number of random permutations of the tokens behind each `null`.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "basis": basis,
        "layer": layer,
        "head": head,
        "split": split,
        "permutations": permutations,
        "seed": seed,
    }
    options = Fingerprints.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def algorithms(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    algorithms: NameList = None,
    at: AnyPlaces = None,
    each_head: bool = False,
    mode: Mode = "mean",
    split: Split = None,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Find which of a task's rival algorithms the model follows, and which heads each needs.

    The model's predictions are fitted as a mixture of the algorithms'. A task with a shortcut has
    the two algorithms `rule` and `shortcut`. By default all held-out splits are fitted together.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        algorithms: The algorithms to fit, separated by commas. The default is all that the task
            names. With --data, these are the columns that hold each algorithm's answers.
        at: The places to ablate, such as 0.1 or mlp1. Places that are joined by commas are ablated
            together.
        each_head: Ablate every head in turn.
        mode: What replaces an ablated activation: its value on another input, its mean over inputs,
            or 0.
        split: The one split of the data to measure on.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "algorithms": algorithms,
        "at": at,
        "each_head": each_head,
        "mode": mode,
        "split": split,
        "seed": seed,
    }
    options = Algorithms.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def circuit(
    source: Source,
    *,
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    keep: Keep = 0.9,
    search: Search = "auto",
    examples: MostExamples = 256,
    controls: int = 20,
    metric: Metric = "auto",
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    integration_steps: IntegrationSteps = None,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Find a small set of edges that keeps the behaviour.

    The search sees half of the pairs, and all figures come from the other half.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        keep: The faithfulness that the circuit must reach: the share of the gap between clean and
            corrupt inputs that it keeps.
        search: How to search: exact patches each edge, and gradients ranks edges by attribution and
            then patches the top 20. auto is exact in a model with at most 200 edges.
        examples: Use at most this many examples.
        controls: The number of random circuits to compare with.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        integration_steps: The number of steps of integrated gradients. The default is 32 in a model
            with at most 200 edges, and otherwise 8. `circuit` then takes four times as many if the
            attributions don't sum to 1.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "keep": keep,
        "search": search,
        "examples": examples,
        "controls": controls,
        "metric": metric,
        "smallest_gap": smallest_gap,
        "seed": seed,
        "integration_steps": integration_steps,
    }
    options = CircuitSearch.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def path_patch(
    source: Source,
    *,
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    receiver: str = "logits",
    sender: str = "all",
    metric: Metric = "auto",
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Patch only the direct path from one part to another.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        receiver: Where the path ends: logits, an MLP such as mlp1, a head's input such as 1.0.q, a
            head for all three of its inputs, or all. Separate several with commas.
        sender: Where the path starts: embed, an MLP such as mlp0, a head such as 0.1, or all.
            Separate several with commas.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "receiver": receiver,
        "sender": sender,
        "metric": metric,
        "smallest_gap": smallest_gap,
        "seed": seed,
    }
    options = PathPatching.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def attribute(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    split: Split = None,
    seed: Seed = 0,
    metric: Metric = "auto",
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Split the logit difference among the parts that write it.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        split: The one split of the data to measure on.
        seed: The seed of everything drawn at random.
        metric: The metric of the column `total`, chosen as for `patch`. `direct` is always in
            logits, since only those add up.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "split": split,
        "seed": seed,
        "metric": metric,
    }
    options = Attribution.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def faithfulness(
    source: Source,
    *,
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    examples: MostExamples = 256,
    controls: int = 3,
    integrate: Literal["inputs", "edges"] = "inputs",
    refine: int = 1,
    metric: Metric = "auto",
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    integration_steps: IntegrationSteps = None,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Trace how much of the behaviour the top edges keep, and give CPR and CMD.

    CPR is the circuit performance ratio, and CMD the circuit-model distance. Edges are ranked on
    half of the pairs, and all figures come from the other half.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        examples: Use at most this many examples.
        controls: The number of random rankings, whose curves are averaged.
        integrate: What integrated gradients interpolate: the input embeddings, as in EAP-IG, or all
            edges, as in `circuit`.
        refine: The number of rounds that improve the signed ranking, and so raise CPR. Give 0 to
            compare with published methods.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        integration_steps: The number of steps of integrated gradients. The default is 32 in a model
            with at most 200 edges, and otherwise 8. `circuit` then takes four times as many if the
            attributions don't sum to 1.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "examples": examples,
        "controls": controls,
        "integrate": integrate,
        "refine": refine,
        "metric": metric,
        "smallest_gap": smallest_gap,
        "seed": seed,
        "integration_steps": integration_steps,
    }
    options = Faithfulness.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def decode(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    feature: str | None = None,
    by_position: bool = False,
    task: OwnTask = None,
    split: Split = None,
    examples: MostExamples = 1024,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Fit linear probes for a task's features at each layer, beside those of an untrained model.

    On a shortcut task the default split is `iid`, where the label and the shortcut are independent.
    A feature that has a value for each answer, as the label does, is read at every scored position.
    A feature of a whole example is read at the last one.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        feature: The task's features or variables to read, separated by commas. The default is all
            of its features.
        by_position: Fit a separate probe at each scored position.
        task: The code of your own task, which declares its variables.
        split: The one split of the data to measure on.
        examples: Use at most this many examples.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "feature": feature,
        "by_position": by_position,
        "task": task,
        "split": split,
        "examples": examples,
        "seed": seed,
    }
    options = Decoding.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def subspace(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    feature: str | None = None,
    at: AnyPlaces = None,
    dims: Dimensions = "1,2,4",
    task: OwnTask = None,
    split: Split = None,
    examples: MostExamples = 2048,
    iterations: int = 100,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Fit the subspace that carries a task's variable, by interchange interventions.

    The subspace is fitted on half of the examples, and scored on the others. docs/causal.md defines
    the controls, and says how a task of your own declares its variables.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of a variable. Once a clean input takes the subspace from its
            corrupt one, it should give the answer `wrong`.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        feature: The variables to swap, separated by commas. The default is `shortcut` if the data
            has one, and otherwise `label`.
        at: A residual stream or a head, such as resid1@-1 or 1.0. The default is the stream after
            each layer, at the scored positions.
        dims: The sizes of subspace to fit.
        task: The code of your own task, which declares its variables.
        split: The one split of the data to measure on.
        examples: Use at most this many examples.
        iterations: The number of gradient steps with which each subspace is fitted.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "feature": feature,
        "at": at,
        "dims": dims,
        "task": task,
        "split": split,
        "examples": examples,
        "iterations": iterations,
        "seed": seed,
    }
    options = Subspace.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def logit_lens(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    split: Split = None,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Read the answer off the residual stream after each layer.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        split: The one split of the data to measure on.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "split": split,
    }
    options = LogitLens.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def spectrum(
    source: Source,
    *,
    view: str | None = None,
    threshold: float | None = None,
    queries: int | None = None,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Decompose a model over a group's irreps, or over parities.

    docs/groups.md and docs/boolean.md define each view and its columns.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        view: What to show. A group task has irreps, progress, knockout, neurons and cosets. A
            Boolean task has terms, degrees and mechanism. The default is the first of each.
        threshold: For a group, the similarity above which an irrep is key, by default 0.005. For a
            Boolean function, the smallest coefficient to list, by default 0.02.
        queries: Estimate a Boolean spectrum from this many random inputs. By default a function of
            at most 20 bits is measured exactly, and a larger one on 16,384 inputs.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {"view": view, "threshold": threshold, "queries": queries, "seed": seed}
    options = Spectrum.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def evolution(
    source: Source,
    *,
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    keep: Keep = 0.9,
    search: Search = "auto",
    examples: MostExamples = 256,
    metric: Metric = "auto",
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    edges: bool = False,
    found_on: str | None = None,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Follow a circuit over training, and say when it changed.

    Each checkpoint's circuit is tried in every other checkpoint. docs/same-circuit.md says what
    counts as a change.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        keep: The faithfulness that the circuit must reach: the share of the gap between clean and
            corrupt inputs that it keeps.
        search: How to search: exact patches each edge, and gradients ranks edges by attribution and
            then patches the top 20. auto is exact in a model with at most 200 edges.
        examples: Use at most this many examples.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        edges: Give each edge's effect at each step, instead of each circuit's faithfulness at each
            step.
        found_on: Find the circuits on this other kind of pairs, such as shortcut, and try them on
            `pairs`.
        step: The checkpoints to compare, as for `survey`. The default is all of them.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "keep": keep,
        "search": search,
        "examples": examples,
        "metric": metric,
        "smallest_gap": smallest_gap,
        "seed": seed,
        "edges": edges,
        "found_on": found_on,
    }
    options = EvolutionOptions.parse(given, "")
    return follow_circuits(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )


@hide_traceback
def diff(
    first: Source,
    second: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    split: Split = None,
    swap: bool | None = None,
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    backend: Backend = "auto",
    root: Folder = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Find which weights made two checkpoints differ.

    Each component's weights are swapped between the two models, and the swap is scored by the logit
    difference on held-out examples. `denoise` puts a component of the second model into the first,
    and `noise` does the reverse. Models that share no training history get their heads matched
    instead.

    Args:
        first: The earlier checkpoint: a run's name with `@STEP`, a run or a model. Either this or
            `second` may be a series.
        second: The checkpoint to compare the first with. If both name one study, each run is
            compared with itself.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        split: The one split of the data to measure on.
        swap: Whether to swap weights. By default they are swapped if the models share a training
            history.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "split": split,
        "swap": swap,
        "smallest_gap": smallest_gap,
        "seed": seed,
    }
    options = DiffOptions.parse(given, "")
    return compare_checkpoints(
        first,
        second,
        options,
        backend=backend,
        root=root,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )


@hide_traceback
def grok(
    source: Source,
    *,
    gap: float = 0.15,
    close: float = 0.05,
    rise: float = 0.1,
    delay: float = 2.0,
    hold: float = 0.1,
    patience: int = 10,
    train: str | None = None,
    test: str | None = None,
    root: Folder = None,
) -> Result:
    """Say whether a training curve groks, and when.

    The thresholds are on a scale from 0 to 1: accuracy, or exp(-loss) once the lowest training
    loss is subtracted from both curves.

    Args:
        source: A run or a study, or its name; or a CSV file of curves.
        gap: How far the held-out curve must lag once training has converged.
        close: How near a curve must come to the training curve's top to count as having reached it.
        rise: The smallest late rise of the held-out curve that counts as grokking.
        delay: The least ratio of alpha1 to alpha0, both counted from the first step of the log.
        hold: How long the run must go on after alpha1, as a share of alpha1 - alpha0.
        patience: The number of evaluations without a new best after which early stopping would end
            the run.
        train: The column with the training curve. By default it is recognised by its name.
        test: The column with the held-out curve, or a second file that holds that curve.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
    """
    given = {
        "gap": gap,
        "close": close,
        "rise": rise,
        "delay": delay,
        "hold": hold,
        "patience": patience,
    }
    options = Thresholds.parse(given, "")
    return judge_curves(source, options, train=train, test=test, root=root)


@hide_traceback
def conflict(
    source: Source,
    *,
    examples: MostExamples = None,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Compare the gradients of two groups of training examples.

    Where the total gradient is near zero, arithmetic alone makes `cosine` tend to -1 and
    `weighted_ratio` to 1. `ratio` then tends to r/(1-r), where r is the first group's share of the
    examples.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        examples: Use at most this many examples from each group.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {"examples": examples}
    options = GradientConflict.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def sharpness(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    split: Split = None,
    examples: MostExamples = 1024,
    draws: int = 32,
    sigma: float = 0.01,
    eigenvalue: bool = True,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Measure how sharp the loss is around the weights.

    Each of the `draws` takes its own random direction and its own examples, so `trace` and
    `noisy_loss` are of the whole split, and their standard errors cover both kinds of sampling. By
    default the loss is the training loss.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        split: The one split of the data to measure on.
        examples: The number of examples that each draw uses.
        draws: The number of random directions from which the trace and the noisy loss are
            estimated.
        sigma: The standard deviation of the noise on every weight.
        eigenvalue: Whether to find the top eigenvalue, which takes some 20 passes over the whole
            split.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "split": split,
        "examples": examples,
        "draws": draws,
        "sigma": sigma,
        "eigenvalue": eigenvalue,
        "seed": seed,
    }
    options = Sharpness.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def llc(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    component: str = "all",
    split: Split = None,
    examples: MostExamples = 256,
    step_size: float = 1e-05,
    nbeta: float = 100,
    localisation: float = 3000,
    chains: int = 4,
    burn_in: int = 200,
    draws: int = 200,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Estimate the local learning coefficient, whole or by component.

    The coefficient is half the number of directions that the loss pins down near the weights, as
    far as the settings resolve them. Compare only figures that were made with the same settings.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: Pairs to use instead of examples. Only their clean inputs are measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        component: The weights to sample, such as all, E, 0.1 or mlp0. Separate several with commas,
            or give each for every component in turn.
        split: The one split of the data to measure on. The default is the training split.
        examples: The number of examples in each step's minibatch.
        step_size: The step size ε. Each step adds noise of this variance.
        nbeta: The inverse temperature nβ.
        localisation: The strength γ of the pull back to the checkpoint.
        chains: The number of independent chains, over which the interval is taken.
        burn_in: The number of steps to discard at the start of each chain. A chain settles in about
            5 / (ε γ) steps.
        draws: The number of steps of each chain that are averaged, after the burn-in.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "component": component,
        "split": split,
        "examples": examples,
        "step_size": step_size,
        "nbeta": nbeta,
        "localisation": localisation,
        "chains": chains,
        "burn_in": burn_in,
        "draws": draws,
        "seed": seed,
    }
    options = LearningCoefficient.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def bound(
    source: Source,
    *,
    delta: float = 0.05,
    subgaussian: float = 0.01,
    draws: int = 2000,
    seed: Seed = 0,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Bound the test loss, by PAC-Bayes.

    One bound is Lintilhac and Shaikh's, and the other a certificate with no assumed constant. Both
    are about the model under weight noise, on the training distribution.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        delta: The probability with which a bound is allowed to fail.
        subgaussian: The sub-Gaussian constant that Lintilhac and Shaikh's bound assumes.
        draws: The number of noisy copies of the model from which the certificate is estimated.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {"delta": delta, "subgaussian": subgaussian, "draws": draws, "seed": seed}
    options = Bound.parse(given, "")
    return survey(
        source,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )[0]


@hide_traceback
def align(
    *sources: Source | Sequence[Source],
    data: Data = None,
    pairs: PairData = "rule",
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    keep: Keep = 0.9,
    search: Search = "auto",
    examples: MostExamples = 256,
    metric: Metric = "auto",
    smallest_gap: SmallestGap = 0.5,
    seed: Seed = 0,
    view: Literal["heads", "kinds", "consensus", "transfer", "layers", "irreps", "cells"] = "heads",
    cell: str | None = None,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Match the heads of several runs, and compare their solutions.

    Heads are matched by what they do on common inputs. docs/same-circuit.md defines each view.

    Args:
        sources: A study, runs or models. A study or a run may be given by its name, optionally with
            `@STEP`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The pairs of clean and corrupt inputs. Name a kind of the run's own pairs, or give a
            CSV file with clean,corrupt,answer,wrong, or in Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With auto, an ambiguous
            prompt is an error.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids. With auto, an ambiguous answer is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        keep: The faithfulness that the circuit must reach: the share of the gap between clean and
            corrupt inputs that it keeps.
        search: How to search: exact patches each edge, and gradients ranks edges by attribution and
            then patches the top 20. auto is exact in a model with at most 200 edges.
        examples: Use at most this many examples.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: The smallest gap between clean and corrupt inputs at which effects are
            defined. For a probability, an accuracy or kl, a tenth of this is used.
        seed: The seed of everything drawn at random.
        view: What to compare: every pair of `heads`; the `kinds` of solution; the `consensus` on
            each edge; the `transfer` of each circuit to the other runs; `layers`, by CKA; how often
            `irreps` are key; or a study's `cells`.
        cell: Compare only those runs of a study that have these settings, such as task.ratio=0.9.
        step: The step, or an event such as `generalisation`, at which to compare the runs. The
            default is each run's last step. A study's runs that never reached the event are left
            out.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    given = {
        "data": data,
        "pairs": pairs,
        "prompts": prompts,
        "answers": answers,
        "first_token": first_token,
        "keep": keep,
        "search": search,
        "examples": examples,
        "metric": metric,
        "smallest_gap": smallest_gap,
        "seed": seed,
        "view": view,
        "cell": cell,
    }
    options = AlignOptions.parse(given, "")
    return align_runs(
        sources,
        options,
        step=step,
        backend=backend,
        root=root,
        progress=progress,
        workers=workers,
        cluster=cluster,
        cache=cache,
    )
