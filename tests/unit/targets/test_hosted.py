"""What a hosted stack gets: rules that fit its ruler, read only their cluster, and still add up."""

import re
from collections import Counter

import pytest
import yaml

from fleetgen.durations import seconds
from fleetgen.model import Alert
from fleetgen.plan.hosted.lag import skews
from fleetgen.promql.tree import Matcher, parse
from tests.support.specs import POOL, compiled, hosted, refusal, spec

LEVELS = ("pod", "node", "namespace", "team", "pool", "cluster", "fleet")
TERMS = "installed|allocated|free|unavailable|busy|stranded|unmeasured|idle"


def groups_of(result):
    return yaml.load(result.files["hosted/rules.yaml"], yaml.CSafeLoader)["groups"]


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """A cluster with every provider and a price, whose ledger is thus the largest there is."""
    pools = {
        kind: POOL | {"allocation": kind, "selector": {"pool": kind}, "cost_per_gpu_hour": 2}
        for kind in ("dra", "hami", "kai")
    }
    data = hosted(
        pools | {"train": POOL},
        receivers={"ops": {"webhook": {"url": "https://example.com/hook"}}},
        notify="ops",
        watchdog="ops",
    )
    return compiled(tmp_path_factory.mktemp("hosted"), data)


@pytest.fixture(scope="module")
def groups(rich):
    return groups_of(rich)


def test_every_rule_is_loaded_once_in_groups_within_the_default_limits(rich, groups):
    planned = Counter(rule.name for rule_set in rich.plan.rule_sets.values() for rule in rule_set.rules)
    loaded = Counter(rule.get("record") or rule["alert"] for group in groups for rule in group["rules"])
    assert loaded == planned + Counter(["Watchdog"])
    assert max(len(group["rules"]) for group in groups) <= 20
    assert len({group["name"] for group in groups}) == len(groups) <= 20


def test_the_files_that_are_tested_have_the_groups_that_are_loaded(rich, groups):
    tested = [yaml.load(rich.files[path], yaml.CSafeLoader)["groups"][0] for path in rich.files if "/rules/" in path]
    assert {group["name"]: group["rules"] for group in tested} == {
        group["name"]: group["rules"] for group in groups[:-1]
    }


def test_every_selector_names_the_cluster(groups):
    selectors = [s for group in groups for rule in group["rules"] for s in parse(rule["expr"]).selectors]
    ours = {Matcher("cluster", "=", "east"), Matcher("cluster", "=~", "east")}
    assert selectors
    assert [selector.text for selector in selectors if not ours & set(selector.matchers)] == []


def test_every_query_in_the_text_of_an_alert_names_the_cluster(groups):
    text = " ".join(
        text for group in groups for rule in group["rules"] for text in rule.get("annotations", {}).values()
    )
    queries = re.findall(r"printf `([^`]*)`", text)
    assert len(queries) == len(re.findall(r"\| query\b", text)) > 30
    assert 'gpu:missing:info{cluster="east", node=%[1]q}' in queries
    selectors = [s for query in queries for s in parse(re.sub(r"%\[\d\]q", '"x"', query)).selectors]
    assert [s.text for s in selectors if Matcher("cluster", "=", "east") not in s.matchers] == []


@pytest.mark.parametrize("level", LEVELS)
def test_a_levels_terms_share_a_group_that_reads_only_finished_evaluations(groups, level):
    writer = {rule["record"]: group for group in groups for rule in group["rules"] if "record" in rule}
    homes = {
        group["name"]: group for name, group in writer.items() if re.fullmatch(f"{level}:gpus_({TERMS}):sum", name)
    }
    (home,) = homes.values()
    written = set()
    for rule in home["rules"]:
        for name in set(parse(rule["expr"]).metrics) & writer.keys():
            if writer[name] is home:
                assert name in written, f"{rule['record']} comes before {name}"
            else:
                assert seconds(home["query_offset"]) >= seconds(writer[name]["query_offset"]) + 30, name
        written.add(rule["record"])


def test_a_raised_limit_leaves_the_ledger_whole(tmp_path):
    groups = groups_of(compiled(tmp_path, hosted(ruler={"max_rules_per_group": 100, "delay": "2m"})))
    (home,) = [group for group in groups if any(rule.get("record") == "pod:gpus_busy:sum" for rule in group["rules"])]
    assert {f"{level}:gpus_busy:sum" for level in LEVELS[:-1]} <= {rule["record"] for rule in home["rules"]}
    assert seconds(home["query_offset"]) == 150


@pytest.mark.parametrize(
    ("ruler", "check", "limit", "key"),
    [
        ({"max_rules_per_group": 15}, "ruler/group-size", "ruler_max_rules_per_rule_group", "max_rules_per_group"),
        ({"other_groups": 60}, "ruler/groups", "ruler_max_rule_groups_per_tenant", "max_groups"),
    ],
)
def test_the_limit_that_a_refusal_names_is_enough(tmp_path, ruler, check, limit, key):
    (problem,) = refusal(tmp_path, hosted(ruler=ruler))
    value = int(re.search(f"`{limit}` to (\\d+)", problem.fix)[1])
    assert problem.id == check
    groups = groups_of(compiled(tmp_path, hosted(ruler=ruler | {key: value})))
    assert value == (len(groups) + 60 if key == "max_groups" else max(len(group["rules"]) for group in groups))


def test_clusters_that_disagree_and_a_delay_beyond_the_lookback_are_refused(tmp_path):
    data = hosted(clusters=("east", "west"), ruler={"delay": "3m"})
    data["clusters"]["west"]["stack"]["ruler"]["delay"] = "1m"
    assert {problem.id for problem in refusal(tmp_path, data)} == {"ruler/delay", "ruler/disagrees"}


def test_each_alert_on_a_state_waits_longer_than_its_inputs_can_disagree(rich):
    alerts = {rule: skew for rule, skew in skews(rich.plan).items() if isinstance(rule.declared, Alert)}
    on_events = {"GPUXidApplication", "GPUJobHitByFault"}
    assert {rule.name for rule, skew in alerts.items() if skew and rule.for_ <= skew} == on_events


def test_a_for_that_is_shorter_than_the_lag_is_warned_of(tmp_path, rich):
    overrides = {"GPUMissing": {"for": "1m"}, "GPUPCIeReplays": {"for": "1m"}}  # the second reads no other group
    warnings = compiled(tmp_path, hosted(alerts=overrides)).warnings
    (warning,) = [warning for warning in [*warnings, *rich.warnings] if warning.id == "ruler/short-for"]
    assert "GPUMissing" in warning.cause
    assert "GPUMissing" in warning.at.source_line


def test_every_sync_is_limited_to_the_fleets_namespace(rich):
    assert rich.files["hosted/rules.yaml"].decode().splitlines()[1] == "namespace: fleetgen-lab"
    syncs = re.findall("mimirtool rules sync.*", rich.files["README.md"].decode())
    assert syncs == ["mimirtool rules sync --namespaces=fleetgen-lab hosted/rules.yaml"]


def test_the_rulers_keys_on_another_stack_are_warned_of_and_change_nothing(tmp_path):
    result = compiled(tmp_path, spec(cluster={"stack": {"ruler": {"max_groups": 1}}}))
    assert "ruler/unused" in {warning.id for warning in result.warnings}
    assert "hosted/rules.yaml" not in result.files
