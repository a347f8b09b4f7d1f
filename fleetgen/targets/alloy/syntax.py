"""Writes Alloy's configuration language."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from fleetgen.dataclass import dataclass
from fleetgen.model.scrapes import Relabel


@dataclass(frozen=True)
class Expression:
    """Configuration that is written as it is, such as a reference to another component's export."""

    text: str


def literal(value: object) -> str:
    """A value as an Alloy expression. Its text never has `{{`, which the chart would expand as a template."""
    if isinstance(value, Expression):
        return value.text
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{literal(key)} = {literal(child)}' for key, child in value.items())} }}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        entries = list(map(literal, value))
        if len(entries) > 1 and isinstance(value[0], Mapping):
            return "\n".join(["[", *(f"  {entry}," for entry in entries), "]"])
        return f"[{', '.join(entries)}]"
    return json.dumps(value, ensure_ascii=False).replace("{{", r"\x7b\x7b")


def block(name: str, label: str = "", /, *blocks: str, **attributes: object) -> str:
    """A block with its attributes and inner blocks. An attribute that is None, or an empty block, is left out."""
    lines = [f"{key} = {literal(value)}" for key, value in attributes.items() if value is not None]
    body = textwrap.indent("\n".join([*lines, *filter(None, blocks)]), "  ")
    return f"{name} {literal(label) + ' ' if label else ''}{{\n{body}\n}}" if body else ""


def rules(steps: Iterable[Relabel]) -> list[str]:
    """Relabeling steps as `rule` blocks."""
    return [block("rule", **step.settings()) for step in steps]


def identifier(name: str) -> str:
    """A component's label for a Kubernetes name."""
    return "fleetgen_" + name.removeprefix("fleetgen-").replace("-", "_")
