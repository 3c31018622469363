"""A model that transformers saved, in a folder or on the hub, behind TransformerLens' hooks.

The two libraries do the loading. What they would pass over with a log line is an error here.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from interp.errors import InterpWarning, NotApplicable, UsageError, is_out_of_memory
from interp.models.lens.library import lens_library
from interp.models.tensors import are_close

TOKENIZER_FILES = (
    "tokenizer_config.json", "tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt",
    "merges.txt", "special_tokens_map.json", "added_tokens.json",
)  # fmt: skip
"""Every saved tokenizer has one of the first three."""
_LISTED, _CHECKED = 3, 32
"""How many tensors a message names, and the tokens on which the two libraries are compared."""


@contextmanager
def loading(what: object) -> Iterator[Any]:
    """TransformerLens, with transformers' progress bars off, and any failure as a plain error."""
    with lens_library() as library:
        from transformers.utils import logging

        had_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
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
    said = str(error).strip()
    if "trust_remote_code" in said or "Weights only load failed" in said:
        return "it needs code of its own, or is a damaged pickle, and no such code is ever run."
    return said.partition("\n")[0][:300] or type(error).__name__


@dataclass(frozen=True)
class Saved:
    """Where one model lies."""

    place: str
    """A folder, or a name on the hub."""
    revision: str | None = None

    def __str__(self) -> str:
        return self.place if self.revision is None else f"{self.place}@{self.revision}"

    def file(self, name: str) -> Path | None:
        """One of its files, downloaded if need be, unless it has none of that name."""
        with loading(self):
            from transformers.utils import cached_file

            found = cached_file(
                self.place,
                name,
                revision=self.revision,
                _raise_exceptions_for_missing_entries=False,
            )
        return Path(found) if found else None

    def config(self) -> dict[str, Any]:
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
        """None if it was saved without one, where transformers would make up an empty one."""
        if not self.has_tokenizer:
            return None
        with loading(self):
            from transformers import AutoTokenizer, PreTrainedTokenizerFast

            # AutoTokenizer would remake a user's own tokenizer as the one usual for the model.
            file = self.file("tokenizer_config.json")
            kind = json.loads(file.read_bytes()).get("tokenizer_class") if file else None
            is_own = kind in ("PreTrainedTokenizerFast", "TokenizersBackend")
            return (PreTrainedTokenizerFast if is_own else AutoTokenizer).from_pretrained(
                self.place, revision=self.revision, trust_remote_code=False, padding_side="right"
            )

    def model(self, name: str) -> Any:
        """A `TransformerBridge` in float32, with the weights as they were saved."""
        config = self.config()
        if config.get("quantization_config"):
            raise NotApplicable(f"{self} is quantised, and only plain weights are analysed.")
        with loading(self):
            from transformers import AutoModelForCausalLM

            module, found = AutoModelForCausalLM.from_pretrained(
                self.place,
                revision=self.revision,
                dtype=torch.float32,
                attn_implementation="eager",
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
            self._check(config, kind := type(module).__name__, found)
            bridge = _bridged(module.eval(), name, self)
        if config.get("auto_map"):
            warnings.warn(
                f"{name} comes with code of its own, which is not run. What is analysed is "
                f"transformers' {kind} with its weights.",
                InterpWarning,
                stacklevel=2,
            )
        return bridge

    def _check(self, config: dict[str, Any], kind: str, found: dict[str, Any]) -> None:
        """Transformers fills what it doesn't find with random numbers."""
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
                more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
                raise UsageError(
                    f"The weights of {self} don't fit its config.json: as a {kind} it {fault} "
                    f"{', '.join(sorted(names)[:_LISTED])}{more}."
                )


def _bridged(module: Any, name: str, saved: Saved) -> Any:
    """TransformerLens computes attention anew, and overlooks some settings, so it is checked."""
    from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_from_module

    kind, vocabulary = type(module).__name__, module.get_input_embeddings().num_embeddings
    length = min(_CHECKED, getattr(module.config, "max_position_embeddings", _CHECKED))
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
    except (AssertionError, AttributeError, NotImplementedError, ValueError) as error:
        raise NotApplicable(
            f"{name} is a {kind} of a kind that this version of TransformerLens has no hooks for."
        ) from error
    with torch.no_grad():
        if not are_close(bridge.eval()(tokens), expected, 1e-3):
            raise NotApplicable(
                f"TransformerLens gives other logits for {name} than transformers does: this "
                f"{kind} has a setting that it overlooks."
            )
    return bridge


def give_tokenizer(bridge: Any, tokenizer: Any, as_listed: bool) -> None:
    """Prompts begin as the tokenizer begins them, or `as_listed` as TransformerLens would.

    Its own set-up would make the tokenizer add a first token that training may never have shown.
    """
    with lens_library():
        from transformer_lens.model_bridge.sources._bridge_builder import detect_tokenizer_bos_eos

    if tokenizer.pad_token is None:
        # `to_tokens` asks for padding even of one prompt, which gets none.
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    config = bridge.cfg
    config.tokenizer_prepends_bos, config.tokenizer_appends_eos = detect_tokenizer_bos_eos(
        tokenizer
    )
    if not as_listed:
        config.default_prepend_bos = config.tokenizer_prepends_bos
    bridge.tokenizer = tokenizer
