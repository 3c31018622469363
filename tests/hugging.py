"""Tiny Hugging Face models, their tokenizer, and a task for the real Trainer."""

import itertools

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

NAMES = ["Ann", "Bob", "Cy", "Dee", "Eve", "Flo", "Gus", "Hal"]
WORDS = ["<s>", "<unk>", "and", "met", "then", "thanked", *NAMES]
SIZES = {
    "vocab_size": len(WORDS), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4,
    "max_position_embeddings": 24, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None,
}  # fmt: skip
WIDE = {"intermediate_size": 48}
KINDS = {
    "gpt2": {},
    "gpt_neox": WIDE,
    "llama": WIDE | {"num_key_value_heads": 2},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "gemma2": WIDE | {"num_key_value_heads": 2, "head_dim": 8},
    "qwen2": WIDE | {"num_key_value_heads": 2},
    "qwen3": WIDE | {"num_key_value_heads": 2, "head_dim": 8},
    "mistral": WIDE | {"num_key_value_heads": 2, "sliding_window": 4},
    "gptj": {"rotary_dim": 4},
    "phi": WIDE,
    "bloom": {},
    "phi3": WIDE | {"num_key_value_heads": 2},
    "olmo2": WIDE | {"num_key_value_heads": 2},
    "mixtral": WIDE | {"num_key_value_heads": 2, "num_local_experts": 4},
    "deepseek_v3": WIDE | {
        "num_key_value_heads": 4, "first_k_dense_replace": 2, "kv_lora_rank": 8, "q_lora_rank": 8,
        "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 6,
    },
}  # fmt: skip


def tokenizer(adds_first_token=False):
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if adds_first_token:
        words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="<s>", unk_token="<unk>"
    )


def model(kind="gpt2", seed=0, spread=0.3, **changes):
    """With every weight drawn at random, so that no norm or bias can go missing unseen."""
    config = transformers.AutoConfig.for_model(kind, **SIZES | KINDS[kind] | changes)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        made = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for weight in made.parameters():
            weight += spread * torch.randn_like(weight)
    return made.eval()


def save(made, folder, **options):
    made.save_pretrained(folder, **options)
    tokenizer().save_pretrained(folder)
    return folder


def prompt(first, second, subject):
    return f"{first} and {second} met then {subject} thanked"


def stories():
    """Each prompt, the one in which the other name is repeated, and their answers."""
    for a, b in itertools.permutations(NAMES, 2):
        yield prompt(a, b, b), prompt(a, b, a), a, b
        yield prompt(a, b, a), prompt(a, b, b), b, a


def pairs_file(path, count=80):
    rows = [("clean", "corrupt", "answer", "wrong"), *itertools.islice(stories(), count)]
    path.write_text("".join(",".join(row) + "\n" for row in rows))
    return path


def train(folder, steps=600, every=100, kind="gpt_neox", seed=0):
    words = tokenizer()
    tokens = [words(f"{clean} {answer}")["input_ids"] for clean, _, answer, _ in stories()]
    data = [{"input_ids": ids, "labels": [-100] * (len(ids) - 1) + ids[-1:]} for ids in tokens]
    settings = transformers.TrainingArguments(
        str(folder), max_steps=steps, learning_rate=3e-3, per_device_train_batch_size=32,
        per_device_eval_batch_size=128, eval_strategy="steps", eval_steps=every // 2,
        logging_steps=every // 5, save_steps=every, use_cpu=True, report_to=[], disable_tqdm=True,
        seed=seed,
    )  # fmt: skip

    def accuracy(result):
        return {
            "accuracy": (result.predictions[:, -2].argmax(-1) == result.label_ids[:, -1]).mean()
        }

    trainer = transformers.Trainer(
        model(kind, seed, spread=0.05), settings, transformers.default_data_collator, data, data,
        processing_class=words, compute_metrics=accuracy,
    )  # fmt: skip
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    return folder
