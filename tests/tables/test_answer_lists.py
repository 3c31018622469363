from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from planted import random_batch, random_network

import interp
from interp.tables.examples import InputFormat, read_examples, read_pairs

CLASSES = InputFormat(vocabulary=10, context=5, outputs=2000)
REGRESSION = InputFormat(vocabulary=10, context=5, outputs=1)


def examples(*rows, form=CLASSES, tokens="1 2 3 4"):
    """Each row is `answer`, `position` and perhaps `wrong`, with bars between."""
    lines = ["tokens|answer|position|wrong", *(f"{tokens}|{row}" for row in rows)]
    Path("data.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_examples("data.csv", form)["data"]


@pytest.mark.parametrize(
    "row",
    [
        "1 200|1 3",
        "1,200|1,3",
        "1,200|1 -1",
        "[1,200]|[1,3]",
        "(1, 200)|(1, 3)",
        "1;200|-3,-1",
        "1.0 200.0|1,0 3,0",
        "tensor([  1, 200])|[np.int64(1), np.int64(3)]",
    ],
)
def test_lists_as_people_write_them(row):
    batch = examples(row)
    assert batch.targets.tolist() == [[1, 200]] and batch.positions.tolist() == [[1, 3]]
    assert batch.mask is None


def test_rows_with_fewer_answers_are_masked_and_one_wrong_serves_all():
    batch = examples("5 6 7|0 1 2|9", "4||8", "1 2|3 0|3 4")
    assert batch.mask.tolist() == [[True] * 3, [True, False, False], [True, True, False]]
    assert batch.targets[batch.mask].tolist() == [5, 6, 7, 4, 1, 2]
    assert batch.positions[batch.mask].tolist() == [0, 1, 2, 3, 3, 0]
    assert batch.wrong[batch.mask].tolist() == [9, 9, 9, 8, 3, 4]


def test_single_answers_keep_their_shapes_and_their_notation():
    batch = examples("1,0|2,0|3", "1\u202f200|1,0|[4]")
    assert batch.targets.tolist() == [[1], [1200]] and batch.positions.tolist() == [[2], [1]]
    assert batch.wrong.tolist() == [3, 4] and batch.mask is None
    pairs = read_pairs([{"clean": [1, 2], "corrupt": [1, 3], "answer": [4], "wrong": 5}], CLASSES)
    assert [t.tolist() for t in (pairs.answer, pairs.wrong, pairs.positions)] == [[4], [5], [1]]


def test_a_list_of_positions_is_no_sign_of_decimal_commas():
    assert examples("1,2|1,3", "1,0|2,0").positions.tolist() == [[1, 3], [2, 0]]
    with pytest.raises(interp.UsageError, match="row 3: .*1.2 or 1200"):
        examples("1,2|1,3", "1,200|2")


@pytest.mark.parametrize("answer", ["0.5 1.25", "0,5 1,250", "0,5; 1,25", "0.5,1.25", "[.5, 1.25]"])
def test_several_values_to_regress(answer):
    assert examples(f"{answer}|0 1", form=REGRESSION).targets.tolist() == [[0.5, 1.25]]


@pytest.mark.parametrize(
    ("row", "form", "words"),
    [
        ("1 2|", CLASSES, "column called position.*'-2 -1'"),
        ("[1,0]|", CLASSES, "column called position"),
        ("[1,5]|2", REGRESSION, "2 values, and position has 1"),
        ("1 2 3|0 1", CLASSES, "3 values, and position has 2"),
        ("1|0 1", CLASSES, "1 value, and position has 2"),
        ("|0 1", CLASSES, "answer is ''"),
        ("1 2 3|0 1 2|4 5", CLASSES, "wrong '4 5' is 2 values.* one for all"),
        ("1 2|3 -1", CLASSES, "position 3 is given twice"),
        ("1 2|0 4", CLASSES, "position 4 is outside"),
        ("1 2000|0 1", CLASSES, "classes are 0 to 1999"),
        ("1 2.5|0 1", CLASSES, "not a whole number"),
        ("1,000|0 1", CLASSES, "one number or a list"),
        ("1,200 5|0 1", CLASSES, "1.2 or 1200"),
        ("1 2|0 1|1,200", CLASSES, "wrong is '1,200', one number or a list"),
        ("0,5|0 1", REGRESSION, "one number or a list"),
        ("1 (3)|0 1", REGRESSION, "minus"),
        ("[1 ... 2]|0 1 2", CLASSES, "cut short"),
    ],
)
def test_what_is_unclear_names_its_row(row, form, words):
    with pytest.raises(interp.UsageError, match=f"row 2: .*{words}"):
        examples(row, form=form)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
@pytest.mark.parametrize("table", [list, pd.DataFrame, "csv"])
def test_pairs_from_any_table(table, kind):
    rows = [
        {"clean": [1, 2, 3], "corrupt": [2, 2, 3], "answer": [4, 5], "position": [1, 2]},
        {"clean": [1, 2], "corrupt": [2, 2], "answer": [6], "position": [-1]},
    ]
    rows = [{k: kind(cell) for k, cell in row.items()} | {"wrong": 7} for row in rows]
    pd.DataFrame(rows).to_csv("pairs.csv")
    pairs = read_pairs("pairs.csv" if table == "csv" else table(rows), CLASSES)
    assert pairs.mask.tolist() == [[True, True], [True, False]]
    scored = [t[pairs.mask].tolist() for t in (pairs.answer, pairs.wrong, pairs.positions)]
    assert scored == [[4, 5, 6], [7, 7, 7], [1, 2, 1]]


@pytest.mark.filterwarnings("ignore::interp.InterpWarning")
def test_an_import_stores_masks_and_logs_both_accuracies(cli):
    network = random_network()
    inputs = random_batch(network.spec, 2).inputs
    right = network(inputs, torch.tensor([[3, 4, 5]] * 2)).argmax(-1).tolist()
    right[0][0] = (right[0][0] + 1) % 5
    rows = {"answer": [right[0], right[1][:2]], "position": ["3 4 5", "3 4"], "wrong": 0}
    table = pd.DataFrame(rows | {"tokens": inputs.tolist()})
    table.to_csv("data.csv")
    table.assign(clean=inputs.tolist(), corrupt=inputs.flip(0).tolist()).to_csv("pairs.csv")
    torch.save(network.weights, "model.pt")
    command = "import model.pt --name mine --set model.activation=relu"
    assert cli(f"{command} --data data.csv --pairs pairs.csv").status == 0
    run, mask = interp.load("mine"), [[True] * 3, [True, True, False]]
    assert run.data("data").mask.tolist() == run.pairs().mask.tolist() == mask
    assert run.metrics.data_accuracy.tolist() == [0.5] == [run.record["fit"]["accuracy"]]
    assert run.metrics.data_token_accuracy[0] == pytest.approx(5 / 6)
    assert run.record["fit"]["token_accuracy"] == pytest.approx(5 / 6)


def test_tuples_of_one_are_read_as_pandas_saves_them():
    batch = examples("(5, 6)|(0, 1)|(7, 8)", "(4,)|(-1,)|(3,)")
    assert batch.answers.tolist() == [6, 4] and batch.readout.tolist() == [1, 3]
    assert batch.wrong[batch.mask].tolist() == [7, 8, 3]
