"""What we save as CSV is safe to open, and comes back as it was."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import interp
from interp.studies.seeds import seeds_of
from interp.text.delimited import read_rows, to_csv

AWKWARD = ["-wd", "=1+1", "'=1", "''@", "'tis", " x", " +x", 'a, "b",', "two\nlines", "(1", "[1,2]"]
LOOK_ALIKES = ["1e3", "007", "true", "0.10", "0.1", "1,000", "0,5", "nan"]
FIGURES = {"seed": 0, "status": "complete", "ever": True, "final": False}


def through_csv(rows):
    Path("seeds.csv").write_text(to_csv(rows), encoding="utf-8")
    return seeds_of("seeds.csv").rows


@given(texts=st.lists(st.text("a1 '\"=-,;\t\n([])"), min_size=2, max_size=2))
def test_any_text_comes_back_whole(tmp_path_factory, texts):
    path, row = tmp_path_factory.mktemp("t") / "t.csv", {"k": "x", "a": texts[0], "b": texts[1]}
    path.write_text(to_csv([row]))
    assert read_rows(path, lambda keys: "k" in keys, "k")[1][0].cells == row
    cells = list(csv.reader(io.StringIO(to_csv([row]))))[1]
    assert not any(cell.lstrip().startswith(("=", "-")) for cell in cells)


@pytest.mark.parametrize("key", ["arm", "task.my-Key"])
def test_labels_keep_their_spelling(key):
    rows = [{key: label} | FIGURES for label in AWKWARD + LOOK_ALIKES]
    assert through_csv(rows) == rows


def test_labels_and_figures_keep_their_type():
    labels = [-1, 2.0, 1e-05, 1.125, True, "None", "3", 2**60 + 1]
    figures = FIGURES | {"budget": 1000, "Odd-split_loss": 1.0, "onset_step": None}
    texts = {"error": "-1 is true", "unmeasured": "1"}
    rows = [{"task.N": label, "task.n": 1} | figures | texts for label in labels]
    assert repr(through_csv(rows)) == repr(rows)


def test_two_spellings_of_a_number_never_merge_in_silence():
    header = "task.x,seed,status,ever,final\n"
    Path("s.csv").write_text(header + "0.10,0,complete,1,1\n0.1,0,complete,0,0\n")
    assert list(seeds_of("s.csv").cells()) == [("0.10",), ("0.1",)]
    Path("s.csv").write_text(header + "0.10,0,complete,1,1\n0.1,1,complete,0,0\n")
    with pytest.raises(interp.UsageError, match="row 3.*'0.10' in row 2"):
        seeds_of("s.csv")


def test_a_restyled_time_is_still_a_time():
    Path("s.csv").write_text("seed,status,ever,final,Onset Step\n0,complete,1,1,50\n")
    assert seeds_of("s.csv").figures()["onset_step"] == "time"
