"""A document of paragraphs, tables and charts, and its forms: text for a terminal, CSV, and one file of HTML.

Every string in a document is plain text. Each form escapes it in its own way.
"""

from fleetgen.commands.accounts.documents.blocks import (
    Band,
    Bar,
    BarChart,
    Block,
    Cell,
    Curve,
    CurveChart,
    DataTable,
    Document,
    Heading,
    KeyFigure,
    KeyFigures,
    Line,
    LineChart,
    Number,
    Paragraph,
    Preformatted,
)
from fleetgen.commands.accounts.documents.csv_form import as_csv
from fleetgen.commands.accounts.documents.html_form import as_html
from fleetgen.commands.accounts.documents.text_form import as_text

__all__ = [
    "Band",
    "Bar",
    "BarChart",
    "Block",
    "Cell",
    "Curve",
    "CurveChart",
    "DataTable",
    "Document",
    "Heading",
    "KeyFigure",
    "KeyFigures",
    "Line",
    "LineChart",
    "Number",
    "Paragraph",
    "Preformatted",
    "as_csv",
    "as_html",
    "as_text",
]
