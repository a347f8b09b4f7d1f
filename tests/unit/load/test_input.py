"""A spec, however it was typed or saved, gives the clean file's fleet or a message that names the cause."""

import codecs
import dataclasses
import json
from collections.abc import Mapping

import pytest
import yaml

from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.problems import Position, RefusedError

CLEAN = """\
version: 1
name: lab
clusters:
  east:
    pools:
      train:
        model: NVIDIA-H100-80GB-HBM3
        nodes: 200
        gpus_per_node: 8
        cost_per_gpu_hour: 2.5
teams:
  Équipe Vision 🚀:
    namespaces: [vision]
retention: {raw: 7d}
budgets: {series: 3000000}
"""


def read(folder, text):
    """The fleet, or None if the file cannot be read, and the errors."""
    path = folder / "fleet.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    try:
        fleet, problems = load(path, all_sections())
    except RefusedError as error:
        fleet, problems = None, error.problems
    return fleet, sorted((problem for problem in problems if not problem.warning), key=lambda problem: problem.at)


def meaning(value):
    """Returns a loaded value as plain data, without its positions in the file."""
    if dataclasses.is_dataclass(value):
        return (
            None
            if isinstance(value, Position)
            else [meaning(getattr(value, f.name)) for f in dataclasses.fields(value)]
        )
    if isinstance(value, Mapping):
        return {key: meaning(inner) for key, inner in value.items()}
    return [meaning(inner) for inner in value] if isinstance(value, tuple | list) else value


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def test_the_clean_file_means_what_it_says(tmp_path):
    fleet, errors = read(tmp_path, CLEAN)
    (pool,) = fleet.clusters[0].pools
    assert errors == []
    assert (pool.cards, pool.prices[0].per_gpu_hour, fleet.teams[0].name) == (1600, 2.5, "Équipe Vision 🚀")
    assert (fleet.settings["retention"].raw, fleet.settings["budgets"].series) == (7 * 86400, 3_000_000)


SAME = {
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "CRLF": edited("\n", "\r\n"),
    "CR": edited("\n", "\r"),
    "UTF-16 LE": codecs.BOM_UTF16_LE + edited("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "JSON": json.dumps(yaml.safe_load(CLEAN), ensure_ascii=False, separators=(",", ":")),
    "JSON with escapes": json.dumps(yaml.safe_load(CLEAN)),
    "JSON with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "document markers": f"%YAML 1.2\n---\n{CLEAN}...\n",
    "a trailing marker": f"---\n{CLEAN}---\n",
    "no last line break": CLEAN.rstrip(),
    "empty sections": CLEAN + "alerts:\ninclude: []\ncollection: {}\nmodels: ~\n",
    "merge key": edited("nodes: 200", "<<: [{nodes: 200}, {nodes: 1, gpus_per_node: 1}]"),
    "anchor": edited("nodes: 200", "nodes: {min: &n 200, max: *n}"),
    "quoted number": edited("200", '"200"'),
    "whole decimal": edited("200", "200.0"),
    "harmless zero": edited("node: 8", "node: 08"),
    "7 days": edited("7d", "7 days"),
    "1w": edited("7d", "1w"),
    "168h": edited("7d", "168h"),
    "3M": edited("3000000", "3M"),
    "3_000_000": edited("3000000", "3_000_000"),
    "3e6": edited("3000000", "3e6"),
    "3000k": edited("3000000", "3000k"),
    "lower-case model": edited("NVIDIA-H100-80GB-HBM3", "nvidia-h100-80gb-hbm3"),
    "nvidia-smi's model": edited("NVIDIA-H100-80GB-HBM3", "NVIDIA H100 80GB HBM3"),
    "alias of a model": edited("NVIDIA-H100-80GB-HBM3", "H100"),
    "decomposed accent": edited("É", "E\u0301"),
    "one for a list": edited("[vision]", "vision"),
    "block scalar": edited("name: lab", "name: |\n  lab"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_variant_gives_the_clean_result(tmp_path, text):
    fleet, errors = read(tmp_path, text)
    assert errors == []
    assert meaning(fleet) == meaning(read(tmp_path, CLEAN)[0])


REFUSED = [
    (edited("2.5", "2,50"), "spec/bad-value", 10, "comma in `2,50`"),
    (edited("3000000", "3,000,000"), "spec/bad-value", 15, "comma in `3,000,000`"),
    (edited("200", "1.000"), "spec/bad-value", 8, "decimals or thousands"),
    (edited("200", "0200"), "spec/bad-value", 8, "octal"),
    (edited("200", "0x10"), "spec/bad-value", 8, "not a number"),
    (edited("200", "2.5"), "spec/bad-value", 8, "not a whole number"),
    (edited("200", "-1"), "spec/bad-value", 8, "at least 0"),
    (edited("200", "[2]"), "spec/bad-value", 8, "is a list"),
    (edited("2.5", "$2.50"), "spec/bad-value", 10, "no unit or symbol"),
    (edited("2.5", ".nan"), "spec/bad-value", 10, "not a number"),
    (edited("3000000", "3m"), "spec/bad-value", 15, "not a number"),
    (edited("7d", "3M"), "spec/bad-value", 14, "For months, give days"),
    (edited("7d", "7"), "spec/bad-value", 14, "with a unit"),
    (edited("7d", "1m"), "spec/bad-value", 14, "too short"),
    (edited("raw: 7d", "raw:7d"), "spec/unknown-key", 14, "space after the colon"),
    (edited("\n    namespaces: [vision]", " {namespaces: a, b}"), "spec/unknown-key", 12, "a comma ends a value"),
    (edited("[vision]", "a, b"), "spec/bad-value", 13, "cannot be `a, b`"),
    (edited("[vision]", "[*-dev]"), "yaml/syntax", 13, "put it in quotes"),
    (edited("[vision]", "[*]"), "yaml/syntax", 13, "put it in quotes"),
    (edited("[vision]", "[vision"), "yaml/syntax", 14, "from line 13"),
    (CLEAN + "name: other\n", "yaml/duplicate-key", 16, "first is on line 2"),
    (edited("        nodes", "\tnodes"), "yaml/syntax", 8, "tab"),
    (edited("        nodes", "\xa0" * 8 + "nodes"), "yaml/syntax", 8, "no-break"),
    (edited("name: ", "name:\xa0"), "yaml/syntax", 2, "plain space"),
    (f"```yaml\n{CLEAN}```\n", "yaml/syntax", 1, "Markdown fence"),
    (CLEAN + "---\nname: other\n", "yaml/syntax", 17, "second YAML document"),
    (edited("lab", "!env NAME"), "yaml/syntax", 2, "tag `!env`"),
    (edited("lab", "l\x00b"), "file/encoding", 2, "control character"),
    (edited("lab", '"\\ud83d"'), "file/encoding", 2, "not a character"),
    (edited(" 🚀", "").encode("cp1252"), "file/encoding", 12, "Save it as UTF-8"),
    (edited("Équipe Vision 🚀", '"vision\\n"'), "yaml/syntax", 12, "line break"),
    (edited("east", "../../up"), "spec/bad-value", 4, "cannot be a name"),
    (edited("version: 1", "version: 2\nnovel: 1"), "spec/version", 1, "upgrade fleetgen"),
    (edited("nodes: 200", "nodse: 200"), "spec/unknown-key", 8, "Did you mean `nodes`?"),
    (edited("        nodes: 200\n", ""), "spec/missing-key", 6, "`nodes` is missing"),
    ("- a\n", "spec/bad-value", 1, "the file is a list"),
]


@pytest.mark.parametrize(("text", "problem_id", "line", "said"), REFUSED, ids=[case[-1] for case in REFUSED])
def test_what_is_ambiguous_or_wrong_gets_one_message_with_its_cause(tmp_path, text, problem_id, line, said):
    _, errors = read(tmp_path, text)
    assert [(error.id, error.at.line) for error in errors] == [(problem_id, line)]
    assert said in f"{errors[0].cause} {errors[0].fix}"


@pytest.mark.parametrize("word", ["no", "null", "1.10", "010", "1e3", "2024-01-01", "12:30"])
def test_a_name_that_looks_like_another_type_stays_as_typed(tmp_path, word):
    fleet, errors = read(tmp_path, edited("Équipe Vision 🚀", word))
    assert (errors, fleet.teams[0].name) == ([], word)


def test_a_label_value_stays_as_typed(tmp_path):
    fleet, _ = read(tmp_path, edited("nodes: 200", "nodes: 2\n        selector: {a: no, b: [1.10,010], c: True}"))
    assert fleet.clusters[0].pools[0].selector == {"a": ("no",), "b": ("1.10", "010"), "c": ("True",)}


def test_an_empty_file_is_told_what_it_needs(tmp_path):
    assert [error.cause for error in read(tmp_path, "# soon\n")[1]] == ["`name` is missing", "`clusters` is missing"]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
PAST_LIMITS = {
    "larger than 2 MiB": "#" * (2 * 1024 * 1024 + 1),
    "deeper than 40": "[" * 100_000,
    "nesting is deeper": "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 60)),
    "aliases expanded": BOMB,
    "100,000 keys and values": "[" + "x," * 500_000 + "]",
}


@pytest.mark.parametrize("said", PAST_LIMITS)
def test_a_file_past_a_limit_is_refused(tmp_path, said):
    (error,) = read(tmp_path, PAST_LIMITS[said])[1]
    assert (error.id, said in error.cause) == ("file/limit", True)


def test_a_large_file_that_libyaml_refuses_is_not_read_again_slowly(tmp_path, monkeypatch):
    monkeypatch.setattr("fleetgen.load.read._compose_strictly", None)
    (error,) = read(tmp_path, "a: [" + "x," * 90_000 + "x]\n\tb: 1\n")[1]
    assert (error.id, error.at.line, "tab" in error.cause) == ("yaml/syntax", 2, True)
