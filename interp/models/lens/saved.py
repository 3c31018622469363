"""Loading a Hugging Face model, from a folder or the hub, as a `TransformerBridge`.

transformers and TransformerLens do the loading. Problems that they would only log, such as missing
weights, are errors here.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from interp.errors import NotApplicable, UsageError, is_out_of_memory
from interp.models.devices import choose_device
from interp.models.forward.tensors import are_close
from interp.models.lens.library import lens_library
from interp.models.lens.tokenizer import added_prefix

TOKENIZER_FILES = (
    "tokenizer_config.json", "tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt",
    "merges.txt", "special_tokens_map.json", "added_tokens.json",
)  # fmt: skip
"""The files that a tokenizer may be saved in. Every saved tokenizer has one of the first three."""
_TENSORS_NAMED = 3
"""How many tensors an error message names."""
_CHECK_LENGTH = 32
"""The length of the input on which TransformerLens is compared with transformers."""


@contextmanager
def loading(what: object) -> Iterator[Any]:
    """Yield `transformer_lens` for loading the model `what`, with progress bars and logging off.

    Any failure meanwhile, except running out of memory, becomes a `UsageError`.
    """
    # Otherwise transformers asks an outside service to convert a model that has only a .bin file.
    only_reading = patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1")
    with lens_library() as library, only_reading:
        from transformers.utils import logging

        had_bars = logging.is_progress_bar_enabled()
        verbosity = logging.get_verbosity()
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            yield library
        except Exception as error:
            # A damaged file is reported with the error class of whichever parser met it.
            if isinstance(error, UsageError) or is_out_of_memory(error):
                raise
            raise UsageError(f"Can't load the model {str(what)!r}: {_reason(error)}") from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()


def _reason(error: Exception) -> str:
    """Explain in one line why a model failed to load."""
    from huggingface_hub import constants
    from huggingface_hub.errors import LocalEntryNotFoundError

    said = str(error).strip()
    if isinstance(error.__cause__ or error, LocalEntryNotFoundError):
        if constants.HF_HUB_OFFLINE:
            return "it is not in the hub's cache, and offline mode is on. Unset HF_HUB_OFFLINE."
        return "it is not in the hub's cache, and the hub can't be reached. Check the connection."
    if "trust_remote_code" in said or "Weights only load failed" in said:
        return "it needs code of its own, or is a damaged pickle, and no such code is ever run."
    return said.partition("\n")[0][:300] or type(error).__name__


@dataclass(frozen=True)
class HuggingFaceModel:
    """A Hugging Face model in a folder or on the hub, from which files are loaded on demand."""

    place: str
    """A folder, or a name on the hub."""
    revision: str | None = None

    def __str__(self) -> str:
        return self.place if self.revision is None else f"{self.place}@{self.revision}"

    @cached_property
    def commit(self) -> str | None:
        """The commit that the revision pointed to when first read, or None for a folder.

        All of the model's files come from this commit, even if the branch moves on meanwhile.
        """
        if os.path.isdir(self.place):
            return None
        with loading(self):
            from transformers.utils import cached_file

            found = cached_file(self.place, "config.json", revision=self.revision)
        # The hub's cache keeps a revision's files in a folder named after its commit.
        return Path(found).parent.name if found else self.revision

    def file(self, name: str) -> Path | None:
        """Return the path of one of the model's files, downloading it if needed, or None."""
        with loading(self):
            from transformers.utils import cached_file

            found = cached_file(
                self.place, name, revision=self.commit, _raise_exceptions_for_missing_entries=False
            )
        return Path(found) if found else None

    def config(self) -> dict[str, Any]:
        """Return the contents of `config.json`. An adapter, such as LoRA, is refused."""
        if self.file("adapter_config.json"):
            raise NotApplicable(
                f"{self} is an adapter, such as LoRA. Merge it into its model with PEFT's "
                "merge_and_unload(), and save that."
            )
        if not (file := self.file("config.json")):
            raise UsageError(f"Can't load the model {str(self)!r}: no config.json is found there.")
        with loading(self):
            return dict(json.loads(file.read_bytes()))

    @property
    def has_tokenizer(self) -> bool:
        return any(map(self.file, TOKENIZER_FILES[:3]))

    def tokenizer(self) -> Any:
        """Load the tokenizer, or return None if the model was saved without one. transformers would
        make up an empty tokenizer in that case."""
        if not self.has_tokenizer:
            return None
        with loading(self):
            from transformers import AutoTokenizer, PreTrainedTokenizerFast

            # AutoTokenizer would rebuild a user's own tokenizer as the usual one for the model.
            file = self.file("tokenizer_config.json")
            kind = json.loads(file.read_bytes()).get("tokenizer_class") if file else None
            is_own = kind in ("PreTrainedTokenizerFast", "TokenizersBackend")
            return (PreTrainedTokenizerFast if is_own else AutoTokenizer).from_pretrained(
                self.place, revision=self.commit, trust_remote_code=False, padding_side="right"
            )

    def model(self, name: str) -> Any:
        """Load a `TransformerBridge` in float32, with unprocessed weights, on the chosen device."""
        config = self.config()
        device = choose_device()
        if config.get("quantization_config"):
            raise NotApplicable(f"{self} is quantised, and only plain weights are analysed.")
        self._refuse_own_code(config)
        with loading(self):
            from transformers import AutoModelForCausalLM

            module, found = AutoModelForCausalLM.from_pretrained(
                self.place,
                revision=self.commit,
                dtype=torch.float32,
                attn_implementation="eager",
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
            self._check_loaded(config, type(module).__name__, found)
            bridge = _bridged(module.eval(), name, self)
            if device.type != "cpu":
                bridge = bridge.to(device, print_details=False)
        return bridge

    def _refuse_own_code(self, config: dict[str, Any]) -> None:
        """Raise `NotApplicable` if the config asks for remote code.

        The class name is no guide, since an edited copy of transformers' code keeps it.
        """
        classes = config.get("auto_map") or {}
        if own := classes.get("AutoModelForCausalLM") or classes.get("AutoModel"):
            raise NotApplicable(
                f"{self} needs code of its own ({own}), and no such code is ever run. If that code "
                f"computes what transformers' {config.get('model_type')} does, remove auto_map "
                "from the config.json of a local copy, and open that folder."
            )

    def _check_loaded(self, config: dict[str, Any], kind: str, found: dict[str, Any]) -> None:
        """Raise an error if the saved model is not a `kind`, or its weights don't fit the config.
        transformers would fill any missing weights with random numbers."""
        if kind not in (saved_as := config.get("architectures") or [kind]):
            raise NotApplicable(
                f"{self} is a {saved_as[0]}. Only models that predict the next token are "
                f"analysed, such as {kind}."
            )
        faults = {
            "lacks": found["missing_keys"],
            "has no use for": found["unexpected_keys"],
            "has another shape for": [name for name, *_ in found["mismatched_keys"]],
        }
        for fault, names in faults.items():
            if names:
                more = (
                    f" and {len(names) - _TENSORS_NAMED} more"
                    if len(names) > _TENSORS_NAMED
                    else ""
                )
                raise UsageError(
                    f"The weights of {self} don't fit its config.json: as a {kind} it {fault} "
                    f"{', '.join(sorted(names)[:_TENSORS_NAMED])}{more}."
                )


def _bridged(module: Any, name: str, saved: HuggingFaceModel) -> Any:
    """Wrap a transformers model in a `TransformerBridge`, and check that the logits agree.

    TransformerLens reimplements attention, and overlooks some settings.
    """
    from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_from_module

    kind = type(module).__name__
    vocabulary = module.get_input_embeddings().num_embeddings
    length = min(_CHECK_LENGTH, getattr(module.config, "max_position_embeddings", _CHECK_LENGTH))
    tokens = torch.randint(vocabulary, (1, length), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = module(tokens).logits
    if not expected.isfinite().all():
        raise NotApplicable(
            f"The logits of {saved} are not numbers, as after training diverges. In a series, name "
            "the other steps after @."
        )
    try:
        bridge = build_bridge_from_module(module, kind, hf_config=module.config, model_name=name)
        with torch.no_grad():
            found = bridge.eval()(tokens)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise NotApplicable(
            f"{name} is a {kind} of a kind that this version of TransformerLens has no hooks for. "
            f"Transformers runs it, and TransformerLens says: {_reason(error)}"
        ) from error
    if not are_close(found, expected, 1e-3):
        raise NotApplicable(
            f"TransformerLens gives other logits for {name} than transformers does: this "
            f"{kind} has a setting that it overlooks."
        )
    return bridge


def set_tokenizer(bridge: Any, tokenizer: Any) -> None:
    """Set the bridge's tokenizer, so that a prompt gets only the prefix that the tokenizer adds.

    The bridge's own set-up would add a BOS token that the model may never have seen in training.
    """
    if tokenizer.pad_token is None:
        # `to_tokens` needs a pad token even for a single prompt, which it never pads.
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    prefix = added_prefix(tokenizer)
    config = bridge.cfg
    config.default_prepend_bos = config.tokenizer_prepends_bos = bool(prefix)
    suffix = tokenizer("")["input_ids"][len(prefix) :]
    config.tokenizer_appends_eos = suffix[-1:] == [tokenizer.eos_token_id]
    bridge.tokenizer = tokenizer
