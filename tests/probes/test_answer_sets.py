"""Sets of answers, any of which counts: how they are written, and what is measured on them."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from planted import column, random_network
from tiny_text import ids, text_model, token

import interp
from interp.models.lens import LensAdapter
from interp.tables.examples import InputFormat, read_examples
from interp.tasks import scoring

CLASSES = InputFormat(vocabulary=10, context=5, outputs=20)
YEARS = (12, 33, 52, 70, 85, 97)
STORY = "The war ran from 13{:02} to 13"
GREATER = [
    {"clean": STORY.format(year), "corrupt": STORY.format(1)}
    | {"answer": f"{year + 1}..99", "wrong": f"00..{year}"}
    for year in YEARS
]


def members(sets):
    return [sorted(one for one in row if one >= 0) for row in sets.tolist()]


@pytest.mark.parametrize(
    "cell", ["3|4|5", "3 | 4 | 5", "{3, 4, 5}", "{5 4 3 3}", "3..5", "3..4|5", {3, 4, 5}]
)
def test_a_set_of_classes(cell):
    rows = [{"tokens": "1 2", "answer": cell}, {"tokens": "1 3", "answer": 7}]
    pd.DataFrame(rows).to_csv("data.csv")
    for source in (rows, "data.csv"):
        assert members(read_examples(source, CLASSES)["data"].answer_set) == [[3, 4, 5], [7]]


@pytest.mark.parametrize("cell", ["he|she", " he| she", "he | she", "{he, she}", {" he", " she"}])
def test_a_set_of_words(cell):
    form = InputFormat(1000, 20, 1000, tokenizer=LensAdapter(text_model()))
    rows = [{"tokens": "The pilot said", "answer": cell, "wrong": "?|<|endoftext|>"}]
    pd.DataFrame(rows).to_csv("data.csv")
    for source in (rows, "data.csv"):
        batch = read_examples(source, form)["data"]
        assert members(batch.answer_set) == [sorted([token(" he"), token(" she")])]
        assert members(batch.wrong_set) == [[0, token("?")]]


def test_a_list_is_a_set_only_under_a_heading_that_says_so():
    row = {"tokens": "1 2", "answers": [3, 4]}
    batch = read_examples([row | {"wrong_answers": [5, 6]}], CLASSES)["data"]
    assert (members(batch.answer_set), members(batch.wrong_set)) == ([[3, 4]], [[5, 6]])
    with pytest.raises(interp.UsageError, match="needs the columns tokens, answer"):
        read_examples([row], CLASSES)
    with pytest.raises(interp.UsageError, match="they are a set"):
        read_examples([{"tokens": "1 2", "answer": [3, 4]}], CLASSES)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"answer": "5..3"}, "counts up"),
        ({"answer": "0..999999999"}, "at most 20"),
        ({"answer": "3|20"}, "classes are 0 to 19"),
        ({"answer": "3|"}, "not a number"),
        ({"answer": "{ }"}, "empty set"),
        ({"answer": set()}, "answer is ''"),
        ({"answer": "{'3', 4}"}, "quote all"),
        ({"answer": "3..5", "wrong": "5..7"}, "both hold the token or class 5"),
        ({"answer": "3|4", "position": "0 1"}, "scored at only one"),
    ],
)
def test_a_bad_set_names_its_cause(cells, words):
    with pytest.raises(interp.UsageError, match=f"row 0: .*{words}"):
        read_examples([{"tokens": "1 2"} | cells], CLASSES)


def test_scores_follow_their_definitions():
    rows = [{"tokens": "1", "answer": "0|1", "wrong": "2"}]
    rows += [{"tokens": "2", "answer": "1", "wrong": "2|3"}]
    batch = read_examples(rows, InputFormat(10, 5, 4))["data"]
    shares = torch.tensor([[0.1, 0.4, 0.2, 0.3], [0.1, 0.3, 0.4, 0.2]])
    logits = shares.log()[:, None]
    assert scoring.prob_diff(logits, batch).tolist() == pytest.approx([0.3, -0.3])
    assert (-scoring.loss(logits, batch)).exp().tolist() == pytest.approx([0.5, 0.3])
    assert scoring.accuracy(logits, batch).tolist() == [1, 0]
    assert scoring.logit_diff(logits, batch).exp().tolist() == pytest.approx([1, 0.3 / 0.08**0.5])
    alone = replace(batch, wrong=None, wrong_set=None)
    assert scoring.prob_diff(logits, alone).tolist() == pytest.approx([0, -0.4], abs=1e-6)
    assert scoring.logit_diff(logits, alone)[0].exp().item() == pytest.approx((2 / 3) ** 0.5)


def probability_difference(model, side):
    values = []
    for year, row in zip(YEARS, GREATER, strict=True):
        shares = model(torch.tensor([ids(row[side])]))[0, -1].softmax(-1)
        of_years = shares[[token(f"{one:02}") for one in range(100)]]
        values.append(of_years[year + 1 :].sum() - of_years[: year + 1].sum())
    return torch.stack(values).mean().item()


@pytest.mark.parametrize("backend", ["fast", "lens"])
def test_greater_than_from_a_file_is_measured_on_probabilities(backend):
    model, options = text_model(), {"pairs": "years.csv", "answers": "as-written"}
    pd.DataFrame(GREATER).to_csv("years.csv")
    clean, corrupt = (probability_difference(model, side) for side in ("clean", "corrupt"))
    patched = interp.patch(model, site="resid_pre", layer=0, backend=backend, **options)
    assert column(patched, "gap") == pytest.approx([clean - corrupt] * 2, abs=1e-6)
    assert column(patched, "raw") == pytest.approx([clean - corrupt] * 2, abs=1e-6)
    assert any("probability difference" in note for note in patched.notes)
    assert any("answer {'13' '14' (83 more) '98' '99'}" in note for note in patched.notes)
    paths = interp.path_patch(model, backend=backend, **options)
    assert paths.rows[0]["gap"] == pytest.approx(clean - corrupt, abs=1e-6)
    ablated = interp.ablate(model, metric="prob-diff", backend=backend, **options)
    assert ablated.rows[0]["baseline"] == pytest.approx(clean, abs=1e-6)


def test_attributions_and_the_lens_agree_on_the_mean_logits_of_sets():
    model, options = text_model(), {"pairs": GREATER, "answers": "as-written"}
    parts, lens = interp.attribute(model, **options), interp.logit_lens(model, **options)
    assert sum(column(parts, "direct")) == pytest.approx(parts.rows[0]["logit_diff"], abs=1e-5)
    assert lens.rows[-1]["logit_diff"] == pytest.approx(parts.rows[0]["logit_diff"], abs=1e-5)
    with pytest.raises(interp.NotApplicable, match="these have sets"):
        interp.decode(model, pairs=GREATER * 20, answers="as-written")


def test_a_batchs_own_sets_are_checked():
    batch = interp.Batch.of(torch.tensor([[1, 2]]), torch.tensor([3]))
    for bad, words in (([[0, 1]], "one member"), ([[3, 3]], "twice"), ([[3, 9]], "answer 9")):
        with pytest.raises(interp.UsageError, match=words):
            interp.ablate(random_network(), data=replace(batch, answer_set=torch.tensor(bad)))


@pytest.mark.filterwarnings("ignore::interp.InterpWarning")
def test_an_import_keeps_sets(cli):
    torch.save(random_network().weights, "model.pt")
    Path("data.csv").write_text("tokens,answer\n1 2 3,0..4\n4 5 6,0..4\n")
    assert (
        cli("import model.pt --name mine --set model.activation=relu --data data.csv").status == 0
    )
    assert interp.load("mine").metrics.data_accuracy.tolist() == [1]
    assert cli("ablate --ckpt mine --metric accuracy --json").rows[0]["baseline"] == 1
