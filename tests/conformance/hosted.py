"""Judges the rules as a hosted ruler gets them: from mimirtool's file, with each group's offset.

The series are those that the case's cluster gives under kube-prometheus-stack.
"""

import json
from dataclasses import replace

import yaml

from tests.conformance.checks import checks_of
from tests.conformance.errors import OutputError
from tests.conformance.promtool import Query, evaluate

RULES_PER_GROUP, GROUPS = 20, 35  # Grafana Cloud's defaults
DELAY = 1  # The minutes that every group runs behind.
LAG = 4  # The minutes in which a sample reaches the fleet's totals, if each group runs just after those that it reads.
STACK = {"mode": "alloy", "destination": {"url": "https://mimir.example.com/api/v1/push", "store": "mimir"}}


def on_alloy(case):
    """Returns the case with each cluster of its spec on the `alloy` stack."""

    def edit(spec):
        if case.edit_spec:
            case.edit_spec(spec)
        for cluster in spec["clusters"].values():
            cluster["stack"] = json.loads(json.dumps(STACK))

    return replace(case, edit_spec=edit, checks_budget=False)


def sent_by(cluster, inputs):
    """Returns the input series of the cluster `east`, as another cluster would send them."""
    return [entry | {"series": entry["series"].replace('cluster="east"', f'cluster="{cluster}"')} for entry in inputs]


def answers(promtool, folder, inputs, queries, slowest=False):
    """Evaluates an output's hosted rules. With `slowest`, each group runs just before those that it reads."""
    groups = yaml.load((folder / "hosted/rules.yaml").read_text(encoding="utf-8"), yaml.CSafeLoader)["groups"]
    if len(groups) > GROUPS or any(len(group["rules"]) > RULES_PER_GROUP for group in groups):
        raise OutputError("The hosted rules are over Grafana Cloud's default limits.")
    return evaluate(promtool, "", groups[::-1] if slowest else groups, inputs, queries)  # no external labels


def problems(runner, case, promtool, slowest=False):
    """Lists what is wrong with the hosted rules, as the case judges them once they have had time to catch up.

    With `slowest` every figure is late, so only false alarms count.
    """
    hosted = on_alloy(replace(case, values={}, firing=(), quiet=()) if slowest else case)
    if slowest:
        hosted = replace(hosted, tolerated=[*case.tolerated, *(alerts.name for alerts in case.firing)])
    checks = list(checks_of(hosted, None))
    values, firing = len(hosted.values), len(hosted.firing)
    queries = [check.query for check in checks]
    late = [
        *(Query(minute + LAG, expr) for minute, expr in queries[:values]),
        *(Query(minute + LAG, f"max_over_time({expr}[{LAG}m30s])") for minute, expr in queries[values:][:firing]),
        *(Query(minute + DELAY, expr) for minute, expr in queries[values + firing :]),
    ]
    try:
        inputs = runner.series(replace(case, minutes=case.minutes + LAG))
        found = answers(promtool, runner.build(hosted), inputs, late, slowest)
    except OutputError as error:
        return [str(error)]
    return [problem for check, answer in zip(checks, found, strict=True) if (problem := check.problem(answer))]
