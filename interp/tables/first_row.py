"""The note that shows how a model's tokenizer read the first row of a user's table."""

from __future__ import annotations

from torch import Tensor

from interp.tables.examples import InputFormat
from interp.tasks.data import PADDING, Batch, Pairs

_PROMPT_ENDS = 24
"""How many tokens are shown at each end of a long prompt."""
_SET_ENDS = 2
"""How many members are shown at each end of a large set."""


def first_row(rows: Batch | Pairs, form: InputFormat) -> str:
    """Return a sentence that lists the tokens of the first example or pair, and its answers."""

    def shown(tokens: Tensor, ends: int, are_tokens: bool = True, is_set: bool = False) -> str:
        tokens = tokens[tokens != PADDING]
        names = form.tokenizer.names(tokens) if form.tokenizer and are_tokens else tokens.tolist()
        listed = [repr(name) for name in (sorted(names) if is_set else names)]
        if len(listed) > 2 * ends + 1:
            listed[ends:-ends] = [f"({len(listed) - 2 * ends} more)"]
        return " ".join(listed)

    batch = (rows.sides[0] if isinstance(rows, Pairs) else rows)[:1]
    inputs = {"prompt": batch.inputs}
    if isinstance(rows, Pairs):
        inputs = {"clean": rows.clean, "corrupt": rows.corrupt}
    parts = [f"{name} {shown(tokens[0], _PROMPT_ENDS)}" for name, tokens in inputs.items()]
    for name, classes, members in (
        ("answer", batch.targets, batch.answer_set),
        ("wrong", batch.usable_wrong, batch.wrong_set),
    ):
        are_tokens = form.outputs >= form.vocabulary
        if members is not None:
            parts.append(f"{name} {{{shown(members[0], _SET_ENDS, are_tokens, is_set=True)}}}")
        elif classes is not None:
            parts.append(f"{name} {shown(classes[batch.counted], _PROMPT_ENDS, are_tokens)}")
    what = "pair" if isinstance(rows, Pairs) else "example"
    return f"The first {what}, as the model reads it: {'; '.join(parts)}."
