"""Writes a spec to disk and compiles it."""

import copy
from functools import cache
from pathlib import Path

import yaml

from fleetgen.compiler import compile_spec
from fleetgen.problems import RefusedError

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = sorted((ROOT / "specs").glob("*.yaml"))
POOL = {"model": "h100", "nodes": 2, "gpus_per_node": 4}


def spec(pools=None, cluster=None, **top):
    """A spec with one cluster, `east`, as data."""
    east = {"gpu_operator": {"version": "v26.7.0"}, "pools": pools or {"train": POOL}, **(cluster or {})}
    return copy.deepcopy({"version": 1, "name": "lab", "clusters": {"east": east}, **top})


def hosted(pools=None, clusters=("east",), ruler=None, **top):
    """A spec whose clusters send to one Mimir, as data."""
    stack = {"mode": "alloy", "destination": {"url": "https://mimir.example.com/api/v1/push", "store": "mimir"}}
    data = spec(pools, {"stack": stack | ({"ruler": ruler} if ruler else {})}, **top)
    data["clusters"] = {name: copy.deepcopy(data["clusters"]["east"]) for name in clusters}
    return data


def write_spec(folder, data):
    """`data` is YAML text, or what to dump as YAML."""
    path = Path(folder, "fleet.yaml")
    path.write_text(data if isinstance(data, str) else yaml.safe_dump(data, sort_keys=False), encoding="utf-8")
    return path


def compiled(folder, data, packs=None):
    return compile_spec(write_spec(folder, data), packs)


def refusal(folder, data, packs=None):
    """The errors of a spec that must be refused."""
    try:
        compiled(folder, data, packs)
    except RefusedError as error:
        return [problem for problem in error.problems if not problem.warning]
    raise AssertionError("the spec was accepted")


@cache
def example(path):
    """Compiles a spec of specs/ once in each process. Other tests read the result, so do not change it."""
    return compile_spec(path)
