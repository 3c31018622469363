"""A Trainer's folder, and revisions in a hub cache, as series."""

import gc
import json
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import hugging
import pytest
import torch
import transformers

import interp
from interp import InterpWarning, UsageError
from interp.models.lens.saved import HuggingFaceModel
from interp.runs.checkpoint_steps import step_in_name

pytestmark = pytest.mark.slow

STEPS = [100, 200, 300, 400, 500, 600]


@pytest.fixture
def out(trainer_folder):
    """A copy, which a test may change."""
    return Path(shutil.copytree(trainer_folder, "out"))


@pytest.fixture
def pairs():
    return hugging.pairs_file(Path("p.csv"), 40)


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to each model that has been loaded, and how many were alive before it."""
    seen, model = [], HuggingFaceModel.model

    def noting(self, name):
        alive = sum(made() is not None for made, _ in seen)
        seen.append((weakref.ref(bridge := model(self, name)), alive))
        return bridge

    monkeypatch.setattr(HuggingFaceModel, "model", noting)
    return seen


def own_gap(folder, count=40):
    """The mean logit difference on clean prompts less that on corrupt ones, by transformers."""
    made, words = transformers.AutoModelForCausalLM.from_pretrained(folder), hugging.tokenizer()
    gaps = []
    for clean, corrupt, answer, wrong in list(hugging.stories())[:count]:
        last = made(torch.tensor(words([clean, corrupt])["input_ids"])).logits[:, -1].detach()
        margins = last[:, hugging.WORDS.index(answer)] - last[:, hugging.WORDS.index(wrong)]
        gaps.append(margins[0] - margins[1])
    return float(torch.stack(gaps).mean())


def change_state(folder, change):
    file = folder / "trainer_state.json"
    state = json.loads(file.read_text())
    for entry in state["log_history"]:
        change(entry)
    file.write_text(json.dumps(state))


def test_each_checkpoint_is_its_own_step_and_nothing_is_written(out, pairs, cli):
    before = sorted(Path().rglob("*"))
    rows = cli("patch --ckpt ./out@all --pairs p.csv --layer 1 --head 0 --json").rows
    gaps = {row["step"]: row["gap"] for row in rows}
    assert gaps == pytest.approx({s: own_gap(out / f"checkpoint-{s}") for s in STEPS}, abs=1e-3)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("source", "steps"),
    [
        ("--ckpt out", [600]),
        ("--ckpt out/@200:400:200", [200, 400]),
        ("--ckpt out/checkpoint-300", [300]),
        ("--ckpt out/model.safetensors", [None]),
        ("--model ./out@first", [100]),
        ("--model out", [600]),
    ],
)
def test_ways_to_name_it(out, pairs, cli, source, steps):
    rows = cli(f"patch {source} --pairs p.csv --layer 1 --head 0 --json").rows
    assert sorted({row.get("step") for row in rows}) == steps


def test_the_curves_are_the_trainers(out):
    series = interp.pretrained(out)
    logged = json.loads((out / "checkpoint-600/trainer_state.json").read_text())["log_history"]
    for theirs, ours in (("loss", "train_loss"), ("eval_loss",) * 2, ("eval_accuracy",) * 2):
        expected = {entry["step"]: entry[theirs] for entry in logged if theirs in entry}
        assert {row["step"]: row[ours] for row in series.history if ours in row} == expected
    right = [entry["step"] for entry in logged if entry.get("eval_accuracy", 0) >= 0.95]
    assert interp.milestones(out).rows[0]["confirmation_step"] == right[0]
    assert interp.grok(out).method["test"] == "exp(-eval_loss)"


def test_the_mean_loss_of_all_training_is_no_point_of_the_curve(out):
    whole = interp.pretrained(out).history
    for folder in out.glob("checkpoint-*"):
        shutil.rmtree(folder)
    assert interp.pretrained(out).history == whole


def test_the_last_evaluation_is_final_though_a_loss_was_logged_after_it(out):
    file = out / "checkpoint-600/trainer_state.json"
    state = json.loads(file.read_text())
    state["log_history"].append({"step": 610, "loss": 0.01})
    file.write_text(json.dumps(state))
    assert interp.milestones(out).rows[0]["final"] is True


def test_accuracy_in_percent_gives_the_same_events(out):
    def to_percent(entry):
        entry.update({k: 100 * v for k, v in entry.items() if k == "eval_accuracy"})

    events = interp.pretrained(out).events
    change_state(out / "checkpoint-600", to_percent)
    assert interp.pretrained(out).events == events


def test_checkpoints_of_two_trainings_are_not_one_series(out, pairs):
    change_state(out / "checkpoint-200", lambda entry: entry.update(loss=9.0))
    with pytest.raises(UsageError, match="two trainings"):
        interp.patch(out, pairs=pairs, step=200)
    hugging.model("gpt_neox", num_attention_heads=2).save_pretrained(out / "checkpoint-50")
    with pytest.raises(UsageError, match="num_attention_heads"):
        interp.patch(out, pairs=pairs, step=50)


def test_folders_that_are_left_out_are_named(out):
    (out / "checkpoint-700").mkdir()
    shutil.copytree(out / "checkpoint-100", out / "best")
    shutil.copytree(out / "checkpoint-100", out / "tmp-checkpoint-800")
    with pytest.warns(InterpWarning) as said:
        assert interp.pretrained(out).steps == STEPS
    assert sorted(str(one.message).split()[-1] for one in said) == ["best.", "checkpoint-700."]
    (out / "best").rename(out / "step_100")
    with pytest.raises(UsageError, match="both step 100"):
        interp.pretrained(out)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("checkpoint-500", 500), ("step0", 0), ("global_step_0012", 12), ("Step-7", 7),
        ("stage1-step1000-tokens4B", 1000), ("step10k", 10_000), ("step1.5", None),
        ("epoch3", 3), ("filter3", None), ("ckpt2-step9", 9), ("main", None),
    ],
)  # fmt: skip
def test_steps_in_names(name, step):
    assert step_in_name(name) == step


def test_the_tokenizer_may_lie_beside_the_checkpoints_or_be_absent(out, pairs):
    expected = interp.patch(out, pairs=pairs).rows
    for file in out.glob("*/tokenizer*"):
        file.unlink()
    assert interp.patch(out, pairs=pairs).rows == expected
    assert interp.patch(out / "checkpoint-600", pairs=pairs).rows == expected
    for file in out.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UsageError, match="tokenizer"):
        interp.patch(out, pairs=pairs)


def test_one_checkpoint_is_held_at_a_time(out, pairs, loads):
    gc.disable()
    try:
        interp.patch(out, pairs=pairs, step="all", layer=0)
    finally:
        gc.enable()
    assert len(loads) >= len(STEPS)
    assert max(alive for _, alive in loads) <= 1


def test_the_cache_serves_a_grown_series_and_never_a_changed_one(out, pairs, loads, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE", "cache")
    monkeypatch.setenv("INTERP_CACHE_GB", "1")

    def rows(cache=None):
        loads.clear()
        return interp.patch(out, pairs=pairs, step="all", layer=0, cache=cache).rows

    (out / "checkpoint-600").rename("later")
    rows()
    Path("later").rename(out / "checkpoint-600")
    grown = rows()
    assert len(loads) == 1
    assert grown == rows(cache=False)
    shutil.copy(out / "checkpoint-500/model.safetensors", out / "checkpoint-100")
    assert grown != rows() == rows(cache=False)
    before = rows()
    hugging.tokenizer(adds_first_token=True).save_pretrained(out / "checkpoint-600")
    assert before != rows() == rows(cache=False)


def test_a_held_series_reads_a_new_tokenizer_and_new_weights(out, pairs, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE", "cache")
    monkeypatch.setenv("INTERP_CACHE_GB", "1")
    held, options = interp.pretrained(out), {"pairs": pairs, "layer": 1, "head": 0}
    assert held.shape.layers == 2
    shutil.copy(out / "checkpoint-500/model.safetensors", out / "checkpoint-600")
    before = interp.patch(held, **options).rows
    assert before[0]["gap"] == pytest.approx(own_gap(out / "checkpoint-500"), abs=1e-3)
    hugging.tokenizer(adds_first_token=True).save_pretrained(out / "checkpoint-600")
    after = interp.patch(held, **options).rows
    assert before != after == interp.patch(out, **options, cache=False).rows


def test_steps_that_hold_the_same_weights_are_named_whatever_their_files(out, pairs):
    made = transformers.AutoModelForCausalLM.from_pretrained(out / "checkpoint-100")
    made.save_pretrained(out / "checkpoint-300", max_shard_size="20KB")
    (out / "checkpoint-300/model.safetensors").unlink(missing_ok=True)
    notes = interp.patch(out, pairs=pairs, step="100:300", layer=0, head=0).notes
    assert [note[:26] for note in notes if "same weights" in note] == ["Steps 100 and 300 of out h"]


def test_what_needs_a_run_says_so_and_no_output_replaces_a_model(out, pairs, cli):
    cli("export --ckpt out").refuses("Hugging Face folder")
    cli("patch --model ./nowhere --pairs p.csv").refuses("save_pretrained")
    for source in ("--ckpt", "--model"):
        cli(f"patch {source} out --pairs p.csv --csv out/checkpoint-100/config.json").refuses()
    assert json.loads((out / "checkpoint-100/config.json").read_text())["model_type"] == "gpt_neox"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "gpt2-small", "gpt2-small@step1"])
def test_a_folder_never_stands_in_for_a_published_model_of_its_name(name):
    hugging.save(hugging.model(), Path("gpt2"))
    with pytest.raises(UsageError, match="for the folder"):
        interp.pretrained(name)


def test_a_trainer_folder_without_a_whole_model_is_called_that(out, pairs, cli):
    for file in out.rglob("model.safetensors"):
        file.unlink()
    cli("patch --ckpt out --pairs p.csv").refuses("no whole model")


def test_fingerprints_of_words_give_attention_and_rank_no_ids(out, pairs):
    result = interp.fingerprint(out, pairs=pairs, layer=0, head=0, permutations=20)
    assert sum(row["mass"] for row in result.rows) == pytest.approx(1)
    assert all(row.get("rho") is None for row in result.rows) and result.plot()


def test_revisions_in_a_hub_cache(out, pairs):
    """The cache is laid out as huggingface_hub documents it, and read with no network."""
    repository = Path("hub/models--lab--tiny")
    (repository / "refs").mkdir(parents=True)
    revisions = {"step100": 100, "step300": 300, "step600": 600, "main": 600}
    for revision, step in revisions.items():
        (repository / "refs" / revision).write_text(commit := f"{step:040x}")
        snapshot = repository / "snapshots" / commit
        shutil.copytree(out / f"checkpoint-{step}", snapshot, dirs_exist_ok=True)
    script = """if True:
        import interp, json
        for name in ("@step600,step100, step300", "", "@step100,main", "@step100,step7", "@"):
            try:
                rows = interp.patch(interp.pretrained("lab/tiny" + name), pairs="p.csv").rows
                print(json.dumps(list({row.get("step"): row["gap"] for row in rows}.items())))
            except interp.UsageError as error:
                print(error)
    """
    offline = {"HF_HUB_CACHE": str(Path("hub").absolute()), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | offline, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    series, lone, unnumbered, absent, empty = done.stdout.splitlines()
    gaps = {step: own_gap(out / f"checkpoint-{step}") for step in (100, 300, 600)}
    assert dict(json.loads(series)) == pytest.approx(gaps, abs=1e-3)
    assert dict(json.loads(lone)) == pytest.approx({None: gaps[600]}, abs=1e-3)
    assert "'main' names no step" in unnumbered
    assert "lab/tiny@step7" in absent and "offline mode" in absent
    assert "NAME@REVISION" in empty
