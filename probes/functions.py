"""The public function of each analysis.

`make interface` writes this from the code; don't edit it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from interp.analysis.calls import records_call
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
@records_call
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
    """Say which heads carry a task's true rule, and which carry a shortcut.

    A head is robust if ablating it lowers held-out accuracy by at least --min-drop, and patching it
    has at least --min-effect in both directions on rule pairs. Those are pairs of inputs whose
    right answers differ. The model must also have learned the task; see --min-accuracy.

    A head carries the shortcut if it passes the same patching test on shortcut pairs, in which only
    the shortcut's answer differs. If you give your own --data, use examples on which the shortcut
    is wrong.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. The heads are ablated on these examples. If there are no
            pairs to patch, pairs are made from them too.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        min_drop: A head counts as robust only if ablating it lowers held-out accuracy by at least
            this much.
        min_effect: A head gets a verdict only if patching it moves at least this share of the gap
            between clean and corrupted inputs, in both directions.
        min_accuracy: No head counts as robust unless the model answers both inputs correctly in
            more than this share of the rule pairs, by a margin of two standard errors.
        mode: What replaces an ablated activation: its value on another example (resample), its mean
            over the examples, or zero.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure. 1.0 means head 0 of layer 1, and a bare 0 means head 0 of every
            layer. The default is all heads.
        shortcut_pairs: A CSV file of your own pairs whose two inputs differ only in the shortcut's
            answer. It has the same columns as a file for --pairs.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Ablate each head in turn, or any activations, and measure what the model loses.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        at: The activations to edit, such as 1.0 (the output of head 0 in layer 1), 1.0.pattern (its
            attention), mlp1.n17 (a neuron), resid1@-1 (the residual stream after one layer, at the
            last position), or a TransformerLens hook name. Activations that are joined by commas
            are edited together.
        only: Edit all the other heads instead of the named ones, to test whether the named heads
            are sufficient.
        hold: Activations to freeze at their unedited values, so that they can't respond to the
            edit. For example, freeze a later head to stop it from compensating.
        top: With --site neurons, measure only this many neurons: those whose gradients predict the
            largest effects. The default is all neurons, unless that would take too long, in which
            case you must give this option.
        mode: What replaces an ablated activation: its value on another example (resample), its mean
            over the examples, or zero.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        site: The kind of activation to edit. z, q, k, v and pattern are edited one head at a time.
            resid_pre, resid_post, attn_out and mlp_out are edited one layer at a time, and neurons
            one MLP neuron at a time.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure. 1.0 means head 0 of layer 1, and a bare 0 means head 0 of every
            layer. The default is all heads.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        fold: Fold LayerNorm and the value biases into the other weights first, as TransformerLens
            does when it loads a model. This changes the result of zero ablation, and of edits with
            your own values.
        seed: The seed for everything that is drawn at random.
        by_output: Where an example has several answer tokens, give a separate row for the first,
            the second, and so on.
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
@records_call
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
    """Patch activations between clean and corrupted inputs, in both directions.

    Denoising patches a clean activation into the corrupted run, to test whether it is sufficient to
    restore the answer. Noising does the reverse, to test whether it is necessary. In a model whose
    heads share keys and values, a patch changes only one head's copy of them.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. Unless you give --pairs, each example is paired with the
            most similar example that has a different answer.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        at: The activations to edit, such as 1.0 (the output of head 0 in layer 1), 1.0.pattern (its
            attention), mlp1.n17 (a neuron), resid1@-1 (the residual stream after one layer, at the
            last position), or a TransformerLens hook name. Activations that are joined by commas
            are edited together.
        only: Edit all the other heads instead of the named ones, to test whether the named heads
            are sufficient.
        hold: Activations to freeze at their unedited values, so that they can't respond to the
            edit. For example, freeze a later head to stop it from compensating.
        top: With --site neurons, measure only this many neurons: those whose gradients predict the
            largest effects. The default is all neurons, unless that would take too long, in which
            case you must give this option.
        site: The kind of activation to edit. z, q, k, v and pattern are edited one head at a time.
            resid_pre, resid_post, attn_out and mlp_out are edited one layer at a time, and neurons
            one MLP neuron at a time.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure. 1.0 means head 0 of layer 1, and a bare 0 means head 0 of every
            layer. The default is all heads.
        by_position: Patch one token position at a time, and give a row for each.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Score each head as a previous-token, duplicate, induction, first-position or copying head.

    The score for a role of attention is the mean share of attention that goes to the role's tokens,
    from all positions that have such a token. A model that comes with no data is measured on
    sequences of random tokens that are repeated once.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure. 1.0 means head 0 of layer 1, and a bare 0 means head 0 of every
            layer. The default is all heads.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        examples: Use at most this many examples.
        composition: Also score how strongly each head's queries, keys and values read the output of
            each earlier head (Q-, K- and V-composition).
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Correlate each head's QK and OV circuits with properties of the tokens.

    For example, this shows whether a head attends most to the largest number. Only attention from
    the positions where answers are predicted is used.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        basis: Whether to compute the circuits from the model's activations on data, or from its
            weights alone. The weights ignore positions and earlier layers, so trust them only in
            the first layer.
        layer: The layers to measure, counted from 0. The default is all of them.
        head: The heads to measure. 1.0 means head 0 of layer 1, and a bare 0 means head 0 of every
            layer. The default is all heads.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        permutations: How many times to shuffle the tokens, to find the correlation that chance
            gives.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Find which of a task's candidate algorithms the model follows, and with which heads.

    The model's predictions are fitted as a weighted mixture of the algorithms' predictions. A task
    with a shortcut has two algorithms: `rule` and `shortcut`. By default all the held-out splits
    are fitted together.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        algorithms: The algorithms to fit, separated by commas. The default is all that the task
            defines. With --data, name the columns of your file that hold each algorithm's answers.
        at: Ablate these activations, such as head 0.1 or mlp1, and show how the algorithms' weights
            change. Activations that are joined by commas are ablated together.
        each_head: Ablate each head in turn, and show how the algorithms' weights change.
        mode: What replaces an ablated activation: its value on another example (resample), its mean
            over the examples, or zero.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Find a circuit: a small set of edges that reproduces the model's behaviour.

    An edge is the direct path from one head or MLP to a later one. The search uses half of the
    pairs of clean and corrupted inputs, and the circuit is scored on the other half.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. Unless you give --pairs, each example is paired with the
            most similar example that has a different answer.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        keep: How faithful the circuit must be. For example, 0.9 asks it to keep 90% of the gap in
            the metric between clean and corrupted inputs.
        search: How to search for the circuit. exact tests every edge by patching it. gradients
            ranks the edges by attribution, which is faster, and patches only the top 20 to confirm
            them. auto means exact if the model has at most 200 edges.
        examples: Use at most this many examples.
        controls: How many random circuits of the same size to score, as a control.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
        integration_steps: The number of interpolation steps in integrated gradients. The default is
            32 if the model has at most 200 edges, and otherwise 8. By default `interp circuit`
            retries with four times as many if the attributions don't sum to 1.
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
@records_call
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
    """Patch only the direct path from one head or MLP to a later one (path patching).

    Only the receiver reads the sender's patched output. Every other part of the model reads the
    unpatched one.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. Unless you give --pairs, each example is paired with the
            most similar example that has a different answer.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        receiver: Where the patched path ends: logits, an MLP such as mlp1, one input of a head such
            as 1.0.q, all three inputs of a head such as 1.0, or all. Separate several with commas.
        sender: Where the patched path starts: embed, an MLP such as mlp0, a head such as 0.1, or
            all. Separate several with commas.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Split the logit difference among the heads and MLPs, by direct logit attribution.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        seed: The seed for everything that is drawn at random.
        metric: The metric for the column `total`, with the same choices as in `interp patch`. The
            column `direct` is always in logits, since only logits add up over components.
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
@records_call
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
    """Measure how much of the behaviour is kept by the top-ranked edges, at ten circuit sizes.

    The curve is summarised by the circuit performance ratio (CPR) and the circuit-model distance
    (CMD) of the MIB benchmark. Edges are ranked on half of the input pairs, and scored on the other
    half.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. Unless you give --pairs, each example is paired with the
            most similar example that has a different answer.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        examples: Use at most this many examples.
        controls: How many random rankings of the edges to average, as a control.
        integrate: What integrated gradients interpolate between the corrupted and the clean run:
            the input embeddings, as EAP-IG does, or every edge's value, as `interp circuit` does.
        refine: How many rounds to spend on improving the signed ranking, which raises CPR. Give 0
            to compare with published methods.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
        integration_steps: The number of interpolation steps in integrated gradients. The default is
            32 if the model has at most 200 edges, and otherwise 8. By default `interp circuit`
            retries with four times as many if the attributions don't sum to 1.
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
@records_call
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
    """Fit linear probes that read a task's features from each layer, with controls.

    For a task with a shortcut, the default split is `iid`, which is drawn without regard to the
    shortcut. A feature that has a value for each answer token is read wherever an answer is
    predicted. A feature of the whole example is read at the last such position.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        feature: The task's features or variables to predict, separated by commas. The default is
            all of the task's features.
        by_position: Fit a separate probe at each token position where an answer is predicted.
        task: The Python class of your own task. Give it if --feature names one of the variables
            that the class declares.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        examples: Use at most this many examples.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Find the subspace that holds a task's variable, by interchange interventions (DAS).

    The subspace is fitted so that patching it in from another example makes the model answer as if
    the variable had that example's value. It is fitted on half of the examples, and scored on the
    others, beside several controls.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Input pairs to fit on, instead of a variable: the name of a set of the run's own
            pairs, or a CSV file. Patching the subspace from a corrupted input into its clean input
            should make the model give that pair's answer `wrong`.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        feature: The task's variables to look for, separated by commas. The default is `shortcut` if
            the task has one, and otherwise `label`.
        at: The activation in which to fit: a residual stream such as resid1@-1 (after one layer, at
            the last position), or a head's output such as 1.0. The default is the residual stream
            after each layer, at the positions where the answer is predicted.
        dims: The numbers of dimensions to try for the subspace, separated by commas.
        task: The Python class of your own task. Give it if --feature names one of the variables
            that the class declares.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        examples: Use at most this many examples.
        iterations: The number of gradient steps with which each subspace is fitted.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Unembed the residual stream after each layer, to see where the answer appears.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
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
@records_call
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
    """Fourier-analyse a model of a group operation or of a Boolean function.

    A model of a group is decomposed over the group's irreducible representations (irreps), which
    for modular addition are frequencies. A model of a Boolean function is decomposed over parities
    of its input bits.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        view: Which table to show. For a group task: irreps (the default), progress, knockout,
            neurons or cosets. For a Boolean task: terms (the default), degrees or mechanism.
        threshold: For a group, an irrep counts as used (key) if the cosine between the logits and
            its character exceeds this; the default is 0.005. For a Boolean function, this is the
            smallest Fourier coefficient to list; the default is 0.02.
        queries: Estimate a Boolean spectrum from this many random inputs. By default, a function of
            at most 20 bits is evaluated on every input, and a larger one on 16,384 random inputs.
        seed: The seed for everything that is drawn at random.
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
@records_call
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

    A circuit is found at each checkpoint, and is then tested in the model of every other
    checkpoint. A change is reported only if it is larger than the variation between two searches in
    one model.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. Unless you give --pairs, each example is paired with the
            most similar example that has a different answer.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        keep: How faithful the circuit must be. For example, 0.9 asks it to keep 90% of the gap in
            the metric between clean and corrupted inputs.
        search: How to search for the circuit. exact tests every edge by patching it. gradients
            ranks the edges by attribution, which is faster, and patches only the top 20 to confirm
            them. auto means exact if the model has at most 200 edges.
        examples: Use at most this many examples.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
        edges: Give a row for each edge at each step, instead of a row for each circuit at each
            step.
        found_on: Find the circuits on this other set of input pairs, such as shortcut, and then
            test them on --pairs.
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
@records_call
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
    """Find which weights are responsible for the difference between two checkpoints.

    Each component's weights are copied from one model into the other, and the effect on the logit
    difference is measured on held-out examples. Weights can't be swapped between independently
    trained models, so those get their heads matched by behaviour instead.

    Args:
        first: The earlier checkpoint: a run's name with `@STEP`, a run or a model. Either this or
            `second` may be a series.
        second: The checkpoint to compare the first with. If both name one study, each run is
            compared with itself.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        swap: Whether to swap weights, or only to match heads by their behaviour. By default,
            weights are swapped if the two models share part of their training.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Say whether a run grokked, and when, from its training and held-out curves.

    The thresholds are on a scale from 0 to 1. Accuracy is used as it is. A loss is put on that
    scale as exp(-loss), after the lowest training loss is subtracted from both curves.

    Args:
        source: A run or a study, or its name; or a CSV file of curves.
        gap: Grokking needs the held-out curve to be at least this far below the training curve, at
            the step when the training curve converges.
        close: A curve counts as having converged or caught up once it is within this distance of
            the training curve's highest value.
        rise: Grokking needs the held-out curve to rise by at least this much after the training
            curve has converged.
        delay: Grokking needs the held-out curve to take at least this many times as many steps to
            rise as the training curve took to converge.
        hold: How long the run must go on after the held-out curve's rise, as a share of the delay
            before that rise. A shorter run gets the verdict too-short.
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
@records_call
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
    """Compare the gradients of training examples on which a shortcut is right and wrong.

    Take care near a minimum of the training loss. The two groups' gradients must cancel there, so
    `cosine` tends to -1 and `weighted_ratio` to 1 whatever the model has learned.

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
@records_call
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
    """Measure how sharply the loss rises around the model's weights.

    By default the loss is the training loss. Each of the --draws has its own random direction and
    its own sample of examples, so the standard errors cover both kinds of sampling.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        split: The one split of the data to measure on. Most tasks have train and test. A task with
            a shortcut has consistent, adversarial and iid in place of test.
        examples: How many examples to sample for each of the --draws.
        draws: The number of random directions from which the trace and the noisy loss are
            estimated.
        sigma: The standard deviation of the Gaussian noise that is added to every weight for
            `noisy_loss`.
        eigenvalue: Whether to compute the Hessian's largest eigenvalue, which takes about 20 passes
            over the whole split.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Estimate the local learning coefficient (LLC) of the model, or of its components.

    The LLC measures effective complexity. It is about half the number of directions in weight space
    along which the loss rises. It is estimated by SGLD sampling, and depends on the sampler's
    settings, so compare only estimates that were made with the same settings.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too.
        pairs: Measure on the clean inputs of these pairs, instead of on the run's examples. Name
            one of the run's own sets of pairs, or give a CSV file with the columns clean, corrupt,
            answer and wrong.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        component: The weights to sample: all, the embeddings E, a head such as 0.1, or an MLP such
            as mlp0. Separate several with commas, or write `each` to get a row for every component.
        split: The one split of the data to measure on. The default is the training split.
        examples: The number of examples in the minibatch of each SGLD step.
        step_size: The SGLD step size ε, which is also the variance of the noise that each step
            adds.
        nbeta: The inverse temperature nβ of the sampler. A higher value keeps the chains at a lower
            loss.
        localisation: The strength γ with which the sampler is pulled back towards the checkpoint's
            weights.
        chains: The number of independent SGLD chains. The confidence interval comes from their
            spread.
        burn_in: How many steps to discard at the start of each chain. A chain needs about 5 / (step
            size × localisation) steps to settle.
        draws: The number of steps of each chain that are averaged, after the burn-in.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Compute two PAC-Bayes upper bounds on the test loss.

    One is Lintilhac and Shaikh's, which assumes a constant. The other, the certificate, assumes
    none. Both are bounds for the model with Gaussian noise on its weights, on new examples from the
    training distribution.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        delta: The probability with which a bound is allowed to be wrong. 0.05 gives 95% confidence.
        subgaussian: The sub-Gaussian constant of the loss, which Lintilhac and Shaikh's bound has
            to assume.
        draws: How many noisy copies of the model to sample for the certificate. More copies give a
            tighter bound.
        seed: The seed for everything that is drawn at random.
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
@records_call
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
    """Match the heads of several runs, to see whether they found the same solution.

    A head's number means nothing across seeds, so heads are matched by their attention patterns and
    by the effects of ablating them, on the same inputs.

    Args:
        sources: A study, runs or models. A study or a run may be given by its name, optionally with
            `@STEP`.
        data: Your own examples, as a CSV file with the columns tokens and answer. In Python, a
            DataFrame or a Batch works too. Unless you give --pairs, each example is paired with the
            most similar example that has a different answer.
        pairs: The pairs of clean and corrupted inputs to patch between. Name one of the run's own
            sets of pairs: in rule pairs the right answer differs, and in shortcut pairs only the
            shortcut's answer does. Write all for every set. Or give a CSV file with the columns
            clean, corrupt, answer and wrong, or in Python a DataFrame or Pairs.
        prompts: Whether a prompt in your file such as '1 2 3' is text to be tokenized, or a list of
            token ids. With auto, a prompt that could be either is an error.
        answers: How to read the answers in your file: as text exactly as-written, as text that
            needs a space before it (spaced), or as token ids. With auto, an answer that could be
            read in several ways is an error.
        first_token: Whether a text prompt gets the beginning-of-sequence (BOS) token that the
            model's tokenizer adds. Some tokenizers, such as GPT-2's, add none.
        keep: How faithful the circuit must be. For example, 0.9 asks it to keep 90% of the gap in
            the metric between clean and corrupted inputs.
        search: How to search for the circuit. exact tests every edge by patching it. gradients
            ranks the edges by attribution, which is faster, and patches only the top 20 to confirm
            them. auto means exact if the model has at most 200 edges.
        examples: Use at most this many examples.
        metric: The measure of the model's performance: logit-diff, prob, prob-diff, loss, accuracy,
            token-accuracy or kl. Or name your own function, which takes the logits and the batch
            and returns a number for each example. auto means logit-diff, or prob-diff if an example
            has a set of right answers.
        smallest_gap: Effects are shares of a gap, such as that in logit difference between clean
            and corrupted inputs. If the gap is smaller than this, they are reported as undefined. A
            tenth of this is used when the metric is a probability, an accuracy or kl.
        seed: The seed for everything that is drawn at random.
        view: What to compare. `heads` scores every pair of heads. `kinds` clusters the runs by
            their solution. `consensus` counts the circuits that have each edge. `transfer` tests
            each run's circuit in the other runs. `layers` compares residual streams by CKA.
            `irreps` counts the runs that use each irrep of a group. `cells` tests whether a study's
            settings lead to different solutions.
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
