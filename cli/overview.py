"""`interp --help`: the commands, by the question that each answers."""

from __future__ import annotations

from typing import Any

from typer.core import TyperGroup

from interp.text.docstrings import summary_of

QUESTIONS = {
    "How do I start?": ("demo", "report", "runs"),
    "How do I get a model?": ("train", "settings", "import", "export", "construct"),
    "Which heads matter?": ("heads", "ablate", "patch", "roles", "fingerprint"),
    "How do they connect?": ("circuit", "path-patch", "attribute", "faithfulness"),
    "What does the model represent?": ("decode", "subspace", "logit-lens", "spectrum"),
    "What changed in training, and when?": ("evolution", "diff", "milestones", "grok", "conflict"),
    "What kind of minimum is it?": ("sharpness", "llc", "bound"),
    "Does it hold over seeds?": ("study", "summarise", "align"),
    "And a measurement of my own?": ("probe",),
}


class ByQuestion(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for question, names in QUESTIONS.items():
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                formatter.write_dl(
                    [(n.ljust(width), summary_of(self.commands[n].help)) for n in names]
                )
