"""A table's text reaches the model as it is written, or is refused with the way out."""

import csv
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from tiny_text import FIRST, ids, text_model, token, tokenizer

import interp
from interp.models.lens import LensAdapter
from interp.tables.examples import InputFormat, read_examples, read_pairs
from interp.tables.reading import ReadingOptions

VOCABULARY = 30_000


@pytest.fixture(scope="module")
def form():
    return InputFormat(VOCABULARY, 200, VOCABULARY, tokenizer=LensAdapter(text_model()))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("prompts") / "file.csv"


def read(form, table, notes=None, **options):
    """`table` is a file's text, or a prompt and its answer."""
    if isinstance(table, str):
        Path("data.csv").write_bytes(table.encode())
    source = "data.csv" if isinstance(table, str) else [{"tokens": table[0], "answer": table[1]}]
    note = ([] if notes is None else notes).append
    return read_examples(source, replace(form, reading=ReadingOptions(**options)), note)["data"]


def prompts(batch):
    return [[one for one in row if one >= 0] for row in batch.inputs.tolist()]


@given(
    text=st.text(" \n\t\"',;|=[]éae\u0301\u00a0\u212b1", max_size=12).map(lambda text: text or " "),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_any_quoted_prompt_is_read_as_written(form, file, text, delimiter, ending, quoting):
    with file.open("w", newline="", encoding="utf-8") as opened:
        writer = csv.writer(opened, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([["tokens", "answer"], [text, " he"]])
    for source in (file, [{"tokens": text, "answer": " he"}]):
        batch = read_examples(source, replace(form, reading=ReadingOptions(prompts="text")))["data"]
        assert prompts(batch) == [ids(text)]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('"1, 2, 3, 4,"', "1, 2, 3, 4,"),
        ("1 + 2", "1 + 2"),
        ('"Is it red?\n"', "Is it red?\n"),
        ('" The pilot "', " The pilot "),
        ("cafe\u0301", "cafe\u0301"),
        ('"Yes" she said', '"Yes" she said'),
        ("'-' is red", "'-' is red"),
    ],
)
def test_a_prompt_needs_no_option(form, cell, text):
    assert prompts(read(form, f'tokens,answer\n{cell}," he"\n')) == [ids(text)]


@pytest.mark.parametrize(
    ("text", "words"), [("The pilot ", "a space"), ("cafe\u0301", "NFC"), ("The\xa0pilot", "xa0")]
)
def test_a_note_points_to_what_cannot_be_seen(form, text, words):
    notes = []
    read(form, (text, " he"), notes)
    assert [words in note for note in notes] == [True]


def test_spaces_around_a_prompt_are_layout_only_if_the_header_has_them(form):
    batch = read(form, "answer , tokens \nhe , The pilot said \n")
    assert prompts(batch) == [ids("The pilot said")] and batch.answers.item() == token(" he")
    with pytest.raises(interp.UsageError, match="row 2: tokens ends with a space.*--prompts text"):
        read(form, "tokens,answer\nThe pilot ,he\n")
    assert prompts(read(form, "tokens,answer\nThe pilot ,he\n", prompts="text")) == [
        ids("The pilot ")
    ]


@pytest.mark.parametrize("kind", ["bytes", "pieces", "words"])
def test_a_prompt_has_the_first_token_once(kind):
    model = text_model(kind)
    form = InputFormat(VOCABULARY, 20, VOCABULARY, tokenizer=LensAdapter(model))
    for text in ("The pilot said", f"{FIRST}The pilot said"):
        own = tokenizer(kind)(text, add_special_tokens=False)["input_ids"]
        assert prompts(read(form, (text, "he"))) == [own if own[0] == 0 else [0, *own]]
        assert prompts(read(form, (text, "he"), first_token=False)) == [own]
        model.cfg.default_prepend_bos = False
        assert prompts(read(form, (text, "he"))) == [own]
        model.cfg.default_prepend_bos = True


@pytest.mark.parametrize("cell", ["1 2 3", "1,2,3", "12", "10,500 10,600", "1 2 40000"])
def test_numbers_that_may_be_text_or_ids_are_refused(form, cell):
    with pytest.raises(interp.UsageError, match="--prompts text or --prompts ids"):
        read(form, (cell, " he"))
    assert prompts(read(form, (cell, " he"), prompts="text")) == [ids(cell)]


@pytest.mark.parametrize("cell", ["[1, 2, 3]", [1, 2, 3], torch.tensor([1, 2, 3])])
def test_ids_say_so_by_brackets_a_heading_or_the_option(form, cell):
    batches = [
        read(form, (cell, 7)),
        read(form, ("1 2 3", 7), prompts="ids"),
        read(form, "input_ids,answer\n1 2 3,7\n", prompts="text"),
    ]
    assert [(prompts(one), one.answers.item()) for one in batches] == [([[1, 2, 3]], 7)] * 3


def test_a_note_says_what_was_taken_for_ids(form):
    notes = []
    assert prompts(read(form, ("464, 21896, 318", 7), notes)) == [[464, 21896, 318]]
    assert read(form, ("The pilot said", 21896), notes).answers.item() == 21896
    mixed = read(form, 'tokens,answer\nThe pilot," he"\n[1 2]," she"\n', notes)
    assert prompts(mixed) == [ids("The pilot"), [1, 2]]
    assert mixed.answers.tolist() == [token(" he"), token(" she")]
    assert len(notes) == 3 and all("read as token ids" in note for note in notes)


@pytest.mark.parametrize(
    ("prompt", "answer", "meant"),
    [
        ("The pilot said", "he", " he"),
        ("The pilot said", " he", " he"),
        ("The pilot said,", "he", " he"),
        ("The pilot said ", "he", "he"),
        ('The pilot said "', "he", "he"),
        ("Is it red?\n", "Yes", "Yes"),
        ('said("', "he", "he"),
        ("The pilot said „", "he", "he"),
        ("Is it red", "?", "?"),
        ("Is it red?", "\n", "\n"),
        ("Is it red?", FIRST, FIRST),
        ("Is it", ")|(", ")|("),
        ("Is it", "||", "||"),
        ("1, 2, 3, 4,", " 5", " 5"),
    ],
)
def test_an_answer_with_one_reading(form, prompt, answer, meant):
    notes = []
    batch = read(form, (prompt, answer), notes)
    assert batch.answers.item() == token(meant) and not batch.has_sets
    assert any("gets a space" in note for note in notes) == (answer != meant)


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("The war ran from 1352 to 13", "13"),
        ("1, 2, 3, 4,", "5"),
        ("The pilot picked up", "on"),
        ("The zxq", "he"),
        ("The pilot-", "he"),
        ('The pilot said "Yes"', "he"),
        ("The pilots'", "nurse"),
        ("The pilot said", "10500"),
    ],
)
def test_an_answer_that_may_go_on_from_the_prompt_is_never_guessed(form, prompt, answer):
    with pytest.raises(interp.UsageError, match="--answers as-written.*--answers spaced"):
        read(form, (prompt, answer))
    assert read(form, (prompt, answer), answers="as-written").answers.item() == token(answer)
    assert read(form, (prompt, answer), answers="spaced").answers.item() == token(f" {answer}")


@pytest.mark.parametrize("answers", ['" he"\nThe nurse said,she', "he| he", "\"{'he', ' he'}\""])
def test_where_some_answers_have_a_space_the_others_may_be_meant_without(form, answers):
    with pytest.raises(interp.UsageError, match="--answers as-written"):
        read(form, f"tokens,answer\nThe pilot said,{answers}\n")


@pytest.mark.parametrize(
    ("cell", "members"),
    [("{., ;, (}", [".", ";", "("]), (" 13..13", [" 13"]), ("{51 52, 53..54}", range(51, 55))],
)
def test_a_set_has_each_member_as_written(form, cell, members):
    batch = read(form, ("to 13", cell), answers="as-written")
    found = batch.targets if batch.answer_set is None else batch.answer_set
    assert set(found[0].tolist()) == {token(str(member)) for member in members}


def test_ids_beside_text(form):
    for prompt, answer in (("The pilot said", 257), ("Is it 150 * 150 =", 22500)):
        with pytest.raises(interp.UsageError, match="text or a token id"):
            read(form, (prompt, answer))
    batches = [
        read(form, ("The pilot said", 257), answers="ids"),
        read(form, ("The pilot said", [257])),
        read(form, "tokens,answer_id\nThe pilot said,257.0\n"),
        read(form, "prompt,correct_idx\nThe pilot said,257\n", answers="spaced"),
    ]
    assert [batch.answers.item() for batch in batches] == [257] * 4


def test_a_classifiers_answers_are_classes(form):
    assert read(replace(form, outputs=2), ("The pilot said", 1)).answers.item() == 1


def test_an_answer_follows_the_token_at_its_position(form):
    batch = read(form, 'tokens,answer,position\n"Is it red?\n",red,-4\n')
    assert batch.answers.item() == token(" red") and batch.readout.item() == 2


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("The pilot said,zxq", r"' zxq' is \d tokens"),
        ("The pilot said,he she", "bars between"),
        ('The pilot said,"1,200"', "tokens"),
        ("The pilot said,he||she", "tokens"),
        ('The pilot said,"{the nurse, he}"', "' the nurse' is 2 tokens"),
        ('The pilot said,"{., ,}"', "empty member"),
        ("The pilot said,he she,0 1", "as token ids"),
        ("The pilot said,", "answer is ''"),
        (",he", "tokens is empty"),
        ("The pilot said,he,9", "position 9 is outside"),
    ],
)
def test_bad_text_names_its_row(form, row, words):
    with pytest.raises(interp.UsageError, match=f"row 2: .*{words}"):
        read(form, f"tokens,answer,position\n{row}\n")


def test_other_tokenizers_give_an_answer_the_token_that_it_has_after_its_prompt():
    def answer(kind, prompt, text, **options):
        form = InputFormat(VOCABULARY, 20, VOCABULARY, tokenizer=LensAdapter(text_model(kind)))
        found = read(form, (prompt, text), **options).answers.item()
        return tokenizer(kind).convert_ids_to_tokens(found)

    assert answer("pieces", "The pilot said", "she") == answer("pieces", "The", " she") == "▁she"
    assert answer("pieces", "The pilot picked up", "a", answers="as-written") == "a"
    assert answer("words", "The pilot picked up", "on") == "on"
    with pytest.raises(interp.UsageError, match="no token of this model"):
        answer("words", "The pilot said", "zebra")


def test_a_model_with_no_tokenizer_takes_no_text():
    with pytest.raises(interp.UsageError, match="no tokenizer"):
        read(InputFormat(10, 5, 10), ("1 2", 3), answers="spaced")


@pytest.mark.parametrize(
    "header",
    [
        "clean,corrupted,correct_idx,incorrect_idx",
        "Prompt,Corrupted Prompt,Answer ID,Wrong ID",
        "text,counterfactual,correct_id,wrong_idx",
    ],
)
def test_the_fields_usual_column_names(form, header):
    Path("pairs.csv").write_text(f",{header}\n0,The pilot said,The nurse said,5,9\n")
    for source in ("pairs.csv", pd.read_csv("pairs.csv")):
        pairs = read_pairs(source, form)
        assert [pairs.clean.tolist(), pairs.corrupt.tolist()] == [
            [ids("The pilot said")],
            [ids("The nurse said")],
        ]
        assert (pairs.answer.item(), pairs.wrong.item()) == (5, 9)


def test_two_columns_for_one_thing_are_never_settled_in_silence(form):
    with pytest.raises(interp.UsageError, match="both correct and correct_idx"):
        read(form, "clean,correct,correct_idx\nThe pilot said,he,5\n")
    notes = []
    batch = read(form, 'tokens,answer,answer_id,incorrect\nThe pilot said," he",5,she\n', notes)
    assert batch.answers.item() == token(" he") and batch.wrong is None
    assert [note.split()[2] for note in notes] == ["answer_id", "incorrect"]


def test_an_analysis_measures_the_text_and_shows_its_first_row():
    model = text_model()
    row = {"clean": "The war ran from 1352 to 13", "corrupt": "The war ran from 1301 to 13"}
    result = interp.patch(
        model, pairs=[row | {"answer": "53", "wrong": "51"}], answers="as-written"
    )
    clean, corrupt = (model(torch.tensor([ids(text)]))[0, -1] for text in row.values())
    gap = (clean - corrupt)[token("53")] - (clean - corrupt)[token("51")]
    assert result.rows[0]["gap"] == pytest.approx(gap.item(), abs=1e-5)
    assert result.method["answers"] == "as-written"
    (shown,) = [note for note in result.notes if note.startswith("The first pair")]
    assert f"clean '{FIRST}' 'The' ' war' " in shown and "' 13'; answer '53'; wrong '51'" in shown


def test_attention_reads_text_in_the_same_way():
    def shown(tokens, **options):
        return interp.attention(text_model(), tokens, **options).frames[0]["tokens"]

    assert shown(f"{FIRST}Is it\n") == [FIRST, "Is", " it", "\n"]
    assert shown("5 9", prompts="text", first_token=False) == ["5", " 9"]
    assert shown(f"0 {token(' he')}", prompts="ids") == shown([0, token(" he")]) == [FIRST, " he"]


def test_a_users_probe_takes_the_same_options():
    class Answer(interp.OwnData, interp.Probe):
        def measure(self, subject):
            return [{"answer": subject.held_out(self).answers.item()}]

    probe = Answer(data=[{"tokens": "to 13", "answer": "53"}], answers="as-written")
    assert interp.survey(text_model(), probe)[0].rows[0]["answer"] == token("53")


@pytest.mark.parametrize(
    ("kind", "prompt", "unknown"),
    [("words", "The pliot said", "pliot"), ("pieces", "The pilot Ж said", "Ж")],
)
def test_a_prompt_that_the_tokenizer_would_garble_is_refused(kind, prompt, unknown):
    with pytest.raises(interp.UsageError, match=f"has '{unknown}', which .* doesn't know"):
        interp.activations(text_model(kind), "resid0", tokens=prompt)


def test_the_unknown_token_may_be_written_out():
    found = interp.activations(text_model("words"), "resid0", tokens="The <unk> said")
    assert [name.strip() for name in found["text"].values[0][1:]] == ["The", "<unk>", "said"]
