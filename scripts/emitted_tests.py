"""Takes an output's promtool tests apart, so that one case can be run with only some of its rules.

promtool evaluates every rule of a test's groups at every step, which is where its time goes. A rule's answers depend
only on the input series and on the rules that it reads through, so they stay the same when the others are left out.
"""

from __future__ import annotations

import json
import posixpath
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

import yaml

from fleetgen.process import programs, servers
from fleetgen.promql.tree import parse

Data = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule as its file has it, with the settings of its group."""

    group: Data
    data: Data

    @cached_property
    def writes(self) -> str:
        return str(self.data.get("record", "ALERTS"))

    @cached_property
    def reads(self) -> frozenset[str]:
        return frozenset(parse(self.data["expr"]).metrics)

    @cached_property
    def text(self) -> str:
        return json.dumps([self.group, self.data])


@dataclass(frozen=True)
class Case:
    """One entry of an emitted file's `tests`, with the file's other settings and the rules that it loads."""

    path: str
    settings: Data
    test: Data
    rules: tuple[Rule, ...]

    @property
    def alert(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def alerting_rules(self) -> list[Rule]:
        """The rules under test. An alert has several where a pool or a team overrides it."""
        return [rule for rule in self.rules if rule.data.get("alert") == self.alert]

    def narrowed_to(self, wanted: Iterable[Rule]) -> Case:
        """Returns the case with only these rules and those that they read through."""
        return replace(self, rules=read_through(self.rules, frozenset(wanted)))


@cache
def read_through(rules: tuple[Rule, ...], wanted: Collection[Rule]) -> tuple[Rule, ...]:
    """Returns the wanted rules and all that they read, directly or not, in the order of `rules`."""
    kept = set(wanted)
    while True:
        read = {metric for rule in kept for metric in rule.reads}
        if not (more := {rule for rule in rules if rule.writes in read} - kept):
            return tuple(rule for rule in rules if rule in kept)
        kept |= more


def is_test_file(path: str) -> bool:
    return PurePosixPath(path).parent.name == "tests"


def cases_of(files: Mapping[str, bytes], path: str) -> list[Case]:
    """Reads the test file at `path` of an output."""
    settings = yaml.load(files[path], yaml.CSafeLoader)
    paths = [posixpath.normpath(f"{path}/../{relative}") for relative in settings.pop("rule_files")]
    rules = tuple(rule for rule_file in paths for rule in rules_in(files[rule_file]))
    cases = [Case(path, settings, test, rules) for test in settings.pop("tests")]
    for case in cases:
        exprs = [expectation["expr"] for expectation in case.test["promql_expr_test"]]
        named = {expectation["alertname"] for expectation in case.test.get("alert_rule_test", ())}
        if named - {case.alert} or not all(_reads_only(expr, case.alert) for expr in exprs):
            raise ValueError(f"{path} has an expectation about more than its alert, so no rule may be left out of it.")
    return cases


def _reads_only(expr: str, alert: str) -> bool:
    return len(parse(expr).selectors) == 1 and f'ALERTS{{alertname="{alert}"' in expr


@cache
def rules_in(text: bytes) -> list[Rule]:
    groups = yaml.load(text, yaml.CSafeLoader)["groups"]
    return [Rule(group, rule) for group in groups for rule in group.pop("rules")]


def run(cases: Sequence[Case], promtool: str = "promtool") -> subprocess.CompletedProcess[str]:
    """Runs the cases in one call of promtool. It names a case that fails by its file and its own name."""
    with servers.scratch() as folder:
        servers.unpack(dict(_files(cases)), folder)
        tests = [f"{number}.json" for number in range(len(cases))]
        return programs.run(promtool, "test", "rules", *tests, cwd=folder, timeout=3600)


def _files(cases: Iterable[Case]) -> Iterator[tuple[str, bytes]]:
    for number, case in enumerate(cases):
        by_group = groupby(case.rules, lambda rule: rule.group)
        groups = [group | {"rules": [rule.data for rule in rules]} for group, rules in by_group]
        test = case.test | {"name": f"{case.path}: {case.test['name']}"}
        yield f"{number}-rules.json", servers.as_json({"groups": groups})
        yield (
            f"{number}.json",
            servers.as_json(case.settings | {"rule_files": [f"{number}-rules.json"], "tests": [test]}),
        )
