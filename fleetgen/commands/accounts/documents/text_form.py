"""A document as text for a terminal, without its charts."""

from __future__ import annotations

import textwrap

from fleetgen.commands.accounts.documents.blocks import (
    Block,
    DataTable,
    Document,
    Heading,
    KeyFigures,
    Paragraph,
    Preformatted,
    printable,
    width,
)

_WIDTH = 110


def as_text(document: Document) -> str:
    head = [printable(line) for line in (document.title, document.subtitle) if line]
    return "\n\n".join("\n".join(lines) for lines in (head, *map(_lines, document.blocks)) if lines) + "\n"


def _lines(block: Block) -> list[str]:
    match block:
        case Heading(text):
            return [printable(text), "=" * width(printable(text))]
        case Paragraph(text, caution):
            text = f"Note: {text}" if caution else text
            return textwrap.wrap(printable(text), _WIDTH, break_on_hyphens=False, break_long_words=False)
        case Preformatted(text):
            return [f"    {printable(line)}".rstrip() for line in text.splitlines()]
        case KeyFigures(figures):
            return _aligned([[figure.label, figure.value, figure.note] for figure in figures], [False, True, False])
        case DataTable():
            rows = [list(block.columns), *([str(cell) for cell in row] for row in block.all_rows)]
            return [*([printable(block.title)] if block.title else []), *_aligned(rows, block.numeric)]
    return []


def _aligned(rows: list[list[str]], to_the_right: list[bool]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, room: int, right: bool) -> str:
        padding = " " * (room - width(cell))
        return padding + cell if right else cell + padding

    return ["  ".join(map(padded, row, widths, to_the_right)).rstrip() for row in rows]
