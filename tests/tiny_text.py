"""Tiny tokenizers of the usual kinds, and random models that have them. Nothing is downloaded."""

from functools import cache
from importlib import metadata

import pytest
import tokenizers
from planted import random_network
from tokenizers import decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from interp.models.lens import to_lens

FIRST = "<|endoftext|>"
WORDS = "The pilot nurse said that he she they picked up on upon war ran from to Is it red blue"
WORDS += " Yes No Amber Aaron café a the 13 5 9 10500 10600"
_CORPUS = [
    *(space + word for word in WORDS.split() for space in ("", " ")),
    *(f"{number:02}" for number in range(100)),
    ")|(",
    "||",
]


@cache
def tokenizer(kind="bytes"):
    """`bytes` is like GPT-2's, `pieces` like Llama's SentencePiece, and `words` has whole words."""
    if kind == "words":
        names = dict.fromkeys([FIRST, "<unk>", *WORDS.split()])
        made = tokenizers.Tokenizer(models.WordLevel({n: i for i, n in enumerate(names)}, "<unk>"))
        made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return PreTrainedTokenizerFast(tokenizer_object=made, bos_token=FIRST, unk_token="<unk>")
    made = tokenizers.Tokenizer(models.BPE())
    if kind == "bytes":
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.decoder, letters = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        made.decoder, letters = decoders.Metaspace(prepend_scheme="first"), list("\n.,?")
        made.post_processor = processors.TemplateProcessing(
            f"{FIRST} $A", special_tokens=[(FIRST, 0)]
        )
    trainer = trainers.BpeTrainer(
        special_tokens=[FIRST], initial_alphabet=letters, show_progress=False
    )
    made.train_from_iterator(_CORPUS, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=made, bos_token=FIRST)


def text_model(kind="bytes", vocabulary=None, **settings):
    if not metadata.version("transformer-lens").startswith("3."):
        pytest.skip("TransformerLens 4 takes a tokenizer only as it is built")
    size = vocabulary or len(tokenizer(kind))
    sizes = {"vocabulary": size, "outputs": size, "context": 24, "layers": 2, "heads": 2}
    model = to_lens(random_network(**sizes | settings))
    model.tokenizer = tokenizer(kind)
    return model.requires_grad_(False)


def ids(text, first=True):
    """Straight from the `bytes` tokenizer."""
    return tokenizer()(FIRST * first + text, add_special_tokens=False)["input_ids"]


def token(text):
    (only,) = ids(text, first=False)
    return only
