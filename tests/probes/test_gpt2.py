"""Indirect objects, against Wang et al. (arXiv:2211.00593), and years. It downloads GPT-2."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

STORIES = [
    ("When {0} and {1} left the library, {2} handed a book to", "Anna", "Paul"),
    ("When {1} and {0} went to the market, {2} gave an apple to", "Laura", "Mark"),
    ("After {0} and {1} got to the station, {2} gave a ticket to", "Kate", "Tom"),
    ("Then, {1} and {0} had a long walk, and {2} gave a drink to", "Sarah", "David"),
]
PAIRS = "clean,corrupt,answer,wrong\n" + "".join(
    f'"{story.format(a, b, b)}","{story.format(a, b, a)}",{a},{b}\n' for story, a, b in STORIES
)


YEARS = [("war", 1732), ("siege", 1352), ("feud", 1417), ("dynasty", 1268), ("voyage", 1543)]
GREATER = "clean,corrupt,answer,wrong\n" + "".join(
    f"The {noun} lasted from the year {year} to the year {year // 100},"
    f"The {noun} lasted from the year {year // 100}01 to the year {year // 100},"
    f"{year % 100 + 1}..99,00..{year % 100}\n"
    for noun, year in YEARS
)


def rows_of(*command):
    line = [sys.executable, "-m", "interp", *command, "--model", "gpt2", "--json"]
    done = subprocess.run(line, capture_output=True, text=True)
    if "Can't load the model" in done.stderr:
        pytest.skip("GPT-2 can't be downloaded here")
    assert done.returncode == 0, done.stderr
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    assert peak < 4e9
    return json.loads(done.stdout)["rows"]


def denoised(*command, pairs=PAIRS):
    Path("pairs.csv").write_text(pairs)
    rows = rows_of(*command, "--pairs", "pairs.csv")
    return [row for row in rows if row["direction"] == "denoise"]


def test_patching_finds_the_published_heads():
    effects = {
        f"{row['layer']}.{row['head']}": row["effect"]
        for row in denoised("patch", "--backend", "fast")
    }
    ranked = sorted(effects, key=effects.get)
    assert set(ranked[:2]) == {"10.7", "11.10"}
    assert {"9.9", "8.6", "8.10", "7.9"} <= set(ranked[-8:])
    assert "7.3" in ranked[-16:]
    lens = denoised("patch", "--layer", "10", "--head", "7", "--backend", "lens")
    assert lens[0]["effect"] == pytest.approx(effects["10.7"], abs=1e-3)


def test_paths_to_the_logits_rank_the_name_movers():
    heads = sorted(
        (row for row in denoised("path-patch") if "." in row["sender"]),
        key=lambda row: -abs(row["effect"]),
    )
    assert {"9.9", "9.6", "10.7", "11.10"} <= {row["sender"] for row in heads[:6]}


def test_roles_finds_the_published_heads_with_no_data():
    rows = sorted(rows_of("roles"), key=lambda row: -row["score"])
    heads = {
        role: [f"{row['layer']}.{row['head']}" for row in rows if row["role"] == role]
        for role in ("previous", "prefix")
    }
    assert heads["previous"][0] == "4.11"
    assert set(heads["prefix"][:5]) == {"5.1", "5.5", "6.9", "7.2", "7.10"}


def test_greater_than_runs_from_a_csv():
    rows = denoised("path-patch", "--answers", "as-written", pairs=GREATER)
    assert 1 < rows[0]["gap"] < 2
    ranked = [row["sender"] for row in sorted(rows, key=lambda row: -row["effect"])]
    assert {"mlp9", "mlp10", "9.1"} <= set(ranked[:5])


def test_holding_the_later_heads_shows_the_name_movers_backups():
    """Wang et al. find that other heads take over when the name movers are knocked out."""
    at = ("patch", "--pairs", "pairs.csv", "--at", "9.9,9.6")
    Path("pairs.csv").write_text(PAIRS)
    total, direct = (rows_of(*at, *held)[1] for held in ((), ("--hold", "10.*,11.*")))
    assert direct["direction"] == "noise" and direct["effect"] > total["effect"] + 0.2
    lens = rows_of(*at, "--hold", "10.*,11.*", "--backend", "lens")[1]
    assert lens["interaction"] == pytest.approx(direct["interaction"], abs=1e-3)


def test_gradients_find_the_neurons_that_exact_patching_confirms():
    options = ("--site", "neurons", "--top", "8", "--answers", "as-written")
    rows = denoised("patch", *options, pairs=GREATER)
    assert len(rows) == 8 and all(row["raw"] * row["estimate"] > 0 for row in rows)
