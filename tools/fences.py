"""MkDocs' hook. Its Markdown doesn't know the marks that tools/pages.py reads from a code fence."""

import re
from typing import Any


def on_page_markdown(markdown: str, **about: Any) -> str:
    return re.sub(r"^(```\w+) (notest|output)\b", r"\1", markdown, flags=re.M)
