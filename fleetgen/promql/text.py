"""Writes PromQL. Queries stay text from pack to output, and users' words enter only through `quote`."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

STRING_OR_COMMENT = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'|`[^`]*`|#[^\r\n]*""")
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F)} | {ord("\\"): "\\\\", ord('"'): '\\"'}
_REGEX_ESCAPES = {ord(mark): f"\\{mark}" for mark in "\\.+*?()|[]{}^$"}
_STRING_OR_PLACEHOLDER = re.compile(STRING_OR_COMMENT.pattern + r"|\$(\w+)")
_BLANK_LINE = re.compile(r"\n *\n")
_BEFORE_DURATION = re.compile(r"(?:[\[:]|\boffset(?:\s*-)?)\s*\Z", re.IGNORECASE)


def quote(text: str) -> str:
    """The text as a PromQL string literal."""
    plain = text.isprintable() and '"' not in text and "\\" not in text
    return f'"{text if plain else text.translate(_ESCAPES)}"'


def escape_regex(text: str) -> str:
    """A pattern that matches just this text. `re.escape` also escapes spaces, which RE2 refuses."""
    return text.translate(_REGEX_ESCAPES)


def one_of(label: str, values: Iterable[str]) -> str:
    """A matcher for any of these literal values."""
    first, *others = dict.fromkeys(values)
    if not others:
        return f"{label}={quote(first)}"
    return f"{label}=~{quote('|'.join(map(escape_regex, (first, *others))))}"


def number(value: float) -> str:
    return f"{value:.15g}"


def substitute(template: str, /, **placeholders: str | float) -> str:
    """Replaces `$placeholders` outside strings and comments, keeping the indentation. Unknown ones stay."""
    start, uses = _placeholders_in(template)
    parts = [start]
    for name, line_break, following in uses:
        value = placeholders.get(name, f"${name}")
        parts += value.replace("\n", line_break) if isinstance(value, str) else number(value), following
    return "".join(parts).strip()


@lru_cache(maxsize=4096)  # each cluster and dashboard fills in the same templates
def _placeholders_in(template: str) -> tuple[str, tuple[tuple[str, str, str], ...]]:
    """The text before the first placeholder, and for each: its name, a line break with its indent, and what follows."""
    text = inspect.cleandoc(template) if template.startswith("\n") else template
    found = [match for match in _STRING_OR_PLACEHOLDER.finditer(text) if match[1]] if "$" in text else []
    first, *ends = [*(match.start() for match in found), len(text)]
    uses = []
    for match, end in zip(found, ends, strict=True):
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        uses.append((match[1], "\n" + " " * (len(line) - len(line.lstrip())), text[match.end() : end]))
    return text[:first], tuple(uses)


def split_at(query: str, placeholder: str) -> list[str]:
    """The pieces of a query between the uses of one `$placeholder`, outside string literals."""
    if f"${placeholder}" not in query:
        return [query]
    uses = [match for match in _STRING_OR_PLACEHOLDER.finditer(query) if match[1] == placeholder]
    starts, ends = [0, *(use.end() for use in uses)], [*(use.start() for use in uses), len(query)]
    return [query[start:end] for start, end in zip(starts, ends, strict=True)]


def substitute_durations(query: str, placeholder: str, duration: str) -> str:
    """Replaces one `$placeholder` only where a duration must stand: as a range, a subquery's step or an offset."""
    *before_uses, rest = split_at(query, placeholder)
    pieces = (piece + (duration if _BEFORE_DURATION.search(piece) else f"${placeholder}") for piece in before_uses)
    return "".join(pieces) + rest


def _indented(expr: str) -> str:
    if expr.replace("\n", "").isprintable() and not _BLANK_LINE.search(f"\n{expr}\n"):
        return "  " + expr.replace("\n", "\n  ")
    return textwrap.indent(expr, "  ")


def bracket(expr: str) -> str:
    """The expression in parentheses. They get lines of their own if a comment could swallow the closing one."""
    return f"(\n{_indented(expr)}\n)" if "\n" in expr or "#" in expr else f"({expr})"


def labelled(expr: str, label: str, value: str) -> str:
    """The expression with one label set to a literal value."""
    arguments = f'"{label}", {quote(value.replace("$", "$$"))}, "", ""'
    if "\n" in expr:
        return f"label_replace(\n{_indented(expr)},\n  {arguments}\n)"
    return f"label_replace({expr}, {arguments})"


def first_of(branches: Sequence[str], on: str = "") -> str:
    """Joins the branches with `or`, so that each value of the labels `on` comes from the first that has it.

    Prometheus re-reads the left side at each `or`, so a long chain is bracketed as a balanced tree: for 500 branches
    that is about 30 times faster.
    """
    operator = f"\nor on ({on})\n" if on else "\nor\n"
    if len(branches) <= 16:
        return operator.join(branches)
    middle = len(branches) // 2
    return operator.join(bracket(first_of(half, on)) for half in (branches[:middle], branches[middle:]))


def constants(label: str, values: Mapping[str, float]) -> str | None:
    """A query with one constant series for each value of the label, or None if there are no values."""
    return first_of([labelled(f"vector({number(value)})", label, key) for key, value in values.items()]) or None


def combined(operator: str, by: str, terms: Sequence[str]) -> str:
    """Aggregates over several expressions that have the same labels, any of which may be empty."""
    marked = [labelled(term, "term", str(index)) for index, term in enumerate(terms)]
    return f"{operator} by ({by}) {bracket(first_of(marked))}"


def template_text(text: str) -> str:
    """Text that a Go template, such as an alert's label or annotation, expands to itself."""
    return re.sub(r"\{(?=\{|$)", '{{ "{" }}', text)
