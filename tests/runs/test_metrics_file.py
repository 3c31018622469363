"""A run's metrics.csv is safe to open, and keeps the names that it was given."""

import csv

import pytest
from planted import random_network

import interp
from interp.models.lens import to_lens

NAMES = ["=1+1", "-loss", " @x", "'=1", "'tis", 'a,"b"', "two\nlines", "a\rb", "\tx", "a\u2028b"]


@pytest.fixture
def recorded():
    recorder = interp.Recorder("mine")
    recorder.save(0, to_lens(random_network()), **dict.fromkeys(NAMES, -1.5))
    return recorder.run


def test_no_heading_is_a_formula_and_every_name_comes_back(recorded):
    with open(recorded.path / "metrics.csv", newline="", encoding="utf-8") as file:
        headings = next(csv.reader(file))
    assert not any(name.lstrip(" ").startswith(tuple("=+-@\t")) for name in headings)
    assert recorded.history == [{"step": 0} | dict.fromkeys(NAMES, -1.5)]


def test_a_file_saved_without_guards_keeps_its_names(recorded):
    (recorded.path / "metrics.csv").write_text('step,=a,\'=a,"b,\nc"\n0,1,2,3\n')
    assert recorded.history == [{"step": 0, "=a": 1, "'=a": 2, "b,\nc": 3}]
