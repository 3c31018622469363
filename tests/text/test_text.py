"""Readers of users' CSV and TOML: untidy files give the clean result, or a message."""

import contextlib
import csv
import io
from pathlib import Path

import pytest
import torch
from hypothesis import given, strategies as st

import interp
from interp.probes.curves.choice import read_curves
from interp.studies.design import read_design
from interp.studies.seeds import seeds_of
from interp.tables.examples import InputFormat, read_examples, read_pairs
from interp.tasks.groups.cayley import read_group
from interp.tasks.groups.splits import read_split
from interp.text.decoding import read_text
from interp.text.delimited import to_csv

FORM = InputFormat(vocabulary=10, context=5, outputs=3)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
endings = st.sampled_from(["\n", "\r\n", "\r"])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.csv"


@given(
    rows=st.lists(
        st.tuples(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.integers(0, 2)),
        min_size=1,
        max_size=5,
    ),
    encoding=encodings,
    ending=endings,
    delimiter=st.sampled_from(",;\t"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    pad=st.sampled_from(["", " "]),
    title=st.booleans(),
    index=st.booleans(),
    floats=st.booleans(),
    lists=st.booleans(),
    quoted=st.booleans(),
)
def test_untidy_examples_read_as_the_clean_ones(
    file, rows, encoding, ending, delimiter, case, pad, title, index, floats, lists, quoted
):
    cells = [[""] * index + [case("tokens"), case("answer")]]
    for number, (tokens, answer) in enumerate(rows):
        values = [float(t) if floats else t for t in tokens]
        cells += [
            [number] * index
            + [
                values if lists else " ".join(map(str, values)),
                float(answer) if floats else answer,
            ],
            [],
        ]
    lines = [
        delimiter.join(pad + (f'"{c}"' if quoted else str(c)) + pad for c in line) for line in cells
    ]
    file.write_bytes(ending.join(["Données, v2", ""] * title + lines).encode(encoding))
    batch = read_examples(file, FORM)["data"]
    assert [[t for t in row if t >= 0] for row in batch.inputs.tolist()] == [
        tokens for tokens, _ in rows
    ]
    assert batch.answers.tolist() == [answer for _, answer in rows]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "header"),
        ("tokens,answer\n", "no rows"),
        ("tokens,label\n1 2,0", "tokens, answer"),
        ("tokens,answer\n1 2,0\n\n1 x,0", "row 4.*'1 x'"),
        ("tokens,answer\n1 10,0", "row 2.*token 10"),
        ("tokens,answer\n1 2.5,0", "row 2"),
        ("tokens,answer\n1,3", "classes are 0 to 2"),
        ("tokens,answer\n1,", "answer is ''"),
        ("tokens,answer\n1,2,0", "more cells"),
        ("tokens,answer,Answer\n1,1,2", "twice"),
        ("tokens,answer\n1 1 1 1 1 1,0", "6 tokens"),
        ("tokens,answer,position\n1 2,0,2", "position 2"),
        ("tokens,answer,wrong\n1,0,1\n1,0,", "row 3.*wrong is empty"),
    ],
)
def test_what_is_ambiguous_names_its_row_and_cause(text, words):
    Path("data.csv").write_text(text)
    with pytest.raises(interp.UsageError, match=words):
        read_examples("data.csv", FORM)


def test_unequal_pairs_are_refused_with_the_row_and_both_lengths():
    Path("pairs.csv").write_text("clean,corrupt,answer,wrong\n1 2,1 3,0,1\n1 2 3,1 2,0,1\n")
    with pytest.raises(interp.UsageError, match="row 3: clean has 3 tokens and corrupt has 2"):
        read_pairs("pairs.csv", FORM)


@pytest.mark.slow
def test_splits_positions_and_the_readout_token(run42, cli):
    Path("data.csv").write_text("tokens,answer,split,position\n1 2 3,0,a,0\n1 2 3,0,B,-2\n")
    assert {k: b.readout.item() for k, b in read_examples("data.csv", FORM).items()} == {
        "a": 0,
        "b": 1,
    }
    pairs = run42.pairs()
    columns = (
        pairs.clean[:, :-1].tolist(),
        pairs.corrupt.tolist(),
        pairs.answer.tolist(),
        pairs.wrong.tolist(),
    )
    Path("pairs.csv").write_text(
        to_csv(
            [
                dict(zip(("clean", "corrupt", "answer", "wrong"), row, strict=True))
                for row in zip(*columns, strict=True)
            ]
        )
    )
    own, stored = (
        cli(f"patch --ckpt {run42.path} --pairs {name} --json").rows
        for name in ("pairs.csv", "rule")
    )
    assert [row["effect"] for row in own] == [row["effect"] for row in stored]


@given(
    pairs=st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=3),
    encoding=encodings,
    layout=st.sampled_from(
        [
            ("", "{a},{b}"),
            ("b;a\n", "{b};{a}"),
            ("", "{i}"),
            (",a,b,c\n", "9,{a}.0,{b},1"),
            ("index\n", "{i}"),
        ]
    ),
)
def test_a_training_split_in_any_layout(file, pairs, encoding, layout):
    file.write_text(
        layout[0] + "\n".join(layout[1].format(a=a, b=b, i=7 * a + b) for a, b in pairs),
        encoding=encoding,
    )
    assert read_split(file, 7).tolist() == sorted(7 * a + b for a, b in pairs)


@given(
    encoding=encodings,
    ending=endings,
    case=st.sampled_from([str.lower, str.upper]),
    seeds=st.sampled_from(["2", "2.0", "[0, 1]"]),
)
def test_an_untidy_study_file(file, encoding, ending, case, seeds):
    lines = [
        "# étude",
        f"{case('seeds')} = {seeds}",
        f"[{case('grid')}]",
        f'  "{case("task.ratio")}" = [0.5, 0.9]',
    ]
    file.write_bytes(ending.join(lines).encode(encoding))
    design = read_design(file)
    assert (design.seeds, design.grid) == ((0, 1), {"task.ratio": [0.5, 0.9]})


PIECES = [
    "tokens",
    "answer",
    "step",
    "train_acc",
    "test_acc",
    "seed,status,ever,final",
    "a",
    "b",
    "complete",
    "seeds",
    "=",
    "[",
    "]",
    '"',
    *",,,;\t\n\n\n ",
    "0",
    "1",
    "-1",
    "1e99",
    "nan",
    "\0",
]


@given(
    text=st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    junk=st.binary(max_size=40),
    header=st.sampled_from(
        ["", "tokens,answer\n", "step,train_acc,test_acc\n", "seed,status,ever,final\n"]
    ),
)
def test_no_reader_fails_without_a_message(file, text, junk, header):
    readers = [
        lambda p: read_examples(p, FORM),
        lambda p: read_pairs(p, FORM),
        read_group,
        lambda p: read_split(p, 5),
        read_design,
        seeds_of,
        lambda p: read_curves(p, None, None),
        interp.grok,
        lambda p: interp.import_run(p, "x", root=file.parent),
    ]
    for content in ((header + text).encode(), junk):
        file.write_bytes(content)
        for reader in readers:
            with contextlib.suppress(interp.UsageError):
                assert reader(file) is not None


@given(cut=st.integers(0, 1500), flipped=st.integers(0, 1500))
def test_a_mangled_checkpoint_gets_a_message(file, cut, flipped):
    buffer = io.BytesIO()
    torch.save({"embed.W_E": torch.ones(3, 2)}, buffer)
    content = bytearray(buffer.getvalue())
    content[flipped % len(content)] ^= 0xFF
    for mangled in (content, buffer.getvalue()[:cut]):
        file.write_bytes(mangled)
        with pytest.raises(interp.UsageError):
            interp.import_run(file, "x", root=file.parent)


def test_text_stays_text_in_csv():
    rows = list(csv.reader(io.StringIO(to_csv([{"=a": "=1+1", "b": -1.5, "c": "@x", "d": None}]))))
    assert rows == [["'=a", "b", "c", "d"], ["'=1+1", "-1.5", "'@x", ""]]


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (lambda path: read_split(path, 4), "a,b\nn/a,1\n2,3"),
        (lambda path: read_split(path, 4), "a\n0\n2"),
        (seeds_of, "seed,status,ever,final,loss\n0,complete,true,true,#DIV/0!"),
        (seeds_of, "final,ever,status,seed\ntrue,true,complete,0"),
        (read_design, ""),
    ],
)
def test_a_spoilt_cell_is_never_skipped_in_silence(file, reader, text):
    file.write_text(text)
    with pytest.raises(interp.UsageError):
        reader(file)


@pytest.mark.parametrize("mark", [",", ".", "\xa0"])
def test_steps_with_grouped_thousands(file, mark):
    file.write_text(f"step;train_acc;test_acc\n500;1;0,1\n20{mark}000;1;0,9", encoding="utf-8")
    assert read_curves(file, None, None)[0][1].test.steps.tolist() == [500, 20_000]


@pytest.mark.parametrize("word", ["7", "é", "€", "r²", "“a”", "α", "−1", "привет", "你好", "🙂"])
@pytest.mark.parametrize("shape", ["{0}", "e,{0}\n{0},e\n", "tokens,answer\n{0},1\n"])
def test_short_files_keep_their_characters(file, word, shape):
    text = shape.format(word)
    saved = [text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")]
    saved.append(f"\ufeff{text}".encode("utf-16-be"))
    with contextlib.suppress(UnicodeEncodeError):
        saved.append(text.encode("cp1252"))
    for content in saved:
        file.write_bytes(content)
        assert read_text(file) == text


def test_utf16_without_its_mark_is_named(file):
    file.write_text("tokens,answer\n1,0\n", encoding="utf-16-le")
    with pytest.raises(interp.UsageError, match="byte-order mark"):
        read_text(file)
