"""Whatever a table prints as a place, `--at` reads as the same site. So it does hook names."""

import pytest
import torch

import interp
from interp.models.graph import Graph
from interp.models.sites import KINDS, Site
from interp.probes.registry import ANALYSES
from interp.probes.representations.streams import scored_streams

SMALL = "--examples 16 --smallest-gap 0"
LINES = {
    "ablate": ["--site resid_post", "--site neurons --layer 1", "--at 0.*,mlp1 --hold attn1"],
    "patch": ["--site v", "--site mlp_out", "--site resid_pre"],
    "heads": [""],
    "algorithms": ["--each-head"],
    "roles": ["--composition --examples 16"],
    "fingerprint": ["--permutations 20"],
    "circuit": [f"{SMALL} --controls 1 --search gradients"],
    "path_patch": ["--receiver all"],
    "attribute": [""],
    "faithfulness": [f"{SMALL} --controls 1 --integration-steps 1"],
    "decode": ["--feature label --examples 32"],
    "subspace": ["--iterations 1 --dims 1 --examples 128"],
    "logit_lens": [""],
    "spectrum": ["", "--view knockout"],
    "evolution": [f"{SMALL} --edges --search gradients"],
    "diff": ["", "--no-swap"],
    "grok": [""],
    "conflict": ["--examples 8"],
    "sharpness": ["--examples 4 --draws 2 --no-eigenvalue"],
    "llc": ["--component each --burn-in 0 --draws 8 --examples 4"],
    "bound": ["--draws 1"],
    "align": [f"{SMALL} --view {view} --search gradients" for view in ("layers", "consensus")],
}
PLACE_COLUMNS = (
    "at", "hold", "site", "sender", "receiver", "component", "match", "head_a", "head_b", "layer_a",
    "layer_b",
)  # fmt: skip
ONLY_WEIGHTS = {"all", "bias"}
WITHOUT_PLACES = ("faithfulness", "grok", "sharpness", "bound")


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
def test_every_place_in_a_commands_table_can_be_edited(families, run42, cli, name):
    # Only a trained model has circuits.
    run = run42 if name in ("circuit", "evolution", "align") else families["shortcut"]
    run = families["group"] if name == "spectrum" else run
    earlier = f"{run.path}@{run.steps[-2]}"
    source = f"{earlier} {run.path}" if name in ("diff", "align") else f"--ckpt {run.path}@last"
    batch = run.data(run.goal)[:4]
    for options in LINES[name]:
        rows = cli(f"{name.replace('_', '-')} {source} {options} --json").rows
        printed = {row.get(column) for row in rows for column in PLACE_COLUMNS}
        printed |= {f"{row['layer']}.{row['head']}" for row in rows if row.get("head") is not None}
        assert (printed == {None}) == (name in WITHOUT_PLACES)
        for place in printed - {None} - ONLY_WEIGHTS:
            assert interp.ablate(run, data=batch, mode="zero", at=place).rows, place


@pytest.mark.parametrize("family", ["shortcut", "mlp"])
def test_a_streams_name_is_the_activation_that_was_read(families, family):
    run = families[family]
    model = run.load().model
    batch = run.data(run.goal)[:4]
    for name, stream in scored_streams(model, batch).items():
        site = Site.parse(f"{name}@scored", model.shape)
        assert torch.equal(model.run(batch, keep=[site])[site], stream)


def test_editing_a_circuits_node_moves_what_all_of_its_edges_carry(run42):
    pairs = run42.pairs()[:8]
    clean, corrupt = pairs.sides
    graph = Graph(run42.network())
    base = graph.run(clean)
    other = graph.run(corrupt).kept
    model = run42.load().model
    nodes = [(name, (i, slice(None))) for i, name in enumerate(graph.senders)]
    nodes += [(name, (slice(None), i)) for i, name in enumerate(graph.receivers)]
    for name, edges in nodes:
        swap = torch.zeros(graph.edges.shape)
        swap[edges] = 1
        site = Site.parse(name, model.shape)
        edit = interp.Edit(site, model.run(corrupt, keep=[site])[site])
        expected = graph.swapped(clean, base, other, swap * graph.edges)
        assert torch.allclose(model.run(clean, [edit]).logits, expected, atol=1e-3), name


@pytest.mark.parametrize("site", ["z", "pattern", "resid_pre", "resid_post", "attn_out", "mlp_out"])
def test_a_sweeps_site_names_the_same_rows(run42, site):
    options = {"data": run42.data("iid")[:8], "mode": "zero"}
    swept = interp.ablate(run42, site=site, layer=1, **options).rows
    assert interp.ablate(run42, at=site, layer=1, **options).rows == swept
    if swept[0]["head"] is None:
        (row,) = interp.ablate(run42, at=f"{site}1", **options).rows
        assert row["change"] == pytest.approx(swept[0]["change"], abs=1e-5)


def test_a_name_that_depends_on_the_model_is_reported_in_our_spelling(run42):
    options = {"data": run42.data("iid")[:8], "mode": "zero"}
    places = ["logits@-1", "L0,embed", [interp.Place("1.0", value=1.0), "U"]]
    rows = interp.ablate(run42, at=places, hold="L1", **options).rows
    assert [row["at"] for row in rows] == ["resid2@-1", "resid1,resid0", "1.0 (set to 1),resid2"]
    assert rows[0]["hold"] == "resid2"
    with pytest.raises(interp.UsageError, match="final residual stream"):
        interp.Edit("logits", 0.0)


def test_every_hook_name_is_its_own_site():
    for site in (*(Site(kind, 1) for kind in KINDS), Site("resid", 2)):
        assert Site.parse(site.hook(layers=2)) == site
    assert str(Site.parse("blocks.0.attn.hook_z@-1")) == "0.*@-1"
    assert str(Site.parse("blocks.0.hook_resid_post")) == "resid1"
    with pytest.raises(interp.UsageError) as caught:
        Site.parse("blocks.0.attn.hook_result")
    assert "Did you mean" not in str(caught.value)
