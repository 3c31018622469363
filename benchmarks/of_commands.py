"""Whole commands, as a user waits for them."""

from __future__ import annotations

import statistics
import subprocess
import sys

from timing import REPOSITORY, Row, seconds


def startup() -> list[Row]:
    def median(*arguments: str) -> float:
        options = {"cwd": REPOSITORY, "check": True, "capture_output": True}
        return statistics.median(
            seconds(subprocess.run, [sys.executable, *arguments], **options) for _ in range(3)
        )

    ours = median("-m", "interp", "patch", "--ckpt", "run42", "--layer", "1")
    return [
        (
            "interp patch, against importing TransformerLens",
            ours,
            median("-c", "import transformer_lens"),
            "s",
        )
    ]


PARTS = (startup,)
