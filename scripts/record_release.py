"""Records what a release offers its users, so that tests/unit/release can hold every later version to it.

On the release's commit, run `python -m scripts.record_release NAME --after EARLIER`. It starts the folder NAME with
copies of the earlier release's specs/ and calls.yaml. Extend those to reach what is new, and run it again without
`--after`. Never record a release again from later code: that would hide what was lost.

This module sees only what a user sees: the command line, the public API, the output files and the docs.
"""

from __future__ import annotations

import argparse
import gc
import inspect
import io
import json
import os
import re
import shutil
import socket
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import yaml

import fleetgen
from fleetgen.cli import main as fleetgen_main

ROOT = Path(__file__).resolve().parents[1]
RELEASES = ROOT / "tests/unit/release"
FILE_LIST = ".fleetgen.json"

_NOTICE = "# Recorded by scripts/record_release.py. Each heading lists the places that offer the names under it.\n"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_ALL_TYPES = ("array", "boolean", "null", "number", "object", "string")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_READ_KEYWORDS = {"type", "enum", "default", "required", "properties", "additionalProperties", "propertyNames", "items"}
_FREE_KEYWORDS = {"$schema", "title", "description", "pattern", "examples", "deprecated"}


class Fact(NamedTuple):
    """A name that a release offers in one place, with details such as an alert's labels or a key's types."""

    topic: str
    place: str
    name: str
    details: Iterable[str] = ()


class Result(NamedTuple):
    """The exit status of a command line, and what it printed."""

    status: object
    stdout: str
    stderr: str


Offer = dict[tuple[str, str], set[str]]  # details, by place and name


def run(*arguments: str | Path) -> Result:
    """Runs a fleetgen command line in this process, with help that is neither wrapped nor coloured."""
    stdout, stderr, thresholds = io.StringIO(), io.StringIO(), gc.get_threshold()
    status: object
    with redirect_stdout(stdout), redirect_stderr(stderr), mock.patch.dict(os.environ, COLUMNS="9999", NO_COLOR="1"):
        try:
            status = fleetgen_main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        finally:
            gc.set_threshold(*thresholds)  # the command line tunes the collector for a short process
    return Result(status, stdout.getvalue(), stderr.getvalue())


def printed(*arguments: str | Path, status: int = 0) -> str:
    """Returns a command's standard output, and raises with its messages if it exits with another status."""
    result = run(*arguments)
    if result.status != status:
        call = " ".join(map(str, arguments))
        raise AssertionError(f"`fleetgen {call}` exits with {result.status}, not {status}:\n{result.stderr}")
    return result.stdout


def interface_facts() -> Iterator[Fact]:
    """Yields all that fleetgen offers whatever the spec: spec keys, commands, faults, problem ids and the API."""
    schema = json.loads(printed("schema"))
    yield from _key_facts("spec", "", schema)
    yield from _key_facts("included-file", "", json.loads(printed("schema", "--included")))
    pools = schema["properties"]["clusters"]["additionalProperties"]["properties"]["pools"]
    for model in pools["additionalProperties"]["properties"]["model"]["examples"]:
        yield Fact("gpu-models", "spec", model)
    yield from _command_facts("fleetgen")
    for command in re.findall(r"^ {4}([a-z][\w-]*)", printed("--help"), re.MULTILINE):
        yield from _command_facts("fleetgen", command)
    for line in printed("simulate", "--list-faults").splitlines():
        fault, target, *_ = line.split()
        yield Fact("faults", "simulate", fault, [target])
    for page in (ROOT / "docs").rglob("problems.md"):
        for name, kind in re.findall(r"^\| `(\S+/\S+)` \| (\w+)", page.read_text("utf-8"), re.MULTILINE):
            # An error may become a warning, but a warning that became an error would refuse a spec that built.
            yield Fact("problem-ids", "problems.md", name, ["warning"] if kind == "warning" else [])
    yield from _api_facts()


def _key_facts(place: str, path: str, schema: Mapping[str, Any]) -> Iterator[Fact]:
    """Yields a schema's keys by path, where `*` is a user's own key, `<key>` its spelling and `[]` a list's item."""
    if unknown := schema.keys() - {*_READ_KEYWORDS, *_FREE_KEYWORDS, *_BOUNDS}:
        raise AssertionError(f"`{path}` uses {sorted(unknown)}, which {Path(__file__).name} must learn to read.")
    types = schema.get("type", _ALL_TYPES)
    types = [types] if isinstance(types, str) else types
    details = [
        *types,
        *(f"choice={choice}" for choice in schema.get("enum", ())),
        *(f"requires={key}" for key in schema.get("required", ())),
        *(f"{keyword}={schema[keyword]}" for keyword in ("default", *_BOUNDS) if keyword in schema),
    ]
    yield Fact("spec-keys", place, path or "<top>", details)
    if not schema:
        return
    prefix = f"{path}." if path else ""
    for key, inner in schema.get("properties", {}).items():
        yield from _key_facts(place, prefix + key, inner)
    if "object" in types and (others := schema.get("additionalProperties", True)) is not False:
        yield from _key_facts(place, f"{prefix}*", {} if others is True else others)
        yield from _key_facts(place, f"{prefix}<key>", schema.get("propertyNames", {}) | {"type": "string"})
    if "array" in types:
        yield from _key_facts(place, f"{path}[]", schema.get("items", {}))


def _command_facts(*words: str) -> Iterator[Fact]:
    """Yields a command's flags and positional arguments, read from its help."""
    command, text = " ".join(words), printed(*words[1:], "--help")
    usage = text.partition("\n\n")[0].partition(command)[2]
    mandatory = usage
    while re.search(r"\[[^][]*\]", mandatory):
        mandatory = re.sub(r"\[[^][]*\]", "", mandatory)
    required = re.findall(r"(?<![\w-])--?[a-z][\w-]*", mandatory)
    for entry in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        spellings = [spelling.split() for spelling in entry.split(", ")]
        flags, value = [spelling[0] for spelling in spellings], " ".join(spellings[-1][1:])
        details = ["value", *_choices(value)] if value else ["switch"]
        if set(flags) & set(required):
            details.append("required")
        yield from (Fact("commands", "cli", f"{command} {flag}", details) for flag in flags)
    needed = len(required)
    section = text.partition("\npositional arguments:\n")[2].partition("\n\n")[0]
    for number, name in enumerate(re.findall(r"^  (\S+)", section, re.MULTILINE), 1):
        details = _choices(name)
        if f"[{name} ...]" in usage:
            details.append("repeated")
        if name in mandatory.split():
            details.append("required")
            needed += 1
        yield Fact("commands", "cli", f"{command} argument {number}", details)
    yield Fact("commands", "cli", command, [f"minArguments={needed}"])


def _choices(metavar: str) -> list[str]:
    return [f"choice={choice}" for choice in metavar.strip("{}").split(",")] if metavar.startswith("{") else []


def _api_facts() -> Iterator[Fact]:
    """Yields the public names with their signatures, and the attributes of what a refused spec raises."""
    for name in fleetgen.__all__:
        yield from _signature_facts(name, getattr(fleetgen, name))
    with tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "refused.yaml")
        spec.write_text("no_such_key: 1\n", "utf-8")
        try:
            fleetgen.check(spec)
        except fleetgen.RefusedError as error:
            yield from _attribute_facts("RefusedError", error)
            problem = error.problems[0]
            yield from _attribute_facts("Problem", problem)
            yield from _attribute_facts("Problem.at", problem.at)
            yield from _signature_facts("type(Problem.at)", type(problem.at))


def _signature_facts(name: str, value: Any) -> Iterator[Fact]:
    needed = 0
    parameters = inspect.signature(value).parameters.values() if callable(value) else ()
    for number, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield Fact("python-api", "fleetgen", f"{name}({parameter.kind.description})")
            continue
        details = ["required" if parameter.default is parameter.empty else f"default={parameter.default!r}"]
        needed += parameter.default is parameter.empty
        if parameter.kind is not parameter.KEYWORD_ONLY:
            details.append(f"position={number}")
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            details.append("keyword")
        yield Fact("python-api", "fleetgen", f"{name}({parameter.name})", details)
    bases = [f"base={base.__name__}" for base in getattr(value, "__mro__", ()) if base.__module__ == "builtins"]
    yield Fact("python-api", "fleetgen", name, [f"minArguments={needed}", *bases])


def _attribute_facts(name: str, value: object) -> Iterator[Fact]:
    for attribute in set(dir(value)) - set(dir(Exception)):
        if not attribute.startswith("_"):
            kind = type(getattr(value, attribute))
            details = [f"type={kind.__name__}"] if kind.__module__ == "builtins" else []
            yield Fact("python-api", "fleetgen", f"{name}.{attribute}", details)


def output_facts(spec: Path, output: Path) -> Iterator[Fact]:
    """Builds a spec into `output`, and yields the names in its files and in the commands' JSON about it."""
    printed("build", spec, "--output", output)
    for path in files_in(output):
        # A place is the spec's name, with the cluster's or `fleet` for the files in those folders.
        folder = re.match(r"(?:clusters/([^/]+)|(fleet))/(.*)", path)
        place, name = (f"{spec.stem}/{folder[1] or folder[2]}", folder[3]) if folder else (spec.stem, path)
        yield Fact("paths", place, f"clusters/*/{name}" if path.startswith("clusters/") else path)
        yield from _file_facts(place, name, output / path)
    budget = json.loads((output / "budget.json").read_bytes())
    yield from _json_facts(f"{spec.stem}/budget.json", "", budget)
    for place, what_if in (("budget", ()), ("what-if", ("--grow", "1.1"))):
        answer = json.loads(printed("budget", spec, "--format", "json", *what_if))
        if "before" in answer:
            yield from _json_facts(f"{spec.stem}/before", "", answer["before"])
            answer["before"] = None
        yield from _json_facts(f"{spec.stem}/{place}", "", answer)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # bound and not listening, so the port is ours and refuses every connection
        flags = ("--prometheus", f"http://127.0.0.1:{closed.getsockname()[1]}", "--timeout", "2", "--format", "json")
        answer = json.loads(printed("doctor", spec, "--cluster", min(budget["clusters"]), *flags, status=1))
    yield from _json_facts(f"{spec.stem}/doctor", "", answer)
    yield from (Fact("doctor-layers", spec.stem, layer["name"]) for layer in answer["layers"])


def files_in(folder: Path) -> list[str]:
    """Lists the files under a folder, as sorted relative paths."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _file_facts(place: str, name: str, file: Path) -> Iterator[Fact]:
    match name.partition("/")[0]:
        case "rules":
            for group in yaml.load(file.read_bytes(), _LOADER)["groups"]:
                yield Fact("rule-groups", place, group["name"])
                for rule in group["rules"]:
                    if "record" in rule:
                        yield Fact("records", place, rule["record"])
                    else:
                        quoted = re.findall(r"\$labels\.(\w+)", " ".join(rule["annotations"].values()))
                        yield Fact("alerts", place, rule["alert"], [*rule["labels"], *quoted])
        case "tests":
            # A rule shows only the labels that it adds or quotes. Its promtool test expects the query's own too.
            for test in yaml.load(file.read_bytes(), _LOADER)["tests"]:
                for case in test.get("promql_expr_test", ()):
                    for sample in case["exp_samples"]:
                        yield Fact("alerts", place, file.stem, re.findall(r'(\w+)="', sample["labels"]))
        case "runbooks":
            table = file.read_text("utf-8").partition("\n## Thresholds\n")[2]
            if thresholds := re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE):
                yield Fact("thresholds", place, file.stem, thresholds)
        case "manifests":
            for item in yaml.load_all(file.read_bytes(), _LOADER):
                if metadata := item.get("metadata"):
                    yield Fact("kubernetes-objects", place, f"{item['kind']}/{metadata['name']}")
        case "dashboards":
            dashboard = json.loads(file.read_bytes())
            variables = [variable["name"] for variable in dashboard["templating"]["list"]]
            yield Fact("dashboards", place, name, [f"uid={dashboard['uid']}", *variables])


def _json_facts(place: str, path: str, value: object) -> Iterator[Fact]:
    """Yields each JSON object's keys by its path, where `*` is any entry of a table and `[]` a list's item."""
    if isinstance(value, list):
        for item in value:
            yield from _json_facts(place, f"{path}[]", item)
    elif isinstance(value, dict):
        last = path.rpartition(".")[2]
        # Which metrics are scraped follows from the queries, and is no promise.
        yield Fact("json-keys", place, path or "<top>", () if last == "metrics" else list(value))
        for key, inner in value.items():
            step = "*" if last in ("clusters", "tiers", "sources") else key
            yield from _json_facts(place, f"{path}.{step}".lstrip("."), inner)


def by_topic(facts: Iterable[Fact]) -> dict[str, Offer]:
    """Sorts facts by topic, and merges the details of those that have the same place and name."""
    offers: dict[str, Offer] = defaultdict(dict)
    for fact in facts:
        offers[fact.topic].setdefault((fact.place, fact.name), set()).update(fact.details)
    return offers


def read_offer(file: Path) -> Offer:
    """Reads one topic's file of a recorded release."""
    return {
        (place, name): set(details)
        for places, names in yaml.load(file.read_bytes(), _LOADER).items()
        for place in places.split()
        for name, details in names.items()
    }


def _offer_text(offer: Offer) -> str:
    """Writes each name once, under a heading of all the places that offer it with the same details."""
    places: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (place, name), details in sorted(offer.items()):
        places[name, tuple(sorted(details))].append(place)
    sections: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for (name, listed), found_in in places.items():
        sections[" ".join(found_in)][name] = list(listed)
    return _NOTICE + yaml.safe_dump(dict(sections), default_flow_style=None, width=9999)


def record(release: Path) -> None:
    """Writes what this checkout offers into a release's folder, which must hold its specs."""
    facts = list(interface_facts())
    with tempfile.TemporaryDirectory() as scratch:
        for spec in sorted(release.glob("specs/*.yaml")):
            facts += output_facts(spec, Path(scratch, spec.stem))
        (release / "output").mkdir(exist_ok=True)
        # The tests build minimal.yaml over this list, which has files that minimal.yaml does not give.
        shutil.copyfile(Path(scratch, "existing", FILE_LIST), release / "output" / FILE_LIST)
    (release / "offers").mkdir(exist_ok=True)
    for topic, offer in by_topic(facts).items():
        (release / "offers" / f"{topic}.yaml").write_text(_offer_text(offer), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", metavar="NAME", help="the release's folder in tests/unit/release")
    parser.add_argument("--after", metavar="EARLIER", help="the release whose specs and calls the new folder copies")
    options = parser.parse_args()
    release = RELEASES / options.name
    if options.after and release.exists():
        parser.error(f"{release} exists already; leave out --after")
    source = RELEASES / (options.after or options.name)
    if not (source / "specs").is_dir():
        parser.error(f"{source} has no specs; give --after the name of a recorded release")
    if options.after:
        shutil.copytree(source / "specs", release / "specs")
        shutil.copy(source / "calls.yaml", release)
    record(release)
    print(f"Recorded {release}.")


if __name__ == "__main__":
    main()
