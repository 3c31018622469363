from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

import interp
from interp.probes.curves.choice import Curve, Curves
from interp.probes.curves.grokking import Thresholds, judge

STEPS = np.arange(0, 20_001, 50)


def rise(at, width=100):
    return (1 + np.tanh((STEPS - at) / (2 * width))) / 2


TRAIN, FULL = rise(300, 40), 0.1 + 0.9 * rise(5000)


def judged(test, train=TRAIN, until=20_000):
    kept = until >= STEPS
    curves = Curves(
        Curve("train", STEPS[kept], train[kept]), Curve("test", STEPS[kept], test[kept])
    )
    return vars(judge(curves, Thresholds()))


@pytest.mark.parametrize("noise", [0, 0.01, 0.04])
@pytest.mark.parametrize(
    ("test", "until", "verdict"),
    [
        (FULL, 20_000, "full"),
        (0.1 + 0.5 * rise(5000), 20_000, "partial"),
        (FULL - 0.8 * rise(12_000), 20_000, "partial"),
        (FULL - 0.8 * (rise(12_000) - rise(13_000)), 20_000, "full"),
        (0.3 + 0 * STEPS, 20_000, "none"),
        (rise(330, 40), 20_000, "none"),
        (0.6 * rise(330, 40), 20_000, "none"),
        (FULL, 1500, "too-short"),
        (FULL, 5050, "too-short"),
        (FULL, 5500, "too-short"),
        (FULL, 300, "too-short"),
        (FULL, 100, "too-short"),
    ],
)
def test_planted_curves(test, until, verdict, noise):
    for seed in range(5):
        jitter = np.random.default_rng(seed).normal(0, noise, len(STEPS))
        assert judged((test + jitter).clip(0, 1), until=until)["verdict"] == verdict


def test_the_figures_of_a_planted_jump():
    row = judged(FULL)
    assert (row["alpha0"], row["alpha1"], row["relapsed"]) == (450, 5300, False)
    assert row["intensity"] == pytest.approx(0.9, abs=0.01)
    assert judged(FULL - 0.8 * (rise(12_000) - rise(13_000)))["relapsed"]
    assert judged(FULL.round(3))["early_stop_lost"] == pytest.approx(0.9)


def test_a_real_grokking_curve(reference, cli):
    (row,) = cli(f"grok {reference / 'z113-loss-curve.csv'} --json --plot curve.png").rows
    assert row["verdict"] == "full" and row["alpha0"] <= 200 and 95_000 <= row["alpha1"] <= 97_000


@pytest.mark.slow
@given(
    names=st.sampled_from(
        [
            ("step", "train_acc", "test_acc"),
            ("Epoch", "accuracy", "val_accuracy"),
            ("_step", "train/accuracy", "eval/accuracy"),
            ("Step", "calm-sky-7 - Train Acc", "calm-sky-7 - Test Acc"),
        ]
    ),
    delimiter=st.sampled_from(",;\t"),
    percent=st.booleans(),
    gaps=st.booleans(),
    backwards=st.booleans(),
)
def test_exports_give_the_clean_verdict(
    tmp_path_factory, names, delimiter, percent, gaps, backwards
):
    rows = []
    for step, *values in zip(STEPS, TRAIN, FULL, strict=True):
        train, test = (
            f"{value * (100 if percent else 1):.6f}".replace(".", "," if delimiter == ";" else ".")
            for value in values
        )
        rows += (
            [[step, train, "", ""], [step, "NaN", test, test]]
            if gaps
            else [[step, train, test, test]]
        )
    lines = [[*names, names[2] + "__MIN"], *rows[:: -1 if backwards else 1]]
    path = tmp_path_factory.mktemp("export") / "curves.csv"
    path.write_text("\n".join(delimiter.join(f'"{cell}"' for cell in line) for line in lines))
    (row,) = interp.grok(path).rows
    assert (row["verdict"], row["alpha0"], row["alpha1"]) == ("full", 450, 5300)


def test_tensorboard_files_and_long_tables(cli):
    curves = {"train": TRAIN, "test": FULL}
    for name, values in curves.items():
        Path(f"{name}.csv").write_text(
            "Wall time,Step,Value\n"
            + "\n".join(f"1.7e9,{s},{v}" for s, v in zip(STEPS, values, strict=True))
        )
    long = (
        f"{name}/acc,{s},{v}"
        for name, values in curves.items()
        for s, v in zip(STEPS, values, strict=True)
    )
    Path("long.csv").write_text("tag,step,value\n" + "\n".join(long))
    for line in ("train.csv --test test.csv", "long.csv"):
        assert cli(f"grok {line} --json").rows[0]["alpha1"] == 5300
    cli("grok train.csv").refuses("--test")
    Path("bad.csv").write_text("step,train_acc,test_acc\n0,0.1,oops\n")
    cli("grok bad.csv").refuses("row 2", "oops")
