"""Writes a table's layout as LaTeX. The output is plain ASCII, so any TeX engine compiles it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence

from interp.text.cells import WrittenColumn
from interp.text.table_layout import Layout
from interp.text.table_width import NARROWEST_TEXT, total_width, width_of
from interp.text.terminal import one_line

_LINES_PER_PAGE = 44
"""A float can't break across pages, so a longer table is continued in further floats."""
_RULE_LINES = 4
"""The height of a table's titles and rules, in lines."""
_LINE_LENGTH = 80
"""About how many characters of small type fit across a page."""
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}", "²": "$^2$", "⁴": "$^4$", "×": r"$\times$", "±": r"$\pm$",
    "≤": r"$\le$", "≥": r"$\ge$", "→": r"$\to$", "−": "$-$", "–": "--", "—": "---", "ß": r"\ss{}",
    "ε": r"$\varepsilon$", "λ": r"$\lambda$", "Λ": r"$\Lambda$", "▁": r"\textvisiblespace{}",
}  # fmt: skip
_GREEK = "αβγδζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
"""The Greek letters whose LaTeX commands are their Unicode names."""
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u",
    "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030c": "v", "\u0327": "c",
}  # fmt: skip


def as_latex(layout: Layout, comments: Sequence[str] = ()) -> str:
    """Return a `table` environment, or several for a long table, after some lines of `comments`.

    The heading becomes the `\\caption`. The definitions and the notes stand under the table.
    """
    lines = [f"% {_in_ascii(comment)}" for comment in comments]
    lines.append(r"% Needs \usepackage{booktabs,graphicx}.")
    pages = _pages(layout)
    facts = [f"{escaped(one.title)}: {_cell(one, 0)}" for one in layout.heading]
    for index, tabulars in enumerate(pages):
        lines += [r"\begin{table}[tbp]", r"\centering\small"]
        if index == 0:
            lines.append(rf"\caption{{{'; '.join(facts)}}}")
        for tabular in tabulars:
            lines += [_SHRUNK_TO_FIT, *tabular[:-1], tabular[-1] + r"}\par\medskip"]
        if index == len(pages) - 1:
            lines += _under_the_table(layout)
        lines.append(r"\end{table}")
        # LaTeX can hold back only a few dozen floats at a time.
        lines += [r"\clearpage"] if len(pages) > 2 else []
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    """Return LaTeX that prints the text. A character that LaTeX's fonts lack is spelled U+65E5."""
    written = "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))
    # TeX would join two hyphens into a dash, and two apostrophes into a quotation mark.
    return re.sub(r"([-'])(?=\1)", r"\1{}", written) if re.search("--|''", text) else written


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character.isascii():
        return character
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower()
        return f"$\\{name.capitalize() if character.isupper() else name}$"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"\texttt{{U+{ord(character):04X}}}"


def _in_ascii(text: str) -> str:
    return one_line(text).encode("ascii", "backslashreplace").decode()


def _prose(sentence: str) -> str:
    """Escape a sentence, and set the words that it has in backticks in typewriter type."""
    pieces = re.split(r"`([^`]+)`", sentence)
    return "".join(
        rf"\texttt{{{escaped(piece)}}}" if index % 2 else escaped(piece)
        for index, piece in enumerate(pieces)
    )


def _number(text: str) -> str:
    """Escape figures and their intervals, with true minus signs."""
    with_signs = re.sub(r"(?<![\w.])-(?=\d|inf)", "$-$", escaped(text.strip()))
    return re.sub(r"\binf\b", r"$\\infty$", with_signs)


def _cell(column: WrittenColumn, row: int) -> str:
    if not column.is_text:
        return _number(column.cells[row])
    # A space before or after a token is part of it, and TeX would drop it.
    return re.sub(r"^ | $", r"\\textvisiblespace{}", escaped(column.cells[row]))


def _pages(layout: Layout) -> list[list[list[str]]]:
    """Return the `tabular` environments of each float, each as a list of lines."""
    pages: list[list[list[str]]] = [[]]
    used = 0
    for part in layout.parts:
        alignment, titles, rows = (_transposed if layout.is_transposed else _side_by_side)(part)
        bodies: list[list[list[str]]] = [[]]
        height = _RULE_LINES
        for row in rows:
            # Only a long text is wrapped, to half of the page's width.
            lines = 1 + ("p{" in alignment) * (2 * max(map(len, row)) // _LINE_LENGTH)
            if height + lines > _LINES_PER_PAGE and bodies[-1]:
                bodies.append([])
                height = _RULE_LINES
            bodies[-1].append(row)
            height += lines
        for body in bodies:
            needed = height if body is bodies[-1] else _LINES_PER_PAGE
            if used and used + needed > _LINES_PER_PAGE:
                pages.append([])
                used = 0
            used += needed
            pages[-1].append(list(_tabular(alignment, titles, body)))
    prose = sum(map(len, (*layout.remarks, *layout.caption, *layout.notes)))
    if used and used + prose // _LINE_LENGTH > _LINES_PER_PAGE:
        pages.append([])
    return pages


def _side_by_side(columns: list[WrittenColumn]) -> tuple[str, list[str], list[list[str]]]:
    """Return a table's alignment, titles and rows. An interval is aligned apart from its figure."""
    is_wide = total_width([max(width_of(one), len(one.title)) for one in columns]) > _LINE_LENGTH
    alignment = ""
    titles = []
    rows: list[list[str]] = [[] for _ in columns[0].cells]
    for one in columns:
        if one.lower_end:
            alignment += r"r@{\ }l"
            titles.append(rf"\multicolumn{{2}}{{c}}{{{escaped(one.title)}}}")
        else:
            is_long = width_of(one) > NARROWEST_TEXT
            alignment += "r" if not one.is_text else r"p{0.5\linewidth}" if is_long else "l"
            words = r"\\".join(map(escaped, one.title.split()))
            is_stacked = is_wide and " " in one.title and one.title.replace(" ", "").isalnum()
            titles.append(rf"\shortstack{{{words}}}" if is_stacked else escaped(one.title))
        for index, row in enumerate(rows):
            figure, bracket, interval = _cell(one, index).partition(" [")
            whole = figure + bracket + interval
            row += [figure, bracket.strip() + interval] if one.lower_end else [whole]
    return alignment, titles, rows


def _transposed(columns: list[WrittenColumn]) -> tuple[str, list[str], list[list[str]]]:
    count = len(columns[0].cells)
    rows = [[escaped(one.title), *(_cell(one, row) for row in range(count))] for one in columns]
    return "l" * (count + 1), [], rows


def _tabular(alignment: str, titles: list[str], rows: list[list[str]]) -> Iterator[str]:
    def line(cells: list[str]) -> str:
        # After the end of a row, LaTeX would read a leading [ or * as an argument.
        guard = "{}" if cells[0].startswith(("[", "*", "(")) else ""
        return guard + " & ".join(cells) + r" \\"

    yield rf"\begin{{tabular}}{{{alignment}}}"
    yield r"\toprule"
    yield from (line(titles), r"\midrule") if titles else ()
    yield from map(line, rows)
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _under_the_table(layout: Layout) -> list[str]:
    defined = (sentence.partition(": ") for sentence in layout.caption)
    paragraphs = [
        [_prose(remark) for remark in layout.remarks],
        [rf"\textit{{{escaped(title)}}}: {_prose(meaning)}" for title, _, meaning in defined],
        [_prose(note) for note in layout.notes],
    ]
    lines = [line for own in paragraphs if own for line in (*own, r"\par\smallskip")][:-1]
    return [r"\begin{minipage}{\linewidth}\footnotesize", *lines, r"\end{minipage}"] * bool(lines)
