"""Any text given to a parser of places, steps or lists gives a value or a UsageError."""

import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st

import interp
from interp.analysis.selection import chosen_heads, entries_of
from interp.models.sites import KINDS, Site
from interp.runs.locate import open_source
from interp.text import lists
from interp.text.delimited import TableRow

PIECES = [
    *"0129.,:@*-+ _[]()'\"\\/\n\0;", "9" * 30, "9" * 5000, "²", "٣", "İ", "1e9", "nan", "inf",
    "000", "all", "last", "onset", "scored", "none", "L", "n", "z", "resid", "post", "mlp", "attn",
    "embed", "logits", "blocks.", *(kind.hook for kind in KINDS.values()),
]  # fmt: skip
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(max_size=12)
many = settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])


def value_or_refusal(parse):
    """Return what `parse` gives, or None if it raises a UsageError. Any other error fails."""
    try:
        return parse()
    except interp.UsageError as error:
        assert str(error)
        return None


@pytest.mark.slow
@many
@given(text=TEXTS)
@example(text=f"resid_post{'9' * 5000}")
def test_a_place_is_read_back_from_its_own_name_or_is_refused(run42, text):
    if site := value_or_refusal(lambda: Site.parse(text, run42.shape)):
        assert Site.parse(str(site)) == site


@many
@given(text=TEXTS)
def test_options_that_list_places_heads_or_sizes(run42, text):
    def places():
        probe = interp.Ablation.parse({"at": text}, "")
        return entries_of(probe.at, run42.shape)

    def heads():
        return chosen_heads(None, interp.Ablation.parse({"head": text}, "").head, 2, 2)

    assert all(value_or_refusal(places) or ())
    assert set(value_or_refusal(heads) or ()) <= {(0, 0), (0, 1), (1, 0), (1, 1)}
    if probe := value_or_refusal(lambda: interp.Subspace.parse({"dims": text}, "")):
        assert min(probe.dims) >= 1


@pytest.mark.slow
@many
@given(text=TEXTS)
@example(text="9" * 5000)
def test_steps_are_saved_ones_or_are_refused(run42, text):
    def after_the_at_sign():
        series, steps = open_source(f"{run42.path}@{text}", None, None)
        return series.select(steps)

    for select in (lambda: run42.select(text), after_the_at_sign):
        assert set(value_or_refusal(select) or ()) <= set(run42.steps)


@pytest.mark.slow
@many
@pytest.mark.parametrize("parse", ["ids", "reals", "values"])
@given(text=TEXTS)
def test_a_list_in_a_cell(parse, text):
    row = TableRow("file", 1, {"cell": text})
    limit = {"ids": [100], "reals": [2], "values": []}[parse]
    found = value_or_refusal(lambda: getattr(lists, parse)(row, "cell", *limit))
    assert found is None or isinstance(found, list)
