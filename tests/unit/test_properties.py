"""Seeded properties over specs that are made from the schema, so that a new key is covered once it is declared.

FLEETGEN_SEEDS=200 runs a longer search.
"""

import copy
import json
import os
import random
import re

import pytest
import yaml

from fleetgen.compiler import all_sections, compile_spec
from fleetgen.load import load
from fleetgen.problems import RefusedError
from fleetgen.spec.keys import spec_schema
from fleetgen.vendors import all_vendors
from fleetgen.vendors.nvidia.exporter.versions import TESTED_OPERATORS
from fleetgen.vendors.nvidia.hardware.models import catalogue
from tests.support import EXAMPLES, compiled, spec
from tests.support.odd_text import ODD, parsed_output

pytestmark = pytest.mark.long(seconds=20)

SEEDS = range(int(os.environ.get("FLEETGEN_SEEDS", "4")))
SCHEMA = spec_schema(all_sections(), all_vendors())
WORDS = [
    *ODD,
    *(
        "east",
        "ml",
        "ml-*",
        "1e3",
        "A_b.c",
        "x" * 63,
        "example.com/key",
        "https://example.com/a",
        "mail.example.com:25",
    ),
    *("l4", "1g.10gb", "v25.3.4", "4.8.2", "9400", "GPUMissing", "GPUAllocatedButIdle", "GPUThermalThrottle"),
    *("my_metric", "gpu:mine:ratio", "gpu:sm_active:ratio > 0.5", "node"),
]


def valid_pool(rng, name):
    model = rng.choice(catalogue())
    pool = {
        "model": rng.choice([model.product, *model.aliases]),
        "nodes": rng.choice([0, 1, 40, {"min": 0, "max": 9}, {"min": 2, "max": 30}]),
        "gpus_per_node": rng.choice([1, 2, 8, {"max": 8}]),
        "selector": {rng.choice(["pool", "example.com/nodePool"]): [name, f"{name}.spot"]},
    }
    optional = {
        "sharing": {"replicas": rng.randint(2, 8), "resource": rng.choice(["nvidia.com/gpu", "nvidia.com/gpu.shared"])},
        "cost_per_gpu_hour": rng.choice([0, 2.5, [{"selector": {"spot": "true"}, "cost": 1e-5}, {"cost": 3}]]),
        "mig": model.mig_slices
        and rng.choice(
            [
                {"strategy": "single", "profiles": {"1g.10gb": 4}},
                {"strategy": "mixed", "profiles": {"1g.10gb+me": 1, "2g.20gb": 1}},
            ]
        ),
    }
    return pool | {key: value for key, value in optional.items() if value and rng.random() < 0.4}


def valid_spec(rng):
    """Makes up a spec that the documentation says is valid, whatever the checks make of it."""
    clusters = {
        name: {
            "gpu_operator": {"version": rng.choice([*TESTED_OPERATORS, None])},
            "pools": {pool: valid_pool(rng, pool) for pool in rng.sample(["a", "no", "B.2"], rng.randint(1, 3))},
        }
        for name in ["east", "1.5"][: rng.randint(1, 2)]
    }
    teams = {
        name: {"namespaces": [f"n{n}", f"east/n{n}-*"], "quota_gpus": n} for n, name in enumerate(rng.sample(ODD, 3))
    }
    optional = {
        "teams": teams,
        "team_label": "example.com/team",
        "retention": {"raw": "3d"},
        "collection": {"interval": rng.choice(["5s", "15s", "45s", "1m", "2m"])},
        "hub": {"cluster": "east", "url": "https://hub.example.com"},
    }
    return {"name": "lab", "clusters": clusters} | {key: v for key, v in optional.items() if rng.random() < 0.6}


def inner(schema, key):
    return schema.get("properties", {}).get(key) or schema["additionalProperties"]


def made_up(rng, schema):
    """A value that the schema accepts, or all but."""
    kind = schema.get("x-read")
    if "items" in schema and (not kind or rng.random() < 0.5):
        return [made_up(rng, schema["items"])]
    if "properties" in schema and (not kind or rng.random() < 0.5):
        keys = [key for key in schema["properties"] if key in schema.get("required", ()) or rng.random() < 0.25]
        return {key: made_up(rng, schema["properties"][key]) for key in keys}
    if "propertyNames" in schema:
        return {made_up(rng, schema["propertyNames"]): made_up(rng, schema["additionalProperties"])}
    if kind in ("integer", "number"):
        return min(schema["maximum"], schema["minimum"] + rng.choice([0, 1, 3, 100, 10**7]))
    words = schema.get("enum") or [word for word in WORDS if re.search(schema.get("pattern", ""), word)] or ["x"]
    others = {"boolean": [True, False], "duration": ["0", "7s", "10m", "1d", "30d", "9y"], "any": [{"a": ODD}]}
    return rng.choice(others.get(kind, words))


def places(data, schema):
    """Each key that the spec has or could have, as its mapping, its name and its schema."""
    if isinstance(data, dict) and "additionalProperties" in schema:
        for key in schema.get("properties", data):
            yield data, key, inner(schema, key)
            yield from places(data.get(key), inner(schema, key))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_valid_spec_builds_and_its_promql_parses(tmp_path, seed):
    parsed_output(compiled(tmp_path, valid_spec(random.Random(seed))))


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_the_schema_allows_builds_or_is_refused_at_a_line(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "fleet.json"
    grown = [spec(teams={"ml": {"namespaces": "ml"}})]
    for _ in range(30):
        data = copy.deepcopy(grown[-1])
        parent, key, schema = rng.choice([place for place in places(data, SCHEMA) if place[1] != "version"])
        parent[key] = made_up(rng, schema)
        path.write_text(json.dumps(data, indent=1))
        if all(problem.warning for problem in load(path, all_sections())[1]):
            grown.append(data)
    for data in [*grown[::-3], grown[0]]:
        path.write_text(json.dumps(data, indent=1))
        try:
            parsed_output(compile_spec(path))
        except RefusedError as error:
            assert [p for p in error.problems if not p.warning and not (p.at and p.fix)] == []  # noqa: PT017
        else:
            return
    pytest.fail("not even the first spec builds")


JUNK = [*ODD, None, [], {}, [[]], [None], {"a": None}, {"a": {"b": 1}}, "", " ", "a\nb", -1, 0, 1.5, 10**40, True]


def mangled_data(rng, text):
    data = yaml.safe_load(text)
    for _ in range(rng.randint(1, 4)):
        parent, key, schema = rng.choice(list(places(data, SCHEMA)))
        parent[key] = made_up(rng, schema)
        if isinstance(parent[key], dict) and parent[key]:
            parent, key = parent[key], rng.choice(list(parent[key]))
        if rng.random() < 0.7:
            parent[key] = copy.deepcopy(rng.choice(JUNK))
        else:
            parent[rng.choice(["", "a b", "../x", "9", "nodse"])] = parent.pop(key)
            break
    return json.dumps(data, default=str).encode()


def mangled_bytes(rng, text):
    data = text.encode()
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        insert = rng.choice(
            [
                b"",
                b"\xff",
                b"\0",
                b"\n---\n",
                b"<<: ",
                b"&a ",
                b"\xe2\x80\xa8",
                *b"\t \n : , { ] * ! \" ' ? % |".split(b" "),
            ]
        )
        data = data[:at] + insert + data[at + rng.choice([0, 0, 1, 5, 80]) :]
    return data


@pytest.mark.parametrize("mangle", [mangled_data, mangled_bytes])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_mangled_spec_gives_problems_and_no_traceback(tmp_path, mangle, seed):
    rng, path, refused = random.Random(seed), tmp_path / "fleet.yaml", 0
    for _ in range(12):
        text = rng.choice(EXAMPLES).read_text(encoding="utf-8")
        path.write_bytes(mangle(rng, text))
        try:
            compile_spec(path)
        except RefusedError as error:
            refused += 1
            assert [p for p in error.problems if not p.warning and not (p.at and p.cause and p.fix)] == []  # noqa: PT017
    assert refused


def test_a_team_name_cannot_break_out_of_markdown_or_a_shell_line(tmp_path):
    name = "zq <img src=x> [a](b) | $(touch y) `z`"
    result = compiled(tmp_path, spec(teams={name: {"namespaces": "a"}}))
    for path in (path for path in result.files if path.endswith(".md")):
        outside_spans = re.sub(r"(?<!`)(`{1,2})(?!`).*?(?<!`)\1(?!`)", "", result.files[path].decode())
        assert "zq <img" not in outside_spans, path
