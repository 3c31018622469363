"""How the rows of one run become its figures, on planted tables."""

import pytest

import interp
from interp.results import Result
from interp.studies.measures import read_measures
from interp.studies.reduction import Reduction

HEADS = [
    {"layer": layer, "head": head, "split": split, "effect": sign * (1.0 + 2 * layer + head)}
    for layer in (0, 1)
    for head in (0, 1)
    for split, sign in (("iid", 1), ("hard", -10))
]


def reduced(rows, **keys):
    return Reduction.parse(keys, "").figures(Result.of({}, rows), "m", "mine")


def test_heads_are_reduced_and_splits_are_never_mixed_unasked():
    assert reduced(HEADS).values == {
        "m_iid_max_effect": 4,
        "m_iid_mean_effect": 2.5,
        "m_iid_min_effect": 1,
        "m_hard_max_effect": -10,
        "m_hard_mean_effect": -25,
        "m_hard_min_effect": -40,
    }
    assert reduced(HEADS, reduce="max_abs").values == {
        "m_iid_max_abs_effect": 4,
        "m_hard_max_abs_effect": 40,
    }
    assert reduced(HEADS, reduce="sum", over="split").values == {"m_sum_effect": -90}


def test_renumbering_the_heads_changes_no_figure():
    renumbered = [row | {"head": 1 - row["head"]} for row in HEADS]
    assert reduced(renumbered).values == reduced(HEADS).values


def test_rows_are_chosen_with_where_and_kept_apart_with_by():
    by_layer = reduced(HEADS, where={"split": "iid"}, by="layer", reduce="median")
    assert by_layer.values == {"m_layer0_median_effect": 1.5, "m_layer1_median_effect": 3.5}
    assert reduced(HEADS, where={"split": "hard", "head": "1.0"}).values == {"m_effect": -30}


def test_a_whole_is_not_averaged_with_its_parts():
    values = {"all": 9.0, "0.0": 1.0, "0.1": 2.0, "mlp0": 6.0}
    rows = [{"component": name, "value": value} for name, value in values.items()]
    assert reduced(rows).values == {
        "m_all": 9,
        "m_mlp0": 6,
        "m_heads_max": 2,
        "m_heads_mean": 1.5,
        "m_heads_min": 1,
    }


def test_one_edge_gives_the_same_columns_as_many():
    edges = [{"sender": sender, "receiver": "logits", "effect": 0.5} for sender in ("0.0", "1.1")]
    assert reduced(edges[:1]).values == reduced(edges).values
    assert reduced(edges, where={"sender": "embed"}, reduce="count").values == {"m_count": 0}


def test_a_reduction_takes_the_only_thing_that_rows_differ_in():
    rows = [{"example": index, "loss": float(index)} for index in range(100)]
    assert reduced(rows, reduce="mean").values == {"m_mean_loss": 49.5}
    with pytest.raises(interp.UsageError, match='over = "example"'):
        reduced(rows)


def test_an_undefined_row_makes_the_figure_undefined_unless_it_is_skipped():
    rows = [{"head": 0, "effect": 1.0}, {"head": 1, "effect": float("nan")}]
    strict = reduced(rows, reduce="mean")
    assert strict.values == {"m_mean_effect": None} and "skip_undefined" in strict.gaps[0]
    lenient = reduced(rows, reduce="mean", skip_undefined=True)
    assert (lenient.values, lenient.gaps) == ({"m_mean_effect": 1}, [])
    unjudged = [{"head": head, "key": None, "share": 0.5} for head in (0, 1)]
    counted = reduced(unjudged, where={"key": True}, reduce="count", skip_undefined=True)
    assert counted.values == {"m_count": None} and counted.gaps


@pytest.mark.parametrize(
    ("rows", "keys", "words"),
    [
        ([{"value": 1.0}, {"value": 2.0}], {}, 'reduce = "mean"'),
        (HEADS, {"where": {"split": "hrad"}}, "Did you mean hard"),
        (HEADS, {"columns": "efect"}, "Did you mean effect"),
        (HEADS, {"columns": "split"}, "count"),
        (HEADS, {"columns": "head"}, "means nothing across seeds"),
        (HEADS, {"reduce": "maximum"}, "Unknown reduction"),
        (HEADS, {"by": "split", "over": "split"}, "keep one"),
        (HEADS, {"where": {"head": 1.1}}, "as text"),
        ([{"a": a, "b": b, "x": 1.0} for a in "pq" for b in "rs"], {"reduce": "max"}, "a and b"),
        ([{"kind": kind, "x": 1.0} for kind in ("a b", "a-b")], {}, "both be called m_a_b_x"),
        ([{"head": h, "x_step": 5} for h in (0, 1)], {"reduce": "min"}, "time of an event"),
        ([{"value": [1.0, 2.0]}], {}, "no numbers"),
    ],
)
def test_what_is_ambiguous_is_refused(rows, keys, words):
    with pytest.raises(interp.UsageError, match=words):
        reduced(rows, **keys)


def figures_of(run, entry):
    (measure,) = read_measures([entry])
    return measure.take(run).values


def test_a_measure_gives_what_the_analysis_gives_at_that_very_step(run42):
    rows = interp.patch(run42, layer=1, step=run42.events["onset"]).where(direction="noise")
    table = {"analysis": "patch", "layer": 1, "at_step": "onset"}
    figures = figures_of(run42, table)
    assert figures["patch_at_onset_noise_max_effect"] == max(row["effect"] for row in rows)
    assert figures == figures_of(run42, {"analysis": interp.Patching(layer=1), "at_step": "onset"})


def test_verdicts_are_counted_and_a_misspelt_one_is_no_zero(run42):
    def count(verdict):
        table = {"analysis": "heads", "where": {"verdict": verdict}, "reduce": "count"}
        return figures_of(run42, table)["heads_count"]

    verdicts = [row["verdict"] for row in interp.heads(run42).rows]
    assert count(["robust", "mixed"]) == verdicts.count("robust") + verdicts.count("mixed") > 0
    assert count("shortcut") == 0
    with pytest.raises(interp.UsageError, match="Did you mean robust"):
        count("Robust")


@pytest.mark.slow
def test_analyses_of_several_checkpoints_name_them_as_the_user_did(run42):
    both = {"at_step": ["onset", "last"], "name": "m"}
    crossed = figures_of(run42, {"analysis": "evolution", "examples": 16} | both)
    assert crossed["m_step_last_found_at_onset_faithfulness"] > 0
    moved = {"analysis": "diff", "columns": "weight_change", "where": {"component": "all"}}
    expected = interp.diff(f"{run42.path}@onset", run42).rows[0]["weight_change"]
    assert figures_of(run42, moved | both)["m_noise_weight_change"] == expected
