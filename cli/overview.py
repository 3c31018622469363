"""The text of `interp --help`, which lists the commands under the questions that they answer."""

from __future__ import annotations

from typing import Any

from typer.core import TyperGroup

from interp.analysis.questions import Question
from interp.text.docstrings import summary_of


class CommandsByQuestion(TyperGroup):
    """The top-level command. Each subcommand names its question as its `rich_help_panel`."""

    def answering(self, question: Question) -> list[str]:
        """List the names of the commands that answer a question."""
        commands: dict[str, Any] = dict(self.commands)
        return [name for name, command in commands.items() if command.rich_help_panel == question]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for question in Question:
            names = self.answering(question)
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                formatter.write_dl(
                    [(name.ljust(width), summary_of(self.commands[name].help)) for name in names]
                )
