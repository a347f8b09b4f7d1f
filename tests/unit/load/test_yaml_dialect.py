"""What a spec may say in YAML does not depend on its length, and a large invalid file is still refused quickly."""

import json
import re

import pytest

from fleetgen.load import read
from fleetgen.load.read import parse_yaml
from fleetgen.problems import RefusedError

SIZES = {"small": 2, "large": 2500}


def teams(count):
    return "teams:\n" + "".join(f"  équipe-{n}:\n    namespaces: [a{n}, b{n}]\n" for n in range(count))


def data(node):
    if node.entries is not None:
        return {key: data(child) for key, (_, child) in node.entries.items()}
    return node.text if node.elements is None else [data(child) for child in node.elements]


def syntax_error(text):
    with pytest.raises(RefusedError) as caught:
        parse_yaml(text, "fleet.yaml", [])
    (problem,) = caught.value.problems
    assert problem.id == "yaml/syntax"
    return problem


@pytest.fixture
def no_slow_reading(monkeypatch):
    """Fails the test if ruamel.yaml is asked for more than a few thousand events."""
    from ruamel.yaml.parser import Parser

    allowed, get_event = iter(range(3000)), Parser.get_event

    def counted(parser):
        if next(allowed, None) is None:
            pytest.fail("ruamel.yaml reads the whole file")
        return get_event(parser)

    monkeypatch.setattr(Parser, "get_event", counted)


# libyaml refuses each of these.
ONLY_YAML_1_2 = {
    "an emoji as JSON escapes it": ('x: "\\ud83d\\ude80"\n', "🚀"),
    "a colon that starts a word in brackets": ("x: [a, :b]\n", ["a", ":b"]),
    "a dot in an anchor": ("x: [&v1.2 a, *v1.2]\n", ["a", "a"]),
}


@pytest.mark.parametrize("count", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize(("line", "expected"), ONLY_YAML_1_2.values(), ids=ONLY_YAML_1_2)
def test_yaml_1_2_is_read_at_any_size(line, expected, count):
    found = data(parse_yaml(teams(count) + line, "fleet.yaml", []))
    assert (found["x"], len(found["teams"])) == (expected, count)


@pytest.mark.parametrize("count", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("start", ["# YAML 1.1\n", *(line for line, _ in ONLY_YAML_1_2.values())])
@pytest.mark.parametrize(
    ("mistake", "line", "column", "said"),
    [
        ("\tb: 1\n", 1, 1, "tab"),
        ("  z: a: b\n", 1, 7, "mapping values are not allowed here"),
        ("  z: [a, b\n  y: 1\n", 2, 4, "flow sequence from line {first}"),
        ("  z: [a, *]\n", 1, 11, "put it in quotes"),
    ],
)
@pytest.mark.usefixtures("no_slow_reading")
def test_a_mistake_gets_one_message_at_any_size(start, mistake, line, column, said, count):
    lines_before = 2 + 2 * count
    problem = syntax_error(start + teams(count) + mistake)
    assert (problem.at.line, problem.at.column) == (lines_before + line, column)
    assert said.format(first=lines_before + 1) in f"{problem.cause} {problem.fix}"


@pytest.mark.parametrize(("count", "began"), [(2, ["2"]), (2500, [])], ids=SIZES)
def test_a_bad_indent_names_the_line_where_its_mapping_began_or_none(count, began):
    problem = syntax_error(teams(count) + "   quota_gpus: 3\n")
    assert (problem.at.line, re.findall(r"from line (\d+)", problem.cause)) == (2 + 2 * count, began)


@pytest.mark.usefixtures("no_slow_reading")
def test_one_line_of_json_that_was_cut_short_is_refused_at_its_end():
    text = json.dumps({"teams": {f"{n} 🚀": {"namespaces": ["a"]} for n in range(5000)}})[:-1]
    problem = syntax_error(text)
    assert (problem.at.line, problem.at.column) == (1, len(text) + 1)


@pytest.mark.usefixtures("no_slow_reading")
@pytest.mark.parametrize("excess", ["[" + "x," * 200_000 + "]", "[" * 5000], ids=["values", "depth"])
def test_the_limits_hold_after_a_line_of_yaml_1_2(excess):
    with pytest.raises(RefusedError, match=r"fleet\.yaml:2:\d+: file/limit"):
        parse_yaml("a: {b:, c}\nb: " + excess, "fleet.yaml", [])


@pytest.mark.parametrize(
    "text",
    [
        "a:\n- b\n-   c: 1\n    d: {e:, f}\n",
        "? a\n: 1\nb: 2\n? c\n: {e:, f}\n",
        "a: 1\n? b\n: {e:, f}\n",
        "[\na, --- x, {e:, f}]",
        "a:\n  -\n  -\n  - {e:, f}\n",
        "a: 1\nc:\n \u2028d: 1\n  e: 2\n: 3\n",
    ],
)
def test_looking_for_a_mistake_finds_none_in_an_odd_but_valid_layout(text):
    assert parse_yaml(text + "\n#" + "-" * 40_000, "fleet.yaml", []).size > 3


def test_an_ordinary_spec_is_parsed_once(monkeypatch):
    monkeypatch.setattr(read, "_refuse_invalid_quickly", None)
    assert len(data(parse_yaml(teams(3), "fleet.yaml", []))["teams"]) == 3
