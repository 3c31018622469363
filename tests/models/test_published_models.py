"""Five published models against transformers itself. It downloads them."""

import pytest
import torch
import transformers

import interp

pytestmark = pytest.mark.slow
PROMPTS = ["When Anna and Paul left the library, Paul handed a book to", "The pilot said that"]


@pytest.mark.parametrize(
    "name",
    [
        "gpt2",
        "distilbert/distilgpt2",
        "EleutherAI/pythia-14m",
        "EleutherAI/pythia-70m",
        "HuggingFaceTB/SmolLM2-135M",
    ],
)
def test_logits_are_transformers_own_and_attributions_sum_to_their_difference(name):
    try:
        words = transformers.AutoTokenizer.from_pretrained(name)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{name} can't be downloaded here")
    inputs = [torch.tensor([words(prompt)["input_ids"]]) for prompt in PROMPTS]
    with torch.no_grad():
        expected = torch.stack([theirs(tokens).logits[0, -1] for tokens in inputs])
    del theirs
    # On Pythia-14m, transformers' own logits in float32 are 0.003 from those in float64.
    series, least = interp.pretrained(name), 0.01 if name.endswith("14m") else 2e-3
    for backend in ("fast", "lens"):
        model = series.load(backend=backend).model
        ours = [model.run(interp.Batch.of(x, torch.zeros(1))).logits[0, 0] for x in inputs]
        # Pythia-70m's logits lie near 1,000, where float32 holds no more than this.
        assert (torch.stack(ours) - expected).abs().max() < 2e-5 * expected.abs().max() + least
    del model
    rows = [{"prompt": prompt, "answer": " she", "wrong": " he"} for prompt in PROMPTS]
    she, he = (words(word)["input_ids"][-1] for word in (" she", " he"))
    parts = interp.attribute(series, data=rows).rows
    assert sum(part["direct"] for part in parts) == pytest.approx(
        float((expected[:, she] - expected[:, he]).mean()), abs=0.01
    )
