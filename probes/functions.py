"""Each analysis as a function.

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
from interp.analysis.survey import Progress
from interp.probes.registry import call_analysis
from interp.results import Result
from interp.runs.layout import Folder
from interp.runs.locate import Source
from interp.runs.series import Backend, Steps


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
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        at: Places such as 1.0, 1.0.pattern, mlp1.n17 or resid1@-1, in place of a sweep. Those with
            commas between are edited together.
        only: Edit every head but those named, to ask whether they suffice.
        hold: Places that keep their unedited values, and so can't respond.
        top: How many of a sweep's neurons to measure, chosen by their gradients. The default is all
            of them; where that would take too long, this option is required.
        mode: What replaces an activation: that on another input, its mean, or 0.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        site: What to sweep. For each head: z, q, k, v, pattern. For each layer: resid_pre,
            resid_post, attn_out, mlp_out. Or neurons.
        layer: Only these layers, counted from 0.
        head: Only these heads, such as 1.0; a bare number is that head of each layer.
        split: Only this split of the data.
        fold: Fold LayerNorm and value biases first. Zero ablation and your own values depend on it.
        seed: The seed of everything drawn at random.
        by_output: Score each of an example's answers by itself, over the examples that have it.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("ablate", locals())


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

    `denoise` asks whether it is enough to restore the answer, `noise` whether it is needed. Where
    heads share keys and values, a patch changes one head's copy.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        at: Places such as 1.0, 1.0.pattern, mlp1.n17 or resid1@-1, in place of a sweep. Those with
            commas between are edited together.
        only: Edit every head but those named, to ask whether they suffice.
        hold: Places that keep their unedited values, and so can't respond.
        top: How many of a sweep's neurons to measure, chosen by their gradients. The default is all
            of them; where that would take too long, this option is required.
        site: What to sweep. For each head: z, q, k, v, pattern. For each layer: resid_pre,
            resid_post, attn_out, mlp_out. Or neurons.
        layer: Only these layers, counted from 0.
        head: Only these heads, such as 1.0; a bare number is that head of each layer.
        by_position: Patch one position at a time.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("patch", locals())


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

    Attention is that from the scored positions, each of which counts alike.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        basis: Where the circuits come from. The weights ignore positions and earlier layers, so
            trust them in the first layer only.
        layer: Only these layers, counted from 0.
        head: Only these heads, such as 1.0; a bare number is that head of each layer.
        split: Only this split of the data.
        permutations: How many make each null.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("fingerprint", locals())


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

    A score is the attention that goes to the role's keys, over all the queries that have one. A
    model with no data is measured on random tokens, repeated once.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        layer: Only these layers, counted from 0.
        head: Only these heads, such as 1.0; a bare number is that head of each layer.
        split: Only this split of the data.
        examples: Use at most this many examples.
        composition: Add each head's Q-, K- and V-composition with every earlier head.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("roles", locals())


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
            A model that has no pairs, or no examples, gets them from the other.
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        min_drop: The accuracy that ablating a robust head costs.
        min_effect: The patching effect that is needed both ways.
        min_accuracy: The share of rule pairs on which a model must get both inputs right, with two
            standard errors to spare, before any of its heads counts as robust.
        mode: What replaces an activation: that on another input, its mean, or 0.
        layer: Only these layers, counted from 0.
        head: Only these heads, such as 1.0; a bare number is that head of each layer.
        shortcut_pairs: Your own shortcut pairs, in the form of the rule's.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("heads", locals())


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

    Where the total gradient is near zero, `cosine` tends to -1, `ratio` to r/(1-r) and
    `weighted_ratio` to 1 by arithmetic alone.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        examples: Use at most this many examples from each group.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("conflict", locals())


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

    `second` stands where the clean run does in patching: `denoise` puts a component of it into
    `first`, and `noise` the reverse, scored by the logit difference on held-out examples. Unrelated
    models get their heads matched instead.

    Args:
        first: The earlier checkpoint: a run's name with `@STEP`, a run or a model. Either this or
            `second` may be a series.
        second: The one to compare it with. A study is compared with itself, run by run.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        split: Only this split of the data.
        swap: Whether to swap weights; by default, whenever the models are related.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("diff", locals())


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
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        receiver: logits, mlp1, a head's input such as 1.0.q, a head for all three, or all; several
            with commas.
        sender: embed, mlp0, a head such as 0.1, or all; several with commas.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("path_patch", locals())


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
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        keep: The share of the gap to keep.
        search: By default exact up to 200 edges. With gradients, the top 20 edges are confirmed
            exactly.
        examples: Use at most this many examples.
        controls: Random circuits to compare with.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        integration_steps: The steps of the integral behind the attributions. The default is 32 up
            to 200 edges and 8 beyond; `circuit` takes four times as many if those miss part of the
            gap.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("circuit", locals())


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
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        keep: The share of the gap to keep.
        search: By default exact up to 200 edges. With gradients, the top 20 edges are confirmed
            exactly.
        examples: Use at most this many examples.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        edges: Give each edge's effect through time, in place of that matrix.
        found_on: Try the circuits of this other kind of pairs, such as shortcut, on `pairs`.
        step: The checkpoints to compare, as for `survey`; by default all.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("evolution", locals())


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
        sources: A study, or runs, or their names, each perhaps with `@STEP`; or models.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        keep: The share of the gap to keep.
        search: By default exact up to 200 edges. With gradients, the top 20 edges are confirmed
            exactly.
        examples: Use at most this many examples.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        view: Every two heads; kinds of solution; each edge's share of the runs; each circuit in
            every other run; layers by CKA; how often each irrep is key; or a study's cells.
        cell: Of a study, only the runs with these settings, such as task.ratio=0.9.
        step: A step or an event, such as `generalisation`; by default each run's last. A study's
            runs that never reached the event are left out.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("align", locals())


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

    Edges are ranked on half of the pairs, and all figures come from the other half.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
            In place of pairs, each is paired with the nearest one that has another answer.
        pairs: The run's pairs, or your own: a CSV file with clean,corrupt,answer,wrong, or in
            Python a DataFrame or Pairs.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        examples: Use at most this many examples.
        controls: Random rankings, whose curves are averaged.
        integrate: What the integral moves: the embeddings, as in EAP-IG, or all edges, as in
            `circuit`.
        refine: Rounds that improve the signed ranking, and so raise CPR. The published methods have
            0.
        metric: What to measure: logit-diff, prob, prob-diff, loss, accuracy, token-accuracy, kl, or
            your own function of logits and batch, which gives a number for each example. auto is
            logit-diff, or prob-diff for sets of answers.
        smallest_gap: Under this gap, or a tenth of it in probability, accuracy or kl, effects are
            undefined.
        seed: The seed of everything drawn at random.
        integration_steps: The steps of the integral behind the attributions. The default is 32 up
            to 200 edges and 8 beyond; `circuit` takes four times as many if those miss part of the
            gap.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("faithfulness", locals())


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
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        split: Only this split of the data.
        seed: The seed of everything drawn at random.
        metric: What `total` is measured on, as in `patch`. `direct` is always in logits, since only
            those add up.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("attribute", locals())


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
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        split: Only this split of the data.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("logit_lens", locals())


def decode(
    source: Source,
    *,
    data: Data = None,
    pairs: PairsAsData = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    feature: str | None = None,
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
    """Fit linear probes for a task's features at each layer.

    On a shortcut task it uses the `iid` split, where the label and the shortcut are independent.
    The label is read at every scored position, and a fact about a whole example at its last.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        feature: The task's features to read, with commas between; by default all.
        split: Only this split of the data.
        examples: Use at most this many examples.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("decode", locals())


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

    It is fitted on half of the examples, and scored on the others. docs/causal.md defines the
    controls, and how a task of your own declares its variables.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: In place of a variable: pairs, in which the clean input should come to give `wrong`
            once it takes the subspace from the corrupt one.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        feature: The variables, with commas between; by default `shortcut` if there is one, else
            `label`.
        at: A stream or a head, such as resid1@-1 or 1.0; by default each later stream, where
            scored.
        dims: The sizes of subspace to fit.
        task: The code of a task of your own, which declares its variables.
        split: Only this split of the data.
        examples: Use at most this many examples.
        iterations: Of gradient descent, for each subspace.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("subspace", locals())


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
        view: Groups: irreps, progress, knockout, neurons, cosets. Boolean functions: terms,
            degrees, mechanism. By default the first.
        threshold: The similarity that makes an irrep key (0.005), or the coefficient worth listing
            (0.02).
        queries: Estimate from this many inputs. By default up to 20 bits are exact, and more take
            16,384.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("spectrum", locals())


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
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        split: Only this split of the data.
        examples: How many examples each draw takes.
        draws: Random directions for the trace and the noise.
        sigma: The standard deviation of the noise on every weight.
        eigenvalue: Whether to find the top eigenvalue, which takes some 20 passes over the whole
            split.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("sharpness", locals())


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

    It is half the number of directions that the loss pins down near the weights, as far as the
    settings resolve them. Compare only figures that were made with the same settings.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples: a CSV file with tokens,answer, or in Python a DataFrame or a Batch.
        pairs: In place of examples: pairs, whose clean side is measured.
        prompts: Whether prompts such as '1 2 3' are text or token ids; auto stops in doubt.
        answers: Whether answers are text as written, text that gets a space before it, or token
            ids; auto stops in doubt.
        first_token: Whether a text gets the model's usual first token, if it lacks it.
        component: Whose weights move: all, E, 0.1, mlp0 and so on, with commas between; or each.
        split: Only this split of the data. By default it is the training split.
        examples: How many each step takes.
        step_size: ε. Each step adds noise of this variance.
        nbeta: nβ, the inverse temperature.
        localisation: γ, the pull back to the checkpoint.
        chains: How many chains to run. The interval is over them.
        burn_in: Steps of each chain that don't count. It settles in about 5 / (ε γ).
        draws: Steps of each chain that count.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("llc", locals())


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
        delta: The chance that a bound fails.
        subgaussian: The constant that the paper's bound assumes.
        draws: Perturbed models behind the certificate.
        seed: The seed of everything drawn at random.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started only
            if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for all
            but your own code.
    """
    return call_analysis("bound", locals())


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
        close: How near its top counts as converged, or as joined.
        rise: The smallest late rise that counts.
        delay: The least ratio of alpha1 to alpha0, both counted from the first step of the log.
        hold: How long the run must go on after alpha1, as a share of alpha1 - alpha0.
        patience: Evaluations without a new best, after which early stopping would end the run.
        train: The column of the training curve; by default it is found by its name.
        test: That of the held-out curve. For files with one curve each, the second file.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    return call_analysis("grok", locals())
