"""Checks an output as `fleetgen test` does, without repeating an evaluation that has passed already.

A case of an emitted promtool file asserts two things: that its expectations hold, and that no rule of the groups that
it loads fails on its series. Two evaluations of a rule are the same if they agree, byte for byte, in

- the rule and its group's settings, and likewise each rule that it reads through, in the same order;
- the input series of every metric that one of those rules reads or writes;
- the settings of the test, and the time of its last expectation.

Each case is run with its alert, with each rule whose evaluation has not passed in this process, and with what those
read through. So every expectation is checked, and every evaluation is made at least once.
"""

import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

from fleetgen.commands.test.verify import verify
from fleetgen.durations import seconds
from scripts.emitted_tests import cases_of, is_test_file, read_through, run

EVERY_CASE = os.environ.get("FLEETGEN_EVERY_CASE")
CONSTANT = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\w:])\d[\d.e]*[smhd]?')  # a string, a number or a duration

_passed = set()


def failures(files, on_every_input=True):
    """Returns what promtool and amtool have against an output's rules, tests and Alertmanager configurations.

    Without `on_every_input`, a rule that no expectation of a case depends on is evaluated on one case's series only,
    and a case is left out if it has passed on an output of the same `traits`. FLEETGEN_EVERY_CASE leaves none out.
    """
    checked = verify({path: data for path, data in files.items() if not is_test_file(path)})
    found = [outcome.problem.cause for outcome in checked if outcome.problem]
    cases, seen = [], set(_passed)
    for path in filter(is_test_file, files):
        for case in cases_of(files, path):
            keys = evaluations(case) if on_every_input else {rule: rule.text for rule in case.rules}
            new = [rule for rule in keys if keys[rule] not in seen]
            if on_every_input or EVERY_CASE or new or not traits(case) <= seen:
                cases.append(case.narrowed_to([*case.alerting_rules, *new]))
            seen.update(keys.values(), () if on_every_input else traits(case))
    count = min(os.cpu_count(), len(cases))
    with ThreadPoolExecutor() as pool:
        results = pool.map(run, [cases[start::count] for start in range(count)])
        found += [result.stdout + result.stderr for result in results if result.returncode]
    if not found:
        _passed.update(seen)
    return found


def traits(case):
    """Returns what sets a case apart, short of a spec's names and numbers: its alert's shape, and the metrics read."""
    shapes = (CONSTANT.sub("_", rule.data["expr"]) for rule in case.alerting_rules)
    metrics = (metric for rule in case.narrowed_to(case.alerting_rules).rules for metric in rule.reads)
    return {(case.alert, case.test["name"], trait) for trait in (*shapes, *metrics)}


def evaluations(case):
    """Returns, for each rule of a case, a digest of all that decides how its evaluation goes."""
    expecting = "promql_expr_test", "alert_rule_test"
    settings = {key: value for key, value in case.test.items() if key not in ("name", "input_series", *expecting)}
    times = {expectation["eval_time"] for key in expecting for expectation in case.test.get(key, ())}
    common = json.dumps([case.settings["evaluation_interval"], settings, max(map(seconds, times))])
    inputs = [(series["series"].partition("{")[0], json.dumps(series)) for series in case.test["input_series"]]

    def digest(rule):
        rules = read_through(case.rules, (rule,))
        metrics = {metric for other in rules for metric in (other.writes, *other.reads)}
        parts = [common, *(other.text for other in rules), *(text for metric, text in inputs if metric in metrics)]
        return hashlib.sha256("\n".join(parts).encode()).digest()

    return {rule: digest(rule) for rule in case.rules}
