"""What a stack cannot honour is refused at its line, and a mix of stacks meets in one store or is refused."""

import pytest
import yaml

from fleetgen.commands.diff.changes import changes
from tests.support import POOL, compiled, refusal, spec

POOLS = "pools: {train: {model: h100, nodes: 1, gpus_per_node: 4}}"
STORE = "{url: 'https://mimir.example.com/api/v1/push'}"
REMOTE = f"retention: {{backend: remote_write, datasource: mimir, remote_write: {STORE}}}"
HUB = "hub: {cluster: a, url: 'https://hub.example.com', auth: {token: {secret: hub, key: token}}}"
STACKS = {
    "managed": "{mode: managed}",
    "plain": "{mode: plain}",
    "alloy": "{mode: alloy, destination: {store: mimir, url: 'https://mimir.example.com/api/v1/push'}}",
}


def fleet(stacks, *more):
    """A spec with a line for each cluster, from line 4 on, and then these lines."""
    clusters = (
        f"  {name}: {{stack: {STACKS.get(each, each)}, {POOLS}}}" for name, each in zip("ab", stacks, strict=False)
    )
    return "\n".join(["version: 1", "name: lab", "clusters:", *clusters, *more, ""])


@pytest.mark.parametrize(
    ("text", "check", "at"),
    [
        (fleet(["{mode: plain, values: {a: 1}}"]), "plain-keys", "values"),
        (fleet(["{mode: plain, release: obs}"]), "plain-keys", "release"),
        (fleet(["{mode: plain, labels: {a: b}}"]), "plain-keys", "labels"),
        (fleet(["{plain: {retention: 30d}}"]), "plain-keys", "plain"),
        (fleet(["{mode: plain, plain: {retention: 30d}}"], REMOTE), "plain-keys", "retention: 30d"),
        (fleet(["plain"], "retention: {raw: 30d}"), "needs-operator", "retention"),
        (fleet(["alloy"], "retention: {raw: 30d}"), "needs-operator", "retention"),
        (fleet(["managed", "plain"], HUB, "retention: {backend: thanos}"), "needs-operator", "retention"),
        (fleet(["plain", "managed"], HUB), "needs-operator", "a, url"),
        (fleet(["plain"], REMOTE, "hub: {cluster: a, rule_labels: {a: b}}"), "needs-operator", "a, rule_labels"),
        (fleet(["plain"], "teams: {ml: {namespaces: ml}}", "isolation: {}"), "needs-operator", "isolation"),
        (fleet(["alloy"], REMOTE.replace("//mimir", "//other")), "second-store", "remote_write: {"),
        (fleet([STACKS["alloy"].replace("{mode", "{prometheus_url: 'http://a', mode")]), "no-effect", "prometheus_url"),
        (fleet(["managed", "plain"]), "mixed", "plain"),
        (fleet(["alloy", "plain"]), "mixed", "plain"),
        (fleet(["alloy", "managed"], REMOTE), "mixed", "managed"),
        (fleet(["alloy", "managed"], REMOTE, "hub: {cluster: b}"), "mixed", "b}"),
        (
            fleet(["alloy", "plain"], REMOTE.replace("//mimir", "//other"), "hub: {cluster: a}"),
            "mixed",
            "remote_write: {",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_what_cannot_be_honoured_is_refused_where_the_spec_says_it(tmp_path, text, check, at):
    (problem,) = (problem for problem in refusal(tmp_path, text) if problem.id.startswith("stack/"))
    assert problem.id == f"stack/{check}"
    assert text.splitlines()[problem.at.line - 1][problem.at.column - 1 :].startswith(at)


def prometheus(result):
    return yaml.safe_load(result.files["clusters/b/prometheus.yml"])


def test_a_plain_cluster_sends_to_the_hub_which_alone_has_the_dashboards_and_the_fleets_rules(tmp_path):
    result = compiled(tmp_path, fleet(["managed", "plain"], HUB, "retention: {raw: 7d}"))
    writes = {write["url"]: write for write in prometheus(result)["remote_write"]}
    assert sorted(writes) == [f"https://hub.example.com/{tier}/api/v1/write" for tier in ("1h", "5m", "live")]
    live = writes["https://hub.example.com/live/api/v1/write"]
    assert "cluster:gpus_installed:sum" in live["write_relabel_configs"][0]["regex"].split("|")
    assert live["authorization"] == {"credentials_file": "/etc/fleetgen/secrets/hub/token"}
    assert not any("fleet/" in path for path in prometheus(result)["rule_files"])
    assert not any(path.startswith("clusters/b/grafana/") for path in result.files)
    assert "fleet/manifests/receiver-live.yaml" in result.files
    runbook = result.files["runbooks/GPURuleGroupSlow.md"].decode()
    assert runbook.index("In `a`:") < runbook.index("kubectl port-forward") < runbook.index("In `b`:")


def test_beside_an_alloy_cluster_the_others_send_what_the_hosted_rules_read(tmp_path):
    result = compiled(tmp_path, fleet(["alloy", "plain"], REMOTE, "hub: {cluster: a}"))
    (write,) = prometheus(result)["remote_write"]
    assert write["url"] == "https://mimir.example.com/api/v1/push"
    hosted = yaml.safe_load(result.files["hosted/rules.yaml"])["groups"]
    (total,) = (rule for group in hosted for rule in group["rules"] if rule.get("record") == "fleet:gpus_installed:sum")
    assert 'cluster:gpus_installed:sum{cluster=~"a|b"}' in total["expr"]
    assert "cluster:gpus_installed:sum" in write["write_relabel_configs"][0]["regex"].split("|")
    assert not any(path.startswith(("fleet/manifests/", "clusters/b/grafana/")) for path in result.files)


def test_a_metric_that_no_job_scrapes_gets_a_warning_until_the_spec_names_the_users_jobs(tmp_path):
    custom = "custom: {metrics: {depth: {series: 1}}, records: {'cluster:depth:max': {expr: max(depth), series: 1}}}"
    own_jobs = "{mode: plain, plain: {scrape_config_files: /etc/prometheus/*.yaml}}"
    found = [[w.id for w in compiled(tmp_path, fleet([stack], custom)).warnings] for stack in ("plain", own_jobs)]
    assert ["stack/unscraped-metric" in ids for ids in found] == [True, False]


def test_diff_says_what_a_reload_or_another_stack_takes(tmp_path):
    def said(before, after):
        found = changes(compiled(tmp_path, before), compiled(tmp_path, after))
        return " ".join([*found.risks, *found.others["Output"]])

    plain = fleet(["plain"])
    shorter = said(plain, fleet(["{mode: plain, plain: {retention: 5d}}"]))
    assert "restarted with `--storage.tsdb.retention.time=5d`. What is older, back to 15d, is deleted" in shorter
    assert "reloaded" not in shorter
    assert "Prometheus in `a` must be given its new files" in said(plain, fleet(["plain"], "team_label: team"))
    assert "goes from `managed` to `plain`" in said(fleet(["managed"]), plain)


def test_two_label_keys_that_kube_state_metrics_gives_one_name_get_a_warning(tmp_path):
    pools = {"a": POOL | {"selector": {"gpuPool": "a"}}, "b": POOL | {"selector": {"gpu-pool": "b"}}}
    (found,) = (w for w in compiled(tmp_path, spec(pools)).warnings if w.id == "labels/conflict")
    assert "`gpu-pool` and `gpuPool` are both published as `label_gpu_pool`" in found.cause
