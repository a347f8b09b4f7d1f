"""The hosted rules as mimirtool's file, and the README's step that loads it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE, format_duration
from fleetgen.model import Alert
from fleetgen.plan.hosted.lag import lags
from fleetgen.plan.model import Plan, RuleGroup
from fleetgen.plan.rule_format import group_data
from fleetgen.spec.sections.alloy import GRAFANA_CLOUD
from fleetgen.spec.sections.receivers import WATCHDOG
from fleetgen.spec.sections.ruler import hosted_clusters, ruler_of
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Data, DataFile, Note, Step

RULES_PATH = "hosted/rules.yaml"


def planned_groups(plan: Plan) -> list[RuleGroup]:
    """The groups of every `alloy` cluster, and then the fleet's."""
    return [group for rule_set in plan.hosted.values() for group in rule_set.groups]


def groups(plan: Plan) -> Iterator[Data]:
    """All the groups that the ruler gets.

    Each states its offset, since the differences between offsets must not depend on the tenant's own setting. None has
    a `limit`, which a host may refuse.
    """
    delay = ruler_of(plan.fleet).delay
    for group in planned_groups(plan):
        data = group_data(group)
        offset = format_duration(delay + group.settle)
        yield {"name": data["name"], "interval": data["interval"], "query_offset": offset, "rules": data["rules"]}
    if WATCHDOG.of(plan.fleet):
        annotations = {"summary": "This alert always fires, to show that the ruler and Alertmanager work."}
        rule = {"alert": "Watchdog", "expr": "vector(1)", "labels": {"severity": "none"}, "annotations": annotations}
        yield {"name": names.group_name("watchdog.fleet"), "interval": "1m", "rules": [rule]}


def artifacts(plan: Plan) -> Iterator[Artifact]:
    # With one namespace for the whole fleet, `sync` also removes the groups of a cluster that has left the spec.
    namespace, loaded = names.object_name(plan.fleet.name), list(groups(plan))
    yield DataFile(RULES_PATH, {"namespace": namespace, "groups": loaded})
    text = (
        "Do this once for all `alloy` clusters, and after each build. Set `MIMIR_ADDRESS` to the ruler's URL, with no "
        "path, and `MIMIR_TENANT_ID` and `MIMIR_API_KEY` to a login that may write rules. `sync` loads the "
        f"{len(loaded)} groups, and removes those that have left the output. Never run it without `--namespaces`: it "
        "would delete all the tenant's other rules."
    )
    if ruler_of(plan.fleet).store == GRAFANA_CLOUD:
        text += " The stack must have data source-managed rules, which Grafana Cloud no longer gives to new stacks."
    commands = (f"mimirtool rules {verb} --namespaces={namespace} {RULES_PATH}" for verb in ("diff", "sync"))
    yield Step(hosted_clusters(plan.fleet)[0].name, 80, "Load the rules into the hosted ruler", text, tuple(commands))
    yield Note(GOOD_TO_KNOW, _delays(plan))
    yield Note("Uninstall", f"In the hosted ruler.\n\n```sh\nmimirtool rules delete-namespace {namespace}\n```")


def _delays(plan: Plan) -> str:
    def minutes(lag: int) -> int:
        return math.ceil((delay + lag) / MINUTE)

    delay, found = ruler_of(plan.fleet).delay, lags(plan)
    text = f"The hosted ruler runs {format_duration(delay)} behind, and each read from another group adds to that."
    if totals := [lag for rule, lag in found.items() if rule.name == "fleet:gpus_busy:sum"]:
        text += f" At worst, a sample reaches the fleet's totals after {minutes(max(totals))} minutes."
    if alerts := [lag for rule, lag in found.items() if isinstance(rule.declared, Alert)]:
        text += (
            f" At worst, an alert's `for` starts {minutes(min(alerts))} to {minutes(max(alerts))} minutes "
            "after the sample, depending on the alert."
        )
    return text
