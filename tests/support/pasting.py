"""Pastes the lines that fleetgen prints into a spec's text, where their comments say, as a user would."""

import re

_LINE = re.compile(
    r"^   (?P<text>.+)  # (?:at the top level|under `.+?`)"
    r"(?:, (?P<replaces>in place of the key )?at .+:(?P<line>\d+))?$",
    re.MULTILINE,
)


def _indent(line):
    return len(line) - len(line.lstrip())


def pasted(spec_text, printed):
    """The spec, which must be in block style, with every line of `printed` that names its place."""
    lines, found = spec_text.splitlines(), list(_LINE.finditer(printed))
    assert found, printed
    for match in sorted(found, key=lambda match: (-int(match["line"] or 10**6), bool(match["replaces"]))):
        if not match["line"]:
            lines.append(match[0].strip())
            continue
        start = int(match["line"]) - 1
        depth = _indent(lines[start])
        if not match["replaces"]:
            lines.insert(start + 1, " " * (depth + 2) + match[0].strip())
            continue
        inner = (n for n, line in enumerate(lines) if n > start and _indent(line.replace("- ", "  x", 1)) <= depth)
        lines[start : next(inner, len(lines))] = [" " * depth + match[0].strip()]
    return "\n".join(lines) + "\n"
