"""Numbers and lists with two readings get a message, unless their file settles them."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp.config import refuse_unclear_commas
from interp.tables.examples import InputFormat, read_examples
from interp.tasks.boolean import terms_of
from interp.tasks.groups.cayley import read_group
from interp.tasks.groups.splits import read_split
from interp.tasks.registry import make_task
from interp.training.settings import Training

REGRESSION = InputFormat(vocabulary=2000, context=1500, outputs=1)


def written(text):
    Path("file.csv").write_text(text, encoding="utf-8")
    return Path("file.csv")


def examples(*rows, form=REGRESSION):
    return read_examples(written("\n".join(["tokens\tanswer", *rows])), form)["data"]


@pytest.mark.parametrize(
    ("doubtful", "other", "value"),
    [
        ("1,000", "0,5", 1),
        ("1,000", "0.5", 1000),
        ("1,000", "2,000.5", 1000),
        ("1.000", "0,5", 1000),
        ("1.000", "2", 1),
        ("-1,250", "0,250", -1.25),
    ],
)
def test_other_cells_settle_a_number(doubtful, other, value):
    assert examples(f"1\t{doubtful}", f"1\t{other}").answers[0] == value


@pytest.mark.parametrize("others", [[], ["1\t2"], ["3,5\t2"], ["1\t0,5", "1\t0.5"]])
def test_an_unsettled_number_names_its_row_and_both_readings(others):
    with pytest.raises(interp.UsageError, match="row 2: answer is '1,000'.* 1 or 1000"):
        examples("1\t1,000", *others)


@pytest.mark.parametrize(
    "tokens", ["1,000", "[1,050]", "5 1,200 7", "1,200", "5 1.000", "1,0 2,0", "[[1, 2], [3, 4]]"]
)
def test_tokens_with_two_readings_are_refused(tokens):
    with pytest.raises(interp.UsageError, match="row 2"):
        examples(f"{tokens}\t0")


@pytest.mark.parametrize(
    "rows",
    [
        ["[1,200]\t0"],
        ["1, 200\t0"],
        ["1,200\t0", "3,4\t0"],
        ["1.000 200.000\t0"],
        ["[np.int64(1), np.int64(200)]\tnp.float32(0.0)"],
        ["[tensor(1), tensor(200)]\ttensor(0)"],
        ["tensor([  1, 200], device='cuda:0', dtype=torch.int32)\t0"],
    ],
)
def test_tokens_with_one_reading(rows):
    assert examples(*rows).inputs[0].tolist() == [1, 200]


def test_an_accountants_minus_is_not_dropped():
    with pytest.raises(interp.UsageError, match="row 2"):
        examples("1\t(3)")


def test_the_count_settles_a_vector():
    form = InputFormat(vocabulary=2, context=1, outputs=1, vectors=True)
    rows = ["0,5 1,250\t0", "0.5,1.25\t0"]
    assert examples(*rows, form=form).inputs.flatten().tolist() == [0.5, 1.25] * 2


@pytest.mark.parametrize("table", [list, pd.DataFrame])
@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize("holder", [list, tuple, lambda array: array])
def test_arrays_and_lists_of_their_elements(table, kind, holder):
    tokens = kind(list(range(1200)))
    batch = read_examples(table([{"tokens": holder(tokens), "answer": tokens[7]}]), REGRESSION)
    assert batch["data"].inputs.tolist() == [list(range(1200))]
    assert batch["data"].answers.tolist() == [7]


def test_what_printing_lost_or_pandas_lacks_is_named():
    pd.DataFrame({"tokens": [np.arange(1200)], "answer": [0]}).to_csv("cut.csv")
    with pytest.raises(interp.UsageError, match="row 2: tokens was cut short"):
        read_examples("cut.csv", REGRESSION)
    with pytest.raises(interp.UsageError, match="row 0: answer is ''"):
        read_examples([{"tokens": [1], "answer": pd.NA}], REGRESSION)


def test_attention_takes_lists_of_scalars(run42):
    tokens = [3, 11, 4, 0, 7]
    for scalars in (list(np.array(tokens)), list(torch.tensor(tokens))):
        assert interp.attention(run42, scalars).frames == interp.attention(run42, tokens).frames


def test_settings_with_two_readings():
    def terms(text):
        task = make_task({"name": "boolean", "bits": 4, "terms": text})[1]
        return terms_of(task.build(np.random.default_rng(0)))

    assert terms("1,000: 0; 0,5: 1") == {(0,): 1, (1,): 0.5}
    for refused in (
        lambda: terms("1,000: 0"),
        lambda: terms("1: 1,000"),
        lambda: make_task({"name": "group", "target": "affine", "coefficients": "1,000,2"}),
        lambda: Training.parse({"steps": "10.000"}, "train"),
        lambda: refuse_unclear_commas("500,1,000"),
        lambda: refuse_unclear_commas("100,200", lambda step: step == 100_200),
    ):
        with pytest.raises(interp.UsageError, match="may be"):
            refused()
    refuse_unclear_commas("100,200")
    assert Training.parse({"betas": "0.9,0.099"}, "train").betas == (0.9, 0.099)


@pytest.mark.parametrize(
    ("name", "delimiter"),
    [
        *itertools.product(["({},{})", "({}, {})", "({};{})", "[{},{}]", "<{}|{}>"], ",;\t "),
        *itertools.product(["{},{}", "{}|{}", "{} {}"], ";\t"),
        ("{};{}", ","),
        ('"{};{}"', ";"),
    ],
)
def test_elements_whose_names_hold_delimiters(name, delimiter):
    names = [name.format(i // 2, i % 2) for i in range(4)]
    table = [[a ^ b for b in range(4)] for a in range(4)]
    rows = [["*", *names], *([names[row[0]], *(names[c] for c in row)] for row in table)]
    assert read_group(written("\n".join(map(delimiter.join, rows)))).table.tolist() == table


@pytest.mark.parametrize(
    "text",
    ['"1,000"\n7', "7\n1.000", "(0, 7)\n(25, 0)", "0,0;7,0\n25,0;0,0", "tensor(7)\ntensor(1000)"],
)
def test_a_split_keeps_every_row(text):
    assert read_split(written(text), 40).tolist() == [7, 1000]


@pytest.mark.parametrize("text", ['"1,000"\n"2,000"', "1,000\n1,001", "1.5,2.5\n1,2"])
def test_a_split_with_two_readings(text):
    with pytest.raises(interp.UsageError, match="row 1"):
        read_split(written(text), 50)
