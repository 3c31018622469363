"""An MkDocs hook that removes the marks `notest` and `output` from code fences.

tools/pages.py reads those marks, and Markdown would not recognise a fence that had them.
"""

import re
from typing import Any


def on_page_markdown(markdown: str, **about: Any) -> str:
    return re.sub(r"^(```\w+) (notest|output)\b", r"\1", markdown, flags=re.M)
