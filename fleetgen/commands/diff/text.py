"""A change, as text for a terminal or Markdown for a pull request."""

from __future__ import annotations

from collections.abc import Sequence

from fleetgen.commands.diff.changes import Changes

_MAX_LINES = 40  # of a section, since a pull request's comment holds 65,536 characters
_COST_TITLE = "Size and cost (estimated)"
_NOTHING = "The output does not change."


def as_text(changes: Changes) -> str:
    parts = ["\n  ".join([title, *lines]) for title, lines in changes.sections()]
    if changes.cost_delta:
        widths = [max(map(len, column)) for column in zip(*changes.cost_delta, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in changes.cost_delta)
        parts.insert(1 if changes.risks else 0, "\n  ".join([_COST_TITLE, *rows]))
    return "\n\n".join(parts) or _NOTHING


def as_markdown(changes: Changes) -> str:
    parts = [f"### {title}\n\n" + _bullets(lines) for title, lines in changes.sections()]
    if changes.cost_delta:
        head, *body = changes.cost_delta
        rows = [head, ["---"] * len(head), *((f"`{name}`", *cells) for name, *cells in body)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        parts.insert(1 if changes.risks else 0, f"### {_COST_TITLE}\n\n{table}")
    return "\n\n".join(parts) or _NOTHING


def _bullets(lines: Sequence[str]) -> str:
    shown = list(lines[:_MAX_LINES])
    if len(lines) > _MAX_LINES:
        shown.append(f"and {len(lines) - _MAX_LINES} more, which `fleetgen diff` lists as text")
    return "\n".join(f"- {line}" for line in shown)
