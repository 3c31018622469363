from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from planted import column, random_network, saved, tabulated

import interp
from interp.probes.spectra.neurons import within_cosets
from interp.tasks.groups.catalogue import named_group
from interp.tasks.groups.cayley import read_group
from interp.tasks.groups.group import Group
from interp.tasks.groups.irreps import (
    characters,
    fourier,
    inverse_fourier,
    irreps,
    matrices,
    shares,
)
from interp.training.plan import resolve_plan

NAMES = [
    "Z1",
    "Z2",
    "Z12",
    "Z113",
    "U13",
    "U24",
    "D4",
    "D7",
    "S3",
    "S4",
    "S5",
    "A4",
    "A5",
    "Q8",
    "Q12",
    "Z3xS3",
    "Z2xQ8",
]


def shuffled(group, seed=0):
    order = np.random.default_rng(seed).permutation(group.order)
    return Group(np.argsort(order)[group.table[np.ix_(order, order)]])


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    "name", [*NAMES, *(pytest.param(n, marks=pytest.mark.slow) for n in ("A6", "S6"))]
)
def test_representation_theory_holds(name, mixed):
    group = shuffled(named_group(name)) if mixed else named_group(name)
    n, rng, table = group.order, np.random.default_rng(0), characters(group)
    rhos = [matrices(group, character) for character in table]
    a, b = rng.integers(n, size=(2, 200))
    assert sum(len(rho[0]) ** 2 for rho in rhos) == n
    for rho, character in zip(rhos, table, strict=True):
        assert np.allclose(rho[a] @ rho[b], rho[group.table[a, b]], atol=1e-7)
        assert np.allclose(np.trace(rho, axis1=1, axis2=2), character, atol=1e-7)
    entries = np.concatenate(
        [rho.reshape(n, -1) * np.sqrt(len(rho[0]) / n) for rho in rhos], axis=1
    )
    assert np.allclose(entries.conj().T @ entries, np.eye(n), atol=1e-7)
    f = rng.normal(size=n)
    blocks = fourier(f, rhos)
    assert np.allclose(inverse_fourier(blocks, rhos), f, atol=1e-7)
    assert sum(len(block) * np.linalg.norm(block) ** 2 for block in blocks) / n == pytest.approx(
        f @ f
    )
    real = irreps(group)
    assert shares(group, real, np.outer(f, f)).sum() == pytest.approx(1)
    assert shares(group, real, np.eye(n)) == pytest.approx([irrep.chance for irrep in real])


def test_complex_and_quaternionic_types_are_covered():
    def indicators(name):
        group = named_group(name)
        return set(characters(group)[:, group.table.diagonal()].mean(1).real.round())

    assert [indicators(name) for name in ("S4", "A4", "Q8")] == [{1}, {0, 1}, {-1, 1}]


@pytest.mark.slow
def test_a_table_of_s6_names_only_what_its_outer_automorphism_keeps():
    ours = named_group("S6")
    standard = next(irrep for irrep in irreps(ours) if irrep.name == "standard")
    assert standard.character[1].real == pytest.approx(3)
    names = {irrep.name for irrep in irreps(Group(ours.table, "table.csv"))}
    kept = {"trivial", "sign", "[4,2]", "[2,2,1,1]", "[3,2,1]"}
    assert names == kept | {"5a", "5b", "5c", "5d", "10a", "10b"}


def test_usual_names_in_any_order():
    def names(group):
        return {irrep.name: irrep for irrep in irreps(group)}

    assert list(names(named_group("Z7"))) == [0, 1, 2, 3]
    assert set(names(shuffled(named_group("D5")))) == {
        "trivial",
        "sign",
        "rotation 1",
        "rotation 2",
    }
    assert set(names(shuffled(named_group("S4")))) == {
        "trivial",
        "sign",
        "standard",
        "standard ⊗ sign",
        "[2,2]",
    }
    assert names(named_group("S5"))["standard"].character[1].real == pytest.approx(2)
    assert [len(named_group(name).subgroups) for name in ("S4", "A5", "Q8", "Z7")] == [28, 57, 4, 0]


LOOP = [[0, 1, 2, 3, 4], [1, 0, 3, 4, 2], [2, 4, 0, 1, 3], [3, 2, 4, 0, 1], [4, 3, 1, 2, 0]]


@pytest.mark.parametrize(
    ("table", "shown"),
    [([[0, 1], [1, 1]], "1·0 and 1·1"), ([[0, 2], [1, 0]], "0·1 = 2"), (LOOP, r"\(\d·\d\)·\d = ")],
)
def test_what_is_no_group_is_refused_with_its_elements(table, shown):
    with pytest.raises(interp.UsageError, match=shown):
        Group(np.array(table))


@given(
    name=st.sampled_from(["Z2", "Z3", "S3", "Q8", "Z12"]),
    seed=st.integers(0, 99),
    delimiter=st.sampled_from([",", ";", "\t", " ", ", "]),
    style=st.sampled_from(["{}", "{}.0", "g{}", "from one"]),
    header=st.booleans(),
    labels=st.booleans(),
    title=st.booleans(),
)
def test_a_table_reads_the_same_however_it_is_saved(
    tmp_path_factory, name, seed, delimiter, style, header, labels, title
):
    table = shuffled(named_group(name), seed).table
    names = [str(i + 1) if style == "from one" else style.format(i) for i in range(len(table))]
    rows = [[names[a]] * labels + [names[c] for c in row] for a, row in enumerate(table)]
    rows = [["*"] * labels + names] * (header or style == "g{}") + rows
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(
        "Table\n\n" * title + "\r\n".join(delimiter.join(row) for row in rows), encoding="utf-16"
    )
    assert np.array_equal(read_group(path).table, table)


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({}, lambda a, b: a + b),
        ({"target": "affine"}, lambda a, b: 2 * a + b),
        ({"group": "U11", "offset": 1}, lambda a, b: a * b),
        (
            {"target": "quadratic", "coefficients": "1,1,3", "form": "aba"},
            lambda a, b: a * a + a * b + 3 * b * b,
        ),
    ],
)
def test_targets_splits_and_pairs(settings, rule):
    data = resolve_plan({"task": {"name": "group", "group": "Z11"} | settings}, 0).data
    rows = {name: {tuple(x) for x in batch.inputs.tolist()} for name, batch in data.splits.items()}
    assert (
        sum(map(len, rows.values()))
        == len(set.union(*rows.values()))
        == len(data.extras["table"]) ** 2
    )
    pairs = data.pairs["rule"]
    for inputs, answers in [
        *((b.inputs, b.answers) for b in data.splits.values()),
        (pairs.corrupt, pairs.wrong),
    ]:
        assert torch.equal(rule(inputs[:, 0], inputs[:, 1]) % 11, answers)
    assert not {tuple(x) for x in [*pairs.clean.tolist(), *pairs.corrupt.tolist()]} & rows["train"]


Z13 = {"task.name": "group", "task.group": "Z13"}


def waves(answers):
    angles = 2 * torch.pi * (answers[:, None] - torch.arange(13)) / 13
    return 30 * torch.cos(4 * angles) + 40 * torch.cos(5 * angles)


def test_planted_frequencies_are_key_and_carry_the_whole_loss():
    run = tabulated(Z13, waves)
    result = interp.spectrum(run)
    assert column(result, "irrep", site="logits", key=True) == [4, 5]
    assert column(result, "similarity", site="logits") == pytest.approx(
        [0, 0, 0, 0, 0.6, 0.8, 0], abs=1e-5
    )
    assert column(result, "share", site="logits", key=True) == pytest.approx([0.36, 0.64], abs=1e-5)
    assert sum(column(result, "share", site="mlp")) == pytest.approx(1)
    (row,) = interp.spectrum(run, view="progress").rows
    assert row["restricted_loss"] == pytest.approx(row["held_out_loss"], rel=1e-2)
    assert row["excluded_loss"] == pytest.approx(np.log(13), abs=1e-4)
    knocked = interp.spectrum(run, view="knockout")
    assert [r["irrep"] for r in knocked.rows if r["loss"] > 10 * r["baseline_loss"]] == [4, 5]


def test_a_lookup_table_and_an_untrained_model_have_no_key_irreps():
    lookup = tabulated(Z13, lambda answers: 20 * torch.eye(13)[answers], only_trained=True)
    untrained = saved(random_network(vocabulary=14, context=3, outputs=13), Z13, "untrained")
    assert min(column(interp.spectrum(lookup), "similarity")[1:7]) > 0.005
    for run in (lookup, untrained):
        assert set(column(interp.spectrum(run), "key")) == {None}


def test_multiplication_is_sparse_in_its_own_basis_only():
    logarithm = {pow(2, k, 13): k for k in range(12)}
    wave = np.array([np.cos(2 * np.pi * 5 * logarithm[residue] / 12) for residue in range(1, 13)])
    own, additive = (
        shares(g, irreps(g), np.outer(wave, wave)) for g in map(named_group, ("U13", "Z12"))
    )
    assert own[5] == pytest.approx(1)
    assert additive.max() < 0.7


def test_a_coset_neuron_is_concentrated_and_a_random_one_is_not():
    group, rng = named_group("S4"), np.random.default_rng(0)
    index = next(i for i, members in enumerate(group.subgroups) if len(members) == 6)
    functions = rng.normal(size=(24, 2))
    functions[group.cosets(group.subgroups[index], "right"), 0] = rng.normal(size=(4, 1))
    within = within_cosets(group, functions - functions.mean(0))
    assert within[index, 1, 0] == pytest.approx(0) and within[index, 0, 0] > 0.1
    assert within[:, :, 1].min() > 0.1


def test_the_conjugacy_shortcut_is_logged(families):
    run = families["group"]
    assert run.dataset.facts["in_class_guess"] == 3 / 6
    assert all(row["train_in_class"] >= row["train_accuracy"] for row in run.history)


@pytest.mark.slow
def test_the_published_spectra(reference):
    published = {
        ("z113-addition.pt", "task.group", "Z113"): {
            16: (0.3479, 0.778),
            30: (0.3137, 0.518),
            56: (0.2393, 0.309),
        },
        ("s5-product.pt", "task.table", str(reference / "s5-table.csv")): {
            "sign": (0.103395, 0.348821),
            "standard ⊗ sign": (0.895159, 0.711896),
        },
    }
    for (file, key, value), expected in published.items():
        run = interp.import_run(reference / file, Path(file).stem, "group", {key: value})
        found = {
            row["irrep"]: (row["share"], row["similarity"])
            for row in interp.spectrum(run).where(site="embed", key=True)
        }
        assert found == {
            name: pytest.approx(figures, abs=1e-3) for name, figures in expected.items()
        }
    assert interp.spectrum(run, view="progress").rows[0]["excluded_loss"] is None
    assert set(column(interp.spectrum(run, view="neurons"), "irrep")) >= set(expected)
    cosets = interp.spectrum(run, view="cosets").table
    assert cosets.concentration.median() < 0.1 * cosets.null.median()
    with pytest.raises(interp.UsageError, match="another order"):
        interp.import_run(reference / "s5-product.pt", "misordered", "group", {"task.group": "S5"})
