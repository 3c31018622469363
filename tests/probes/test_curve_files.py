"""`grok` on logs as people keep them: names, row order and offsets never change a verdict."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import interp

STEPS = np.arange(0, 8000, 40)
TRAIN, LATE, NEVER = (np.where(at <= STEPS, 1.0, 0.1) for at in (200, 4000, 10**6))


def saved(name, *tables):
    pd.concat(map(pd.DataFrame, tables)).to_csv(name, index=False)
    return name


def verdicts(*columns, source="log.csv", **options):
    rows = interp.grok(source, **options).rows
    return [tuple(row[c] for c in (*columns, "verdict", "alpha1")) for row in rows]


@pytest.mark.parametrize("key", ["seed", "run", "arm", "fold", "weight_decay"])
@pytest.mark.parametrize("order", range(2))
def test_each_run_gets_its_verdict_in_any_row_order(key, order):
    shared = {"step": STEPS, "train_acc": TRAIN, "wall_time": STEPS + 1e9}
    saved("log.csv", shared | {key: 1, "test_acc": NEVER}, shared | {key: 0, "test_acc": LATE})
    header, *lines = Path("log.csv").read_text().splitlines()
    random.Random(order).shuffle(lines)
    Path("log.csv").write_text("\n".join([header, *lines]))
    judged = [(str(label), *rest) for label, *rest in verdicts(key)]
    assert judged == [("0", "full", 4000), ("1", "none", None)]


def test_a_resumed_log_names_its_rows_unless_they_agree():
    first = {"step": STEPS, "train_acc": TRAIN, "test_acc": LATE, "lr": 0.1}
    again = {"step": STEPS[150:], "train_acc": 1.0, "test_acc": 1.0, "lr": 0.01}
    saved("log.csv", first, again)
    assert verdicts() == [("full", 4000)]
    saved("log.csv", first, again | {"test_acc": 0.5})
    with pytest.raises(interp.UsageError, match="rows 152 and 202: test_acc .* step 6000"):
        interp.grok("log.csv")


def test_the_names_of_runs_are_only_names():
    runs = ["test", "Train-2", "train_2", "low loss - val", "max"]
    metrics = {"train/acc": TRAIN, "val/acc": LATE, "val/acc__MAX": NEVER}
    saved("log.csv", {"Step": STEPS} | {f"{r} - {m}": v for r in runs for m, v in metrics.items()})
    expected = [(run, "full", 4000) for run in runs]
    assert verdicts("run") == verdicts("run", train="train/acc", test="val/acc") == expected
    assert verdicts(train="max - train/acc", test="max - val/acc") == [("full", 4000)]


@pytest.mark.parametrize("lacking", [{"b - train/acc": TRAIN}, {"b - val/acc": np.nan}])
def test_a_run_without_both_curves_is_named(lacking):
    saved("log.csv", {"Step": STEPS, "a - train/acc": TRAIN, "a - val/acc": LATE} | lacking)
    result = interp.grok("log.csv")
    assert [row["run"] for row in result.rows] == ["a"]
    assert "no verdict for run 'b'" in result.notes[0]


@pytest.mark.parametrize("stem", ["grad_accum", "best_acc", "focal_loss"])
@pytest.mark.parametrize("as_loss", [False, True])
def test_the_names_of_files_are_only_names(stem, as_loss):
    first, second = (
        saved(f"{stem}_{split}.csv", {"Step": STEPS, "Value": -np.log(v) + 0 if as_loss else v})
        for split, v in (("train", TRAIN), ("val", LATE))
    )
    assert verdicts(source=first, test=second) == [("full", 4000)]
    assert "No name says" in interp.grok(first, test=second).notes[0]


def test_a_part_of_a_word_is_no_metric():
    losses = {"train_loss_accum": -np.log(TRAIN) + 0, "test_loss_accum": -np.log(LATE) + 0}
    saved("log.csv", {"step": STEPS, "grad_accum": 4} | losses)
    assert verdicts() == [("full", 4000)]


def test_tensorboard_runs_are_joined_by_their_folder():
    curves = {"a/train": TRAIN, "a/validation": LATE, "b/train": TRAIN, "b/validation": NEVER}
    shared = {"tag": "epoch_accuracy", "step": STEPS, "wall_time": STEPS + 1e9}
    saved("log.csv", *(shared | {"run": run, "value": values} for run, values in curves.items()))
    assert verdicts("run") == [("a", "full", 4000), ("b", "none", None)]


@pytest.mark.parametrize("test", [LATE, NEVER, np.where(STEPS >= 320, 1.0, 0.1)])
@pytest.mark.parametrize("shift", [1, 10_000, 10**7])
def test_shifting_every_step_changes_no_verdict(test, shift):
    def judged(offset):
        log = saved("log.csv", {"step": STEPS + offset, "train_acc": TRAIN, "test_acc": test})
        (row,) = interp.grok(log).rows
        return row["verdict"], row["alpha0"] - offset, row["delay"], row["held"]

    assert judged(shift) == judged(0)


def test_steps_printed_to_three_places_are_not_thousands():
    rows = (f"{s:.3f},{a},{b}" for s, a, b in zip(STEPS, TRAIN, LATE, strict=True))
    Path("log.csv").write_text("step,train_acc,test_acc\n" + "\n".join(rows))
    assert interp.grok("log.csv").rows[0]["alpha0"] == 200


def test_percentages_beside_fractions_are_never_read_in_silence():
    saved("log.csv", {"step": STEPS, "train_acc": 100 * TRAIN, "test_acc": LATE})
    with pytest.raises(interp.UsageError, match="not be on one scale"):
        interp.grok("log.csv")
    saved("log.csv", {"step": STEPS, "train_acc": 100 * TRAIN, "test_acc": 0.9})
    assert "read as percentages" in " ".join(interp.grok("log.csv").notes)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_log_resumed_at_other_steps_is_refused(direction):
    first = pd.DataFrame({"step": STEPS, "train_acc": TRAIN, "test_acc": LATE})
    again = first[50:].assign(step=STEPS[50:] + 20, test_acc=0.1)
    saved("log.csv", pd.concat([first, again])[::direction])
    with pytest.raises(interp.UsageError, match="goes back from step 7960 to 2020.*resumed"):
        interp.grok("log.csv")
    saved("log.csv", pd.concat([first[50:], first[:50]])[::direction])
    assert verdicts() == [("full", 4000)]


@pytest.mark.parametrize("named", [{}, {"train": "low_loss_train", "test": "low_loss_test"}])
def test_a_name_that_only_mentions_loss_does_not_make_accuracies_losses(named):
    saved("log.csv", {"step": STEPS, "low_loss_train": TRAIN, "low_loss_test": LATE})
    with pytest.raises(interp.UsageError, match="low_loss_train says loss"):
        interp.grok("log.csv", **named)
    losses = {"low_loss_train": -np.log(TRAIN), "low_loss_test": -np.log(LATE)}
    saved("log.csv", {"step": STEPS} | losses)
    assert verdicts(**named) == [("full", 4000)]


def grokking_log(floor=0.0, noise=0.0):
    steps, rng = np.arange(0, 10000, 50), np.random.default_rng(0)
    train, held_out = (3 / (1 + np.exp((steps - at) / 100)) for at in (400, 6000))
    jitter = rng.normal(0, noise, len(steps))
    return pd.DataFrame(
        {"step": steps, "loss": floor + train + jitter, "val_loss": floor + held_out}
    )


def verdict_on(log):
    log.to_csv("log.csv", index=False)
    return interp.grok("log.csv").rows[0]


def test_a_floor_under_both_losses_changes_no_figure():
    plain = verdict_on(grokking_log())
    assert plain["verdict"] == "full" and verdict_on(grokking_log(4.7)) == pytest.approx(plain)
    for noise in (0.05, 0.15, 0.3):
        assert verdict_on(grokking_log(2.3, noise))["verdict"] == "full"
    kept_up = grokking_log(2.3).assign(val_loss=lambda log: log.loss + 0.02)
    assert verdict_on(kept_up)["verdict"] == "none"
    assert verdict_on(grokking_log(2.3).head(11))["reason"] == "training has not converged"


@pytest.mark.parametrize("column", ["test_loss", "train_loss"])
def test_a_closing_summary_is_no_curve(column):
    log = grokking_log()
    closed = pd.concat([log, pd.DataFrame({"step": [10000], column: [0.5]})])
    assert verdict_on(closed) == verdict_on(log)


def test_curves_that_count_in_other_units_are_refused():
    long = grokking_log().melt("step", var_name="tag")
    long.loc[long.tag == "val_loss", "step"] //= 50
    with pytest.raises(interp.UsageError, match="may not count the same steps"):
        verdict_on(long)


def test_a_column_that_is_not_read_may_hold_anything():
    log = grokking_log()
    extra = pd.DataFrame([["a", "b", 1, 2]] * len(log), columns=["note", "Note", *["aux_loss"] * 2])
    untidy = pd.concat([log, extra], axis=1)
    untidy.loc[len(log)] = [None] * 5 + [3, 3]
    assert verdict_on(untidy) == verdict_on(log)
    with pytest.raises(interp.UsageError, match="val_loss appears twice"):
        verdict_on(pd.concat([log, log.val_loss], axis=1))
