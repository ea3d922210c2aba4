"""A table as Markdown, LaTeX and CSV. In each, text stays text."""

import re
import unicodedata
from itertools import accumulate, pairwise

from harness.reports.tables import Cell, Figure, Table
from harness.support.spreadsheets import to_csv

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    **{character: f"{{{character}}}" for character in "[]*-`"},  # no optional arguments and no ligatures
}
_LATEX_LETTERS = "áàâäãéèêëíìîïóòôöõúùûüñçÁÀÂÄÃÉÈÊËÍÌÎÏÓÒÔÖÕÚÙÛÜÑÇß¿¡"
_WIDEST_UNSCALED = 6


def _one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _markdown(cell: Cell) -> str:
    if isinstance(cell, Figure):
        return f"{f'**{cell.text}**' if cell.best else cell.text} {cell.bounds}".strip()
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", _one_line(cell))


def markdown(table: Table) -> str:
    rule = ["---:" if numeric else "---" for numeric in table.numeric]
    lines = [list(map(_markdown, table.flat_header)), rule, *(list(map(_markdown, row)) for row in table.rows)]
    return "\n".join([_markdown(table.full_caption), "", *(f"| {' | '.join(line)} |" for line in lines)])


def _latex(cell: Cell) -> str:
    if isinstance(cell, Figure):
        text = "--" if cell.value is None else cell.text.replace("-", "$-$")
        text = rf"\textbf{{{text}}}" if cell.best else text
        return rf"\shortstack[r]{{{text}\\{{\tiny {cell.bounds.replace('-', '$-$')}}}}}" if cell.interval else text
    # pdfLaTeX stops at a character that it has no glyph for, so any other is written as its code.
    return "".join(
        _LATEX.get(c) or (c if " " <= c <= "~" or c in _LATEX_LETTERS else f"(U+{ord(c):04X})") for c in _one_line(cell)
    )


def latex(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = [rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}", r"\toprule"]
    if table.groups:
        body.append(line([rf"\multicolumn{{{span}}}{{c}}{{{_latex(title)}}}" for title, span in table.groups]))
        ends = list(accumulate(span for _, span in table.groups))
        body.append("".join(rf"\cmidrule(lr){{{a + 1}-{b}}}" for a, b in pairwise(ends)))
    body.append(line(list(map(_latex, table.header))))
    for section in table.sections:
        body += [r"\midrule", *(line(list(map(_latex, row))) for row in section)]
    body += [r"\bottomrule", r"\end{tabular}"]
    if len(table.header) >= _WIDEST_UNSCALED:
        body = [r"\resizebox{\linewidth}{!}{%", *body, "}"]
    head = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table*}", r"\centering"]
    return "\n".join([*head, *body, rf"\caption{{{_latex(table.full_caption)}}}", r"\end{table*}"])


def csv(table: Table) -> str:
    """Unrounded, with each bound of an interval in a column of its own."""
    bounded = [any(isinstance(c, Figure) and c.interval for c in column) for column in zip(*table.rows, strict=True)]

    def spread(cell: Cell, has_bounds: bool) -> list[object]:
        if not isinstance(cell, Figure):
            return [cell]
        return [cell.value, *(cell.interval or (None, None))] if has_bounds else [cell.value]

    header = [
        name + suffix
        for name, has_bounds in zip(table.flat_header, bounded, strict=True)
        for suffix in (("", " low", " high") if has_bounds else ("",))
    ]
    rows = ([value for pair in zip(row, bounded, strict=True) for value in spread(*pair)] for row in table.rows)
    if table.protocol:
        return to_csv([[*header, "Gold"], *([*row, table.protocol] for row in rows)])
    return to_csv([header, *rows])


FORMATS = {"md": markdown, "tex": latex, "csv": csv}
