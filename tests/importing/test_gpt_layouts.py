"""nanoGPT's and minGPT's files give the logits of the GPT-2 that they were made from."""

import json
import re
from pathlib import Path

import hugging
import pytest
import torch
from safetensors.torch import save_file

import interp

pytestmark = [
    pytest.mark.filterwarnings("error::interp.InterpWarning"),
    pytest.mark.filterwarnings("ignore:Nothing checks"),
]
TOKENS = torch.randint(len(hugging.WORDS), (5, 9), generator=torch.Generator().manual_seed(0))
MASK = torch.ones(1, 1, 24, 24).tril()


def gpt2(**changes):
    """The model, and its tensors as `nn.Linear` holds them."""
    made = hugging.model("gpt2", **changes).requires_grad_(False)
    state = made.state_dict()
    return made, {k: t.T if ".h." in k and t.ndim == 2 else t for k, t in state.items()}


def gives_the_logits_of(run, made):
    ours = run.network()(TOKENS, torch.full((5, 1), 8))[:, 0]
    return torch.allclose(ours, made(TOKENS).logits[:, -1], atol=5e-5)


@pytest.mark.parametrize("bias", [False, True])
def test_nanogpts_checkpoint(bias):
    made, state = gpt2(activation_function="gelu")
    for name in [name for name in state if name.endswith(".bias") and not bias]:
        state.pop(name).zero_()
    sizes = {"n_layer": 2, "n_head": 4, "n_embd": 32, "block_size": 24, "bias": bias, "dropout": 0}
    command_line = {
        "out_dir": "out", "eval_interval": 250, "eval_only": False, "init_from": "scratch",
        "always_save_checkpoint": True, "wandb_project": "owt", "dataset": "names", "beta2": 0.99,
        "gradient_accumulation_steps": 1, "grad_clip": 1.0, "decay_lr": True, "min_lr": 1e-4,
        "backend": "nccl", "device": "cuda", "dtype": "bfloat16", "compile": True,
    }  # fmt: skip
    content = {
        "model": {f"_orig_mod.{name}": tensor for name, tensor in state.items()},
        "optimizer": {"state": {}, "param_groups": [{"lr": 1e-3, "eps": 1e-8}]},
        "model_args": sizes | {"vocab_size": len(hugging.WORDS)},
        "iter_num": 750,
        "best_val_loss": torch.tensor(1.5),
        "config": command_line | sizes,
    }
    torch.save(content, "ckpt.pt")
    run = interp.import_run("ckpt.pt", "mine")
    assert run.steps == [750] and gives_the_logits_of(run, made)
    own = sum(tensor.numel() for name, tensor in state.items() if name != "lm_head.weight")
    assert len(run.network().flat_parameters()) == own


@pytest.mark.parametrize("source", ["out", "out/model.pt"])
def test_mingpts_folder_whose_config_only_names_a_preset(source):
    made, state = gpt2(
        tie_word_embeddings=False, hidden_size=48, num_hidden_layers=3, num_attention_heads=3
    )
    Path("out").mkdir()
    torch.save(state | {f"transformer.h.{i}.attn.bias": MASK for i in range(3)}, "out/model.pt")
    with pytest.raises(interp.UsageError, match="minGPT.*--set model.heads=N"):
        interp.import_run(source, "mine")
    model = dict.fromkeys(["n_layer", "n_head", "n_embd", "vocab_size", "block_size"])
    config = {
        "system": {"seed": 3407, "work_dir": "./out"},
        "data": {"ndigit": 2},
        "model": model | {"model_type": "gpt-nano", "embd_pdrop": 0.1, "attn_pdrop": 0.1},
        "trainer": {"device": "auto", "max_iters": None, "betas": [0.9, 0.95], "grad_norm_clip": 1},
    }
    Path("out/config.json").write_text(json.dumps(config))
    assert gives_the_logits_of(interp.import_run(source, "mine"), made)


def test_the_earlier_mingpt_with_separate_queries_keys_and_values():
    made, state = gpt2(tie_word_embeddings=False, activation_function="gelu")
    earlier = {"pos_emb": state.pop("transformer.wpe.weight")[None], "blocks.0.attn.mask": MASK}
    names = {
        "transformer.": "", "wte": "tok_emb", "lm_head": "head", "ln_1": "ln1", "ln_2": "ln2",
        "attn.c_proj": "attn.proj", "mlp.c_fc": "mlp.0", "mlp.c_proj": "mlp.2",
    }  # fmt: skip
    for name, tensor in state.items():
        for new, old in names.items():
            name = name.replace(new, old)
        name = re.sub(r"^h\.", "blocks.", name)
        if "c_attn" in name:
            parts = zip(("query", "key", "value"), tensor.chunk(3), strict=True)
            earlier |= {name.replace("c_attn", part): piece for part, piece in parts}
        else:
            earlier[name] = tensor
    torch.save(earlier, "model.pt")
    assert gives_the_logits_of(interp.import_run("model.pt", "m", None, {"model.heads": 4}), made)


def test_another_models_config_does_not_give_the_number_of_heads():
    torch.save(gpt2()[1], "model.pt")
    Path("config.json").write_text('{"n_layer": 7, "n_head": 2}')
    with pytest.raises(interp.UsageError, match="--set model.heads=N"):
        interp.import_run("model.pt", "mine")


def test_transformers_own_state_dict_with_one_of_its_tied_tensors():
    made, _ = gpt2()
    save_file({k: t for k, t in made.state_dict().items() if "lm_head" not in k}, "m.safetensors")
    run = interp.import_run("m.safetensors", "mine", None, {"model.heads": 4})
    assert gives_the_logits_of(run, made)


@pytest.mark.parametrize("is_scaled", [True, False])
def test_transformers_own_config_beside_its_state_dict(is_scaled):
    made, _ = gpt2(scale_attn_weights=is_scaled, activation_function="relu")
    torch.save({"model": made.state_dict(), "config": made.config.to_dict()}, "model.pt")
    with pytest.warns(interp.InterpWarning, match="not used|Nothing checks"):
        assert gives_the_logits_of(interp.import_run("model.pt", "mine"), made)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"transformer.wpe.weight": None}, "position embedding"),
        ({"transformer.h.0.attn.gate.weight": torch.ones(2, 32)}, "no place"),
        ({"transformer.extra.weight": torch.ones(2)}, "no place"),
        ({"transformer.h.0.attn.bias": MASK.triu(-3)}, "not a causal mask"),
    ],
)
def test_a_fork_with_other_blocks_is_refused(change, words):
    torch.save({k: t for k, t in (gpt2()[1] | change).items() if t is not None}, "model.pt")
    with pytest.raises(interp.UsageError, match=words):
        interp.import_run("model.pt", "mine", None, {"model.heads": 4})
