"""A document as one file of HTML, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Sequence

from fleetgen.commands.accounts.documents.blocks import (
    BarChart,
    Block,
    Cell,
    CurveChart,
    DataTable,
    Document,
    Heading,
    KeyFigures,
    LineChart,
    Paragraph,
    Preformatted,
)
from fleetgen.commands.accounts.documents.charts import bar_chart, curve_chart, escaped, line_chart

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 auto; max-width: 920px;
  padding: 32px 24px 64px; overflow-wrap: anywhere; print-color-adjust: exact; -webkit-print-color-adjust: exact }
h1 { font-size: 28px; line-height: 1.2; margin: 0 }
h2 { font-size: 20px; margin: 40px 0 8px; padding-top: 16px; border-top: 1px solid #d5dae1; break-after: avoid }
header p { color: #566070; margin: 4px 0 0 }
.caution { background: #fff6e0; border-left: 4px solid #d98e04; padding: 8px 12px; break-inside: avoid }
.figures { display: flex; flex-wrap: wrap; gap: 12px; margin: 20px 0 }
.figures div { flex: 1 1 120px; background: #f2f5f9; border-radius: 6px; padding: 12px 14px; break-inside: avoid }
.figures dt, .figures dd { margin: 0; font-size: 13px; color: #566070 }
.figures .value { font-size: 22px; font-weight: 600; color: #1c2430; overflow-wrap: normal }
.table { overflow-x: auto; margin: 16px 0 }
table { border-collapse: collapse; width: 100%; font-size: 13.5px; font-variant-numeric: tabular-nums }
caption, figcaption { text-align: left; font-size: 15px; font-weight: 600; padding-bottom: 6px }
th, td { text-align: left; padding: 5px 8px; border-bottom: 1px solid #e6e9ee; vertical-align: top;
  overflow-wrap: normal }
th { color: #566070; font-weight: 600; vertical-align: bottom; border-bottom-color: #9aa3b0 }
td.long { overflow-wrap: anywhere; min-width: 12em }
.number { text-align: right }
td.number, td.word { white-space: nowrap }
tr { break-inside: avoid }
.total td { font-weight: 600; border-top: 1px solid #9aa3b0; border-bottom: 0 }
pre { background: #f2f5f9; padding: 12px; font-size: 13px; white-space: pre-wrap; break-inside: avoid }
figure { margin: 20px 0; break-inside: avoid }
svg { display: block; width: 100%; height: auto; font-size: 13px; fill: #1c2430 }
.legend { font-size: 13px; color: #566070; margin: 0 0 4px }
.legend span { display: inline-block; margin-right: 16px }
.legend i { display: inline-block; width: 14px; margin-right: 6px; vertical-align: middle }
@page { margin: 16mm }
@media print { body { padding: 0; font-size: 12px } table { font-size: 10px } .table { overflow: visible }
  .figures div { flex-basis: 80px } .figures .value { font-size: 16px } }
"""
_LONG = 24  # characters of a cell, beyond which it may break inside a word


def as_html(document: Document) -> str:
    subtitle = f"<p>{escaped(document.subtitle)}</p>" if document.subtitle else ""
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{escaped(document.title)}</title>",
        f"<style>{_STYLE}</style></head><body>",
        f"<header><h1>{escaped(document.title)}</h1>{subtitle}</header>",
        *map(_element, document.blocks),
        "</body></html>",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def _element(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h2>{escaped(text)}</h2>"
        case Paragraph(text, caution):
            return f'<p class="caution">{escaped(text)}</p>' if caution else f"<p>{escaped(text)}</p>"
        case Preformatted(text):
            return "<pre>" + "\n".join(map(escaped, text.splitlines())) + "</pre>"
        case KeyFigures(figures):
            cards = (
                f'<div><dt>{escaped(figure.label)}</dt><dd class="value">{escaped(figure.value)}</dd>'
                f"<dd>{escaped(figure.note)}</dd></div>"
                for figure in figures
            )
            return f'<dl class="figures">{"".join(cards)}</dl>'
        case DataTable():
            return _table(block)
        case BarChart():
            return bar_chart(block)
        case LineChart():
            return line_chart(block)
        case CurveChart():
            return curve_chart(block)


def _table(table: DataTable) -> str:
    numeric = table.numeric

    def cells(tag: str, row: Sequence[Cell]) -> str:
        written = []
        for text, is_number in zip(map(str, row), numeric, strict=True):
            style = "number" if is_number else "long" if len(text) > _LONG else "" if " " in text else "word"
            opening = f'{tag} class="{style}"' if style else tag
            written.append(f"<{opening}>{escaped(text)}</{tag}>")
        return "".join(written)

    lines = [
        '<div class="table"><table>',
        f"<caption>{escaped(table.title)}</caption>" if table.title else "",
        f"<thead><tr>{cells('th', table.columns)}</tr></thead><tbody>",
        *(f"<tr>{cells('td', row)}</tr>" for row in table.rows),
        f'<tr class="total">{cells("td", table.total)}</tr>' if table.total else "",
        "</tbody></table></div>",
    ]
    return "\n".join(filter(None, lines))
