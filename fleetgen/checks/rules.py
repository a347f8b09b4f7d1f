"""Refuses rules that share a name or read themselves, and warns of alerts that cannot work as meant."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import Alert, Metric, Record
from fleetgen.plan.alerts import alert_settings
from fleetgen.plan.later_names import LATER_ALERTS, LATER_METRICS
from fleetgen.plan.model import Plan, Rule, RuleSet
from fleetgen.plan.ordering import rules_in_order
from fleetgen.problems import Check, Problem
from fleetgen.promql.tree import ABSENCES, COMPARISONS, Aggregate, Binary, Call, walk

DUPLICATE = Check("rule/duplicate", "Two rules or metrics of one name would overwrite, or be added to, each other.")
NOW_BUILT_IN = Check(
    "rule/now-built-in", "fleetgen has gained an alert or a metric whose name the spec already uses.", warning=True
)
ORDER = Check("rule/order", "A record that reads itself, or a record that is made from it, sees an old value.")
NO_CONDITION = Check(
    "rule/no-condition", "An alert fires for every series that its query returns, whatever the value.", warning=True
)
FRAGILE = Check(
    "rule/fragile", "`topk` picks other series as values change, which restarts an alert's `for`.", warning=True
)
NO_INPUT = Check("rule/no-input", "A rule that could never have a result is not emitted.", warning=True)
ALWAYS_ABSENT = Check(
    "rule/always-absent", "A test for the absence of a metric that a cluster never has is true for ever.", warning=True
)

_FILTERS = COMPARISONS | {"and", "unless"}


def problems(plan: Plan) -> Iterator[Problem]:
    yield from _duplicates(plan)
    yield from _dropped(plan)
    yield from _always_absent(plan)
    for rule_set in plan.rule_sets.values():
        yield from _order(rule_set)
        for rule in rule_set.rules:
            if isinstance(rule.declared, Alert):
                yield from _condition(rule)


def _duplicates(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters:
        # Records are taken from the plan, where those of several vendors, or of several clusters, have become one.
        declared = [
            *(entry for entry in cluster.context.declarations if not isinstance(entry, Record)),
            *(rule.declared for rule_set in (cluster, plan.hub) for rule in rule_set.rules),
        ]
        named = dict.fromkeys(entry for entry in declared if isinstance(entry, Metric | Record | Alert))
        first: dict[str, Metric | Record | Alert] = {}
        for entry in named:
            if isinstance(entry, Alert) and entry.custom and entry.name in LATER_ALERTS:
                cause = f"your {entry.name} takes the place of fleetgen's alert of that name"
                yield NOW_BUILT_IN(entry.at, cause, "Rename yours to have both, or remove it.")
            if (other := first.setdefault(entry.name, entry)) is entry:
                continue
            if entry.name in LATER_METRICS:
                cause = f"fleetgen collects {entry.name} itself, and takes only the labels from your declaration"
                yield NOW_BUILT_IN(entry.at or other.at, cause, "Remove it, unless your queries need those labels.")
            else:
                fix = "Choose another name. A metric that fleetgen has already can be read without declaring it."
                yield DUPLICATE(entry.at or other.at, f"fleetgen has a metric or rule called {entry.name} already", fix)


def _dropped(plan: Plan) -> Iterator[Problem]:
    """The spec's own rules that no cluster evaluates. What an exporter's fields leave out has its own warning."""
    accounted = {rule.name for cluster in plan.clusters for rule in cluster.rules}
    accounted |= {lost.name for cluster in plan.clusters for lost in cluster.left_out}
    declared = (entry for cluster in plan.clusters for entry in cluster.context.declarations)
    for entry in dict.fromkeys(rule for rule in declared if isinstance(rule, Record | Alert) and rule.custom):
        if entry.name in accounted or any(problem.at == entry.at for problem in plan.problems):
            continue
        if isinstance(entry, Record) or any(v.enabled for c in plan.clusters for v in alert_settings(entry, c.context)):
            fix = "Read `cluster:` records for `fleet:` ones, or give the spec the prices or sources that it needs."
            yield NO_INPUT(entry.at, f"{entry.name} is left out, because no cluster has the metrics that it reads", fix)


def _always_absent(plan: Plan) -> Iterator[Problem]:
    clusters: dict[tuple[Record | Alert, str], dict[str, None]] = {}
    for cluster in plan.clusters:
        for rule in (rule for rule in cluster.rules if rule.declared.custom):
            for metric in rule.query.always_absent(cluster.can_have):
                clusters.setdefault((rule.declared, metric), {})[cluster.name] = None
    for (declared, metric), names in clusters.items():
        yield ALWAYS_ABSENT(
            declared.at,
            f"{declared.name} always finds {metric} absent in {', '.join(names)}, where the spec does without it",
            "Give the spec the prices, sources or exporter fields that the metric needs, or remove the test.",
        )


def _order(rule_set: RuleSet) -> Iterator[Problem]:
    waiting = set(rule_set.records)
    for rule in rules_in_order(list(rule_set.rules)):
        if isinstance(rule.declared, Record) and rule.declared.reads_itself:
            waiting.discard(rule.name)
        for name in sorted(waiting.intersection(rule.inputs)):
            fix = "A record cannot read itself." if name == rule.name else "Record one of the two from something else."
            yield ORDER(
                rule.declared.at or rule_set.records[name].declared.at,
                f"{rule.name} reads {name}, which is recorded from it",
                fix,
            )
        waiting.discard(rule.name)


def _condition(rule: Rule) -> Iterator[Problem]:
    nodes = list(walk(rule.query.root))
    filters = (
        (isinstance(node, Binary) and node.operator in _FILTERS and not node.boolean)
        or (isinstance(node, Call) and node.function in ABSENCES)
        for node in nodes
    )
    if not any(filters):
        yield NO_CONDITION(
            rule.declared.at, f"{rule.name} has no condition", "Compare it with a value, without `bool`."
        )
    for node in nodes:
        # Picking the newest series by timestamp(), as `$teams` and `$pools` do, is stable.
        picks = isinstance(node, Aggregate) and node.operator in ("topk", "bottomk")
        if picks and not any(isinstance(inner, Call) and inner.function == "timestamp" for inner in walk(node)):
            yield FRAGILE(
                rule.declared.at, f"{rule.name} picks its series by rank", "Compare with a threshold instead."
            )
