"""Run the commands and code in the manual's pages, and write what they print into those pages.

    python tools/pages.py [PAGE ...]

A fenced block with a `title` is a file to save. One marked `notest` takes long or needs a network,
so the tests skip it. A block marked `text output` holds what the block before it prints.

A model that a page trains has the same figures only on the same kind of machine. So after writing
all the pages, this script records the kind of machine, and the tests compare those figures there.
"""

from __future__ import annotations

import contextlib
import io
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from interp.cli.main import run
from interp.digests import tensor_digest
from interp.errors import InterpNote
from interp.kernel.compiler import has_compiler, processor

ROOT = Path(__file__).parent.parent.resolve()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(?P<language>\w+)(?P<marks>[^\n]*)\n(?P<code>.*?)^```", re.S | re.M)
WRITTEN_ON = ROOT / "tests" / "stored" / "manual-machine.txt"


def kind_of_machine() -> str:
    """Return a digest of what decides how training rounds: processor, compiler and PyTorch."""
    compiler = has_compiler() and subprocess.getoutput("${CXX:-c++} --version")
    return tensor_digest({}, [processor(), compiler, torch.__version__, torch.cuda.is_available()])


def is_output(block: re.Match[str] | None) -> bool:
    """Whether a fenced block holds the output of the block before it."""
    return block is not None and block["marks"].strip() == "output"


def printed(block: re.Match[str]) -> str:
    """Run a Python or shell block, and return what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings():
        warnings.simplefilter("ignore", InterpNote)
        if block["language"] == "python":
            exec(block["code"], {})
        for line in block["code"].splitlines() if block["language"] == "sh" else ():
            if status := run(shlex.split(line, comments=True)[1:]):
                raise RuntimeError(f"{line} ended with status {status}.")
    return out.getvalue()


def outputs(page: Path, skips_slow: bool) -> Iterator[tuple[str, re.Match[str], str]]:
    """Run a page's blocks in the current folder.

    For each output block, yield the code before it, the block itself, and what the code prints now.
    """
    blocks = list(BLOCK.finditer(page.read_text(encoding="utf-8")))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if title := re.search(r'title="(.*)"', block["marks"]):
            Path(title[1]).write_text(block["code"], encoding="utf-8")
        elif "notest" not in block["marks"] or (is_output(following) and not skips_slow):
            text = printed(block)
            if following and is_output(following):
                yield block["code"], following, text


def rewrite(page: Path) -> None:
    """Run a page in a temporary folder, and replace the text of its output blocks."""
    text = page.read_text(encoding="utf-8")
    if any(map(is_output, BLOCK.finditer(text))):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for _, block, fresh in reversed(list(outputs(page, skips_slow=False))):
                text = text[: block.start("code")] + fresh + text[block.end("code") :]
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for named in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        rewrite(named)
    if not sys.argv[1:]:
        WRITTEN_ON.write_text(kind_of_machine() + "\n", encoding="utf-8")
