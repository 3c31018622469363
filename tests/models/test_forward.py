"""Our forward pass against TransformerLens' hooks, on drawn architectures and sets of edits."""

from dataclasses import replace
from importlib.metadata import version

import pytest
import torch
from hypothesis import given, settings, strategies as st
from planted import architectures, random_batch, random_network

import interp
from interp import Batch, Edit, Site
from interp.models.lens import to_lens
from interp.models.model import FastModel
from interp.models.network import Network
from interp.models.sites import KINDS
from interp.models.weights import components
from interp.models.weights.state_dict import flatten, views
from interp.runs.in_memory import model_on_backend

IS_VERSION_3 = version("transformer-lens").startswith("3.")
EXAMPLES, LENGTH = 3, 6


def some(count):
    return st.none() | st.lists(st.integers(0, count - 1), min_size=1, max_size=2, unique=True)


@st.composite
def sites(draw, network):
    shape = network.shape
    kinds = [
        k for k, about in KINDS.items() if k != "scores" and (shape.d_mlp or about.part != "mlp")
    ]
    if not IS_VERSION_3:
        # Version 4 has no hooks for separate inputs, and a shared key has one for its group.
        shared = ("k", "v") if network.spec.key_heads < shape.heads else ()
        # It also holds these queries and keys in another order or scale.
        moved = ("q", "k") if network.spec.rotary_width or network.spec.attn_scale else ()
        kinds = [k for k in kinds if not k.endswith("_input") and k not in (*shared, *moved)]
    kind = draw(st.sampled_from(kinds))
    layer = draw(st.integers(0, shape.layers - (kind != "resid")))
    heads = draw(some(shape.heads)) if KINDS[kind].part == "head" else None
    positions = draw(some(LENGTH) | st.sampled_from(["scored", [-1]]))
    return Site(kind, layer, heads, positions, draw(some(getattr(shape, KINDS[kind].width))))


def cells(site, scored, size):
    """The obvious way: every element of the site, as an index into the whole activation."""
    positions = torch.arange(LENGTH).expand(EXAMPLES, -1)
    if site.positions is not None:
        named = site.positions != "scored"
        positions = torch.tensor(site.positions).expand(EXAMPLES, -1) % LENGTH if named else scored
    examples, units = torch.arange(EXAMPLES), torch.tensor(site.units or range(size[-1]))
    if not site.has_heads:
        return examples[:, None, None], positions[:, :, None], units
    heads = torch.tensor(site.heads or range(size[1 if site.kind == "pattern" else 2]))
    if site.kind == "pattern":
        return (
            examples[:, None, None, None],
            heads[:, None, None],
            positions[:, None, :, None],
            units,
        )
    return examples[:, None, None, None], positions[:, :, None, None], heads[:, None], units


def with_a_key_for_each_head(network):
    weights = dict(network.weights)
    for name in (name for name in weights if name.endswith(("_K", "_V"))):
        weights[name] = network.of_each_head(int(name.split(".")[1]), name[-3:])
    return Network(network.spec.model_copy(update={"kv_heads": None}), weights)


def by_hooks(network, batch, edits):
    """The logits from TransformerLens itself, with none of our editing code."""
    one_head_is_edited = any(e.site.kind in ("k", "v", "k_input", "v_input") for e in edits)
    model = to_lens(with_a_key_for_each_head(network) if one_head_is_edited else network)
    if IS_VERSION_3:
        model.cfg.use_split_qkv_input = any(
            e.site.kind in ("q_input", "k_input", "v_input") for e in edits
        )
        model.cfg.use_hook_mlp_in = bool(network.spec.d_mlp)
        if model.cfg.use_split_qkv_input and not one_head_is_edited and network.spec.kv_heads:
            return by_hooks(with_a_key_for_each_head(network), batch, edits)

    def hook_for(edit):
        def hook(activation, hook):
            changed, where = activation.clone(), cells(edit.site, batch.positions, activation.shape)
            step = edit.value - activation[where]
            changed[where] = activation[where] + (
                step if edit.basis is None else step @ edit.basis.T @ edit.basis
            )
            return changed

        return edit.site.hook(network.spec.layers), hook

    logits = model.run_with_hooks(batch.inputs, fwd_hooks=[hook_for(edit) for edit in edits])
    return logits[torch.arange(EXAMPLES)[:, None], batch.positions]


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data())
def test_any_edits_give_the_logits_and_gradients_of_hooks(data):
    seed = data.draw(st.integers(0, 99))
    network, rng = random_network(seed, **data.draw(architectures())), torch.manual_seed(seed)
    scored = torch.rand(EXAMPLES, LENGTH).argsort()[:, : data.draw(st.integers(1, 4))]
    scored = torch.full((EXAMPLES, 1), LENGTH - 1) if data.draw(st.booleans()) else scored
    batch = Batch(random_batch(network.spec, EXAMPLES).inputs, 0 * scored, scored)
    model, places = FastModel(network), data.draw(st.lists(sites(network), min_size=1, max_size=4))
    # After an unedited pass, ours restarts from the earliest edit.
    shapes = (model if data.draw(st.booleans()) else FastModel(network)).run(batch, keep=places)
    edits = []
    for site in places:
        value, basis = torch.rand(shapes[site].shape, generator=rng, requires_grad=True), None
        if data.draw(st.booleans()):
            basis = torch.linalg.qr(torch.randn(value.shape[-1], 2))[0].T
        edits.append(Edit(site, value, basis))

    def with_gradients(logits):
        values = [edit.value for edit in edits]
        return logits, *torch.autograd.grad(logits.sin().sum(), values, materialize_grads=True)

    expected = with_gradients(by_hooks(network, batch, edits))
    for ours in (model, model_on_backend(network, "lens")):
        found = with_gradients(ours.run(batch, edits).logits)
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=2e-3)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data())
def test_what_is_kept_is_what_transformer_lens_has_there(data):
    network = random_network(**data.draw(architectures()))
    batch, places = (
        random_batch(network.spec, EXAMPLES),
        data.draw(st.lists(sites(network), max_size=4)),
    )
    fast = FastModel(network)
    fast.run(batch)
    ours, theirs = (m.run(batch, keep=places) for m in (fast, model_on_backend(network, "lens")))
    torch.testing.assert_close(ours.kept, theirs.kept, atol=1e-4, rtol=1e-3)
    for site in places:
        whole = fast.run(batch, keep=[Site(site.kind, site.layer)])[Site(site.kind, site.layer)]
        torch.testing.assert_close(ours[site], whole[cells(site, batch.positions, whole.shape)])


def test_several_sets_of_edits_at_once_equal_one_at_a_time():
    network = random_network(layers=3)
    batch = random_batch(network.spec)
    variants = [[Edit("0.1", 0.0)], [], [Edit("2.0.q@-1", 1.0), Edit("mlp1.n3", torch.neg)]]
    for model in (FastModel(network), model_on_backend(network, "lens")):
        together = torch.stack(list(model.run_each(batch, variants)))
        looped = torch.stack([model.run(batch, edits).logits for edits in variants])
        torch.testing.assert_close(together, looped, atol=1e-5, rtol=1e-4)
        assert not torch.allclose(looped[0], looped[1]) and not torch.allclose(looped[2], looped[1])


def test_a_negative_position_counts_from_each_rows_own_end():
    model = FastModel(random_network())
    rows = torch.tensor([[1, 2, 3, -1], [4, 5, 6, 7]])
    batch, edits = Batch.of(rows, rows[:, 0]), [Edit("resid1@-2", 0.0)]
    alone = model.run(Batch.of(rows[:1, :3], rows[:1, 0]), edits).logits
    torch.testing.assert_close(model.run(batch, edits).logits[:1], alone)


def test_a_negative_scored_position_turns_a_query_as_its_true_one_does():
    network = random_network(positions="rotary")
    batch = random_batch(network.spec)
    expected, from_the_end = network(batch.inputs, batch.positions), batch.positions - LENGTH
    assert network(batch.inputs, from_the_end).equal(expected)
    assert FastModel(network).run(replace(batch, positions=from_the_end)).logits.equal(expected)


def test_both_backends_hold_the_same_queries_and_keys():
    network = random_network(positions="rotary", attn_scale=1.0)
    batch, edits = random_batch(network.spec), [Edit("0.0.q", torch.arange(8.0))]
    fast, lens = (
        model_on_backend(network, name).run(batch, edits, ["1.0.k"]) for name in ("fast", "lens")
    )
    torch.testing.assert_close(
        (fast.logits, fast.kept), (lens.logits, lens.kept), atol=1e-4, rtol=1e-3
    )


def test_changing_a_tensor_in_place_spoils_no_later_pass():
    network = random_network()
    model, batch, edits = FastModel(network), random_batch(network.spec), [Edit("mlp0.n1", 1.0)]
    expected = [FastModel(network).run(batch, some).logits for some in ([], edits)]

    def in_inference_mode():
        with torch.inference_mode():
            model.run(batch)

    for spoil in (
        in_inference_mode,
        lambda: model.run(batch).logits.zero_(),
        lambda: model.run(batch, keep=["0.0"])["0.0"].zero_(),
        lambda: model.run(batch, keep=["resid0"])["resid0"].zero_(),
        lambda: model.run(batch, [Edit("0.*", torch.Tensor.zero_)]),
    ):
        spoil()
        scale = torch.ones((), requires_grad=True)
        assert model.run(batch, [Edit("0.0", scale.mul)]).logits.requires_grad
        found = [model.run(batch, some).logits for some in (edits, [])]
        torch.testing.assert_close(found[::-1], expected)


@pytest.mark.parametrize("backend", ["fast", "lens"])
@pytest.mark.parametrize("site", ["mlp0@scored", "0.1.pattern@scored", "mlp1@scored"])
def test_a_masked_or_repeated_position_is_not_edited_again(backend, site):
    model, inputs = model_on_backend(random_network(), backend), torch.tensor([[1, 2, 3, 4, 5, 6]])

    def answer(positions, mask=None):
        shift, positions = torch.tensor(0.3, requires_grad=True), torch.tensor([positions])
        batch = Batch(inputs, 0 * positions, positions, mask=mask and torch.tensor([mask]))
        logits = model.run(batch, [Edit(site, lambda x: x * shift)]).logits[
            0, (positions[0] == 4).int().argmax()
        ]
        return logits, torch.autograd.grad(logits[0], shift)

    for scored in (
        ([4, 4],),
        ([4, -2],),
        ([4, 0, 0], [True, False, False]),
        ([-99, 4], [False, True]),
    ):
        torch.testing.assert_close(answer(*scored), answer([4]), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("backend", ["fast", "lens"])
def test_padding_on_either_side_is_not_read(backend):
    network, rows = random_network(), torch.tensor([[-1, -1, 3, 4, 5], [1, 2, 3, -1, -1]])
    model, batch = model_on_backend(network, backend), Batch.of(rows, torch.zeros(2).long())
    assert batch.readout.tolist() == [4, 2]
    network.weights["embed.W_E"][0] *= 2
    expected = network(rows, batch.positions)
    for positions in (batch.positions, -torch.ones_like(batch.positions)):
        found = model.run(replace(batch, positions=positions)).logits
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(interp.UsageError, match="no such scored position"):
        model.run(replace(batch, positions=batch.positions + 1))


def test_a_basis_is_differentiable():
    model, angle = FastModel(random_network(d_head=2)), torch.tensor(0.3, requires_grad=True)
    batch = random_batch(model.spec)

    def total(angle):
        basis = torch.stack([angle.cos(), angle.sin()])
        return model.run(batch, [Edit("0.0", 2.0, basis)]).logits.mean()

    (slope,) = torch.autograd.grad(total(angle), angle)
    expected = (total(angle + 0.01) - total(angle - 0.01)) / 0.02
    assert slope.item() == pytest.approx(expected.item(), rel=0.05) and abs(slope) > 1e-3


def test_a_layer_that_training_removes_is_one_whose_outputs_are_edited_to_zero():
    network, outputs = random_network(), Site.parse_several("attn0,mlp0")
    batch, spec = random_batch(network.spec), network.spec
    zeroed = flatten(spec, network.weights).masked_fill(
        components.output_weights_mask(spec, outputs), 0
    )
    edited = network(batch.inputs, batch.positions, [Edit(site, 0.0) for site in outputs])
    torch.testing.assert_close(
        Network(spec, views(spec, zeroed))(batch.inputs, batch.positions), edited
    )


@pytest.mark.parametrize(
    "name", ["1.0", "1.0.pattern@-1", "attn1", "mlp1", "mlp0.n17", "resid2@2", "0.*.k"]
)
def test_a_name_reads_back(name):
    assert str(Site.parse(name)) == name


@pytest.mark.parametrize(
    ("kind", "site", "words"),
    [
        ({}, "2.0", "layers are 0 to 1"),
        ({}, "resid3", "layers are 0 to 2"),
        ({}, "0.2.q", "heads are 0 to 1"),
        ({}, "mlp0.n24", "neurons are 0 to 23"),
        ({}, "0.0@6", "counted from 0"),
        ({}, "0.0@-7", "counted from 0"),
        ({}, "head 1", "Can't read the place"),
        ({}, "1.0@", "Can't read the place"),
        ({"d_mlp": 0}, "mlp0", "attention only"),
        ({"kind": "mlp"}, "0.0", "is an MLP"),
    ],
)
def test_a_site_that_the_model_lacks_is_an_error(kind, site, words):
    model = FastModel(random_network(**kind))
    batch = random_batch(model.spec)
    for ask in (lambda: model.run(batch, keep=[site]), lambda: model.run(batch, [Edit(site, 0.0)])):
        with pytest.raises(interp.UsageError, match=words):
            ask()


def test_a_value_or_a_basis_that_does_not_fit_is_an_error():
    model = FastModel(random_network())
    batch, site = random_batch(model.spec), Site.parse("0.0")
    whole = model.run(batch, keep=[replace(site, heads=None)])[replace(site, heads=None)]
    with pytest.raises(interp.UsageError, match=r"value for 0\.0 has shape \(24, 6, 2, 8\)"):
        model.run(batch, [Edit(site, whole)])
    with pytest.raises(interp.UsageError, match="orthonormal"):
        Edit(site, 0.0, torch.ones(8))


def test_shapes_are_enforced_in_tests():
    with pytest.raises(TypeError, match="positions"):
        random_network()(torch.zeros(2, 6).long(), torch.zeros(2).long())
