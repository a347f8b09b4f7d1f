"""Text that a careless template would mangle, and a reader that parses a whole output as its consumers would."""

import json
import re

import promql_parser

from tests.support.outputs import documents

ODD = [
    "a\"b'c",
    "{{ .X }} {% y %}",
    "back\\slash\\",
    "a.*|(b[",
    "$x ${y} $1",
    "Équipe 视觉",
    "../../up",
    "no",
    "#: `x`",
]


def queries(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from [value] if key == "expr" and isinstance(value, str) else queries(value)


def without_variables(query):
    """Replaces Grafana's variables with constants, outside string literals."""
    return re.sub(
        r'"(?:\\.|[^"\\])*"|\$\{?(\w+)\}?', lambda m: m[0] if not m[1] else "1" if m[1][-2:] == "_s" else "5m", query
    )


def parsed_output(result):
    """Reads every file as its consumer would, and parses every query."""
    parsed = {}
    for path, data in result.files.items():
        assert re.fullmatch(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", path, re.ASCII)
        assert b"\0" not in data, path
        if path.endswith((".json", ".yaml")):
            parsed[path] = json.loads(data) if path.endswith(".json") else documents(result, path)
    found = set(queries(parsed))
    assert len(found) > 100
    for query in found:
        promql_parser.parse(without_variables(query))
    return parsed
