"""What the optional sources read, against tables of what upstream publishes.

The simulator takes its names from the packs, so it cannot find a wrong one. The tables were taken from upstream alone.
In `upstream_metrics.csv`, `values` has the values of the labels that are worth matching (some of them, where there are
many), and `bits` a counter's width. `evidence` says what was read in `file`; what it calls secondary was not read in
upstream itself, but in notes on it. Cooling has no rows, since the spec names its metrics.
"""

import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest

from fleetgen import names
from fleetgen.model import Alert, Metric
from fleetgen.packs.sources.inference.keys import BUCKET_BOUNDS
from fleetgen.promql.tree import RATES, Binary, Literal, Matcher, Select, walk
from tests.support import compiled, manifests
from tests.support.factory import RACKS, SOURCE_SETTINGS, factory, only

PACKS = {
    *("host", "fabric", "storage-nfs", "storage-lustre", "storage-vast", "bmc"),
    *("rack-power", "cooling", "scheduler", "inference", "tokens", "training"),
}
OUR_LABELS = {"job", "node"}  # relabeling sets them


def table(name):
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def published():
    """The table's rows by series name. A histogram is three counters."""
    for row in table("upstream_metrics.csv"):
        values = (entry.partition("=") for entry in row["values"].split(";") if entry)
        row |= {"labels": set(row["labels"].split()), "values": {label: text.split("|") for label, _, text in values}}
        if row["type"] != "histogram":
            yield row["metric"], row
            continue
        for suffix, more in (("bucket", {"le"}), ("sum", set()), ("count", set())):
            yield f"{row['metric']}_{suffix}", row | {"type": "counter", "labels": row["labels"] | more}


FACTS = dict(published())


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Every source, and every make of BMC and PDU."""
    data, redfish = factory(), {"protocol": "redfish", "exporter": "idrac:9348", "address_label": "bmc"}
    for module in ("servertech_sentry4", "raritan", "raritan_pdu2"):
        power = {"exporter": "snmp", "module": module, "watts_per_unit": 1, "racks": RACKS}
        data["clusters"][module.replace("_", "-")] = only(bmc=redfish, power=power)["clusters"]["dc1"]
    return compiled(tmp_path_factory.mktemp("facts"), data)


def source_rules(cluster):
    declared = [entry for pack in cluster.context.packs if pack.name in PACKS for entry in pack.declarations]
    return [rule for rule in cluster.rules if rule.declared in declared]


@pytest.fixture(scope="module")
def reads(result):
    """Each scraped metric that a source declares or reads, with its selectors and its scrape's label filters."""
    assert {pack.name for pack in result.plan.clusters[0].context.packs} >= PACKS
    found = {}
    for cluster in result.plan.clusters:
        own = (entry for pack in cluster.context.packs if pack.name in PACKS for entry in pack.declarations)
        for metric in (entry for entry in own if isinstance(entry, Metric)):
            found.setdefault(metric, set())
        scraped = {metric.name: metric for metric in cluster.scraped}
        for selector in (selector for rule in source_rules(cluster) for selector in rule.query.selectors):
            if selector.metric != "up" and (metric := scraped.get(selector.metric)):
                found.setdefault(metric, set()).add(selector)
                kept = metric.source.scrape(cluster.context).keep_labels if metric.source.scrape else {}
                filters = (Matcher(label, "=", v) for label in metric.labels for v in kept.get(label, ()))
                found[metric].add(Select(metric.name, tuple(filters)))
    return {metric: selectors for metric, selectors in found.items() if not metric.custom}


def mismatches(metric, selectors):
    """How a metric and its selectors differ from the table. The planner refuses a label that is not declared."""
    if not (fact := FACTS.get(metric.name)):
        return [f"upstream has no {metric.name}"]
    found = [f"{metric.name} has no label {label}" for label in set(metric.labels) - fact["labels"]]
    if (metric.source.name, metric.kind) != (fact["source"], fact["type"]):
        found.append(f"{metric.name} is a {fact['type']} of {fact['source']}")
    for selector in selectors:
        if selector.function in RATES and fact["type"] != "counter":
            found.append(f"{metric.name} has no rate")
        for matcher in selector.matchers:
            allow_listed = metric.name == "kube_pod_labels" and matcher.label.startswith("label_")
            if matcher.label not in fact["labels"] | OUR_LABELS and not allow_listed:
                found.append(f"{metric.name} has no label {matcher.label}")
            if values := fact["values"].get(matcher.label):
                patterns = matcher.value.split("|") if "~" in matcher.operator else [re.escape(matcher.value)]
                unknown = (p for p in patterns if not any(re.fullmatch(p, value) for value in values))
                found += [f"{metric.name} has no {matcher.label} {pattern}" for pattern in unknown]
    return found


def test_what_the_sources_read_is_what_upstream_publishes(reads):
    assert [found for metric, selectors in reads.items() for found in mismatches(metric, selectors)] == []


def test_the_table_has_no_row_that_nothing_reads(reads):
    assert {FACTS[metric.name]["metric"] for metric in reads} == {row["metric"] for row in FACTS.values()}


def test_any_other_name_type_label_or_matched_value_is_a_mismatch(reads):
    for metric, selectors in reads.items():
        assert mismatches(replace(metric, name=f"{metric.name}x"), selectors)
        assert mismatches(replace(metric, kind="gauge" if metric.kind == "counter" else "counter"), selectors)
        for label in metric.labels:
            assert mismatches(replace(metric, labels=(f"{label}x",)), selectors)
        for matcher in (matcher for selector in selectors for matcher in selector.matchers):
            if matcher.label in FACTS[metric.name]["values"]:
                assert mismatches(metric, [Select(metric.name, (replace(matcher, value=f"{matcher.value}x"),))])


def test_each_narrow_counter_is_watched_at_its_highest_value(result):
    query = result.plan.clusters[0].records["port:fabric_counter_full:info"].query
    comparisons = (node for node in walk(query.root) if isinstance(node, Binary) and isinstance(node.right, Literal))
    narrow = {name: int(row["bits"]) for name, row in FACTS.items() if row["bits"] not in ("", "64")}
    assert {node.left.metric: node.right.value for node in comparisons} == {n: 2**b - 1 for n, b in narrow.items()}


@pytest.mark.parametrize(
    ("key", "histogram"),
    [
        ("ttft_seconds", "time_to_first_token_seconds"),
        ("inter_token_seconds", "inter_token_latency_seconds"),
        ("inter_token_seconds", "request_time_per_output_token_seconds"),
    ],
)
def test_the_latency_targets_on_offer_are_vllms_buckets(key, histogram):
    assert list(BUCKET_BOUNDS[key]) == list(map(float, FACTS[f"vllm:{histogram}_bucket"]["values"]["le"][:-1]))


def monitor(result, source):
    monitors = (found for found in manifests(result) if found["kind"].endswith("Monitor"))
    return next(found["spec"] for found in monitors if found["metadata"]["name"] == f"fleetgen-{source}")


def ports(spec):
    return [endpoint["port"] for endpoint in spec.get("endpoints") or spec["podMetricsEndpoints"]]


@pytest.mark.parametrize("row", table("upstream_targets.csv"), ids=lambda row: row["source"])
def test_the_monitors_select_what_upstream_installs(result, row):
    spec = monitor(result, row["source"])
    assert row["port"] in ports(spec)
    if labels := dict(pair.split("=") for pair in row["selector"].split()):
        wanted = {key: [value] for key, value in spec["selector"].get("matchLabels", {}).items()}
        wanted |= {entry["key"]: entry["values"] for entry in spec["selector"].get("matchExpressions", ())}
        assert all(labels.get(key) in values for key, values in wanted.items())
    if row["queue_label"]:
        cluster = next(cluster for cluster in result.plan.clusters if cluster.name == "dc1")
        assert names.state_label(row["queue_label"]) in cluster.records["pod:gpu_wait_seconds:max"].expr


def test_a_port_that_the_spec_names_is_the_only_one(tmp_path):
    result = compiled(tmp_path, only(inference=SOURCE_SETTINGS["inference"] | {"port": "http"}))
    assert ports(monitor(result, "vllm")) == ["http"]


# The programs that a server's Linux or the reader's own machine has, and the package of each of the others.
AT_HAND = {"kubectl", "cat", "ls", "top", "head", "grep", "free", "dmesg", "sh"}
PACKAGES = {
    **dict.fromkeys(("ibstat", "sminfo", "iblinkinfo", "perfquery"), "infiniband-diags"),
    **dict.fromkeys(("iostat", "pidstat"), "sysstat"),
    **dict.fromkeys(("lctl", "lfs"), "client utilities"),
    "mlxlink": "MFT",
    "ibdiagnet": "ibutils2",
    "nfsiostat": "nfs-utils",
    "ipmitool": "ipmitool",
    "py-spy": "py-spy",
}


def test_a_runbook_says_what_to_install_for_its_commands(result):
    cluster, seen = next(cluster for cluster in result.plan.clusters if cluster.name == "dc1"), set()
    for alert in (rule.declared for rule in source_rules(cluster) if isinstance(rule.declared, Alert)):
        name, text = alert.name, f"{alert.runbook.confirm}\n{alert.runbook.act}"
        script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
        programs = {*re.findall(r"(?:^|\| | -- )(\w[\w-]*)", script, re.MULTILINE)}
        programs |= PACKAGES.keys() & set(re.findall(r"`([\w-]+)[ `]", text))
        for program in programs - AT_HAND:
            assert re.search(f"(?i)install[^.]*{PACKAGES[program]}", text), (name, program)
        assert "kubectl top" not in text, "the stack has no metrics-server"
        assert not re.search(r"port-forward.*\n.", script), "a port-forward never returns"
        seen |= programs
    assert seen >= PACKAGES.keys()
