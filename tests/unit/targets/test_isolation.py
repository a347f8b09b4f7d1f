"""What `isolation` emits and refuses. The proxy itself runs in tests/e2e/test_dashboard_queries.py."""

import json

import pytest
import yaml

from fleetgen import names
from fleetgen.spec.stack import STACK_CHART
from tests.support import compiled, documents, manifests, refusal, spec
from tests.support.dashboards import ODD_TEAM, dashboards

TEAMS = {ODD_TEAM: {"namespaces": ["vision"]}, "speech": {"namespaces": ["speech"]}, "ads": {"namespaces": ["ads"]}}
PLACES = {"speech": {"org": 2}, "ads": {"namespace": "ads-tools"}}
ALLOW = {"namespaces": "ingress", "addresses": "10.0.0.0/8"}
ODD = names.slug(ODD_TEAM)
NAME = "app.kubernetes.io/name"


def two_clusters(west=None, **top):
    data = spec(teams=TEAMS, **top)
    data["clusters"]["west"] = data["clusters"]["east"] | (west or {})
    return json.loads(json.dumps(data))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = spec(teams=TEAMS, retention={}, isolation={"grafana": PLACES, "allow": ALLOW})
    return compiled(tmp_path_factory.mktemp("isolation"), data)


def of_kind(result, kind):
    return {o["metadata"]["name"]: o for o in manifests(result) if o["kind"] == kind}


def selects(selector, labels):
    wanted = [(key, [value]) for key, value in selector.get("matchLabels", {}).items()]
    wanted += [(term["key"], term["values"]) for term in selector.get("matchExpressions", ())]
    return all(labels.get(key) in values for key, values in wanted)


def may_reach(result, target, namespace, labels):
    """Whether the policies let a pod reach one with the labels `target`, in the stack's namespace."""
    policies = [
        p["spec"] for p in of_kind(result, "NetworkPolicy").values() if selects(p["spec"]["podSelector"], target)
    ]
    peers = [
        peer for policy in policies for rule in policy["ingress"] for peer in rule["from"] if "ipBlock" not in peer
    ]
    return not policies or any(
        selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": namespace})
        if "namespaceSelector" in peer
        else namespace == "monitoring" and selects(peer["podSelector"], labels)
        for peer in peers
    )


def test_a_team_reaches_its_proxy_and_nothing_else(result):
    proxies = {
        n.removeprefix("fleetgen-proxy-"): d["spec"]["template"]["metadata"]["labels"]
        for n, d in of_kind(result, "Deployment").items()
    }
    targets = proxies | {"prometheus": {NAME: "prometheus"}, "tier": {NAME: "prometheus", "prometheus": "fleetgen-1h"}}

    def reached(namespace, labels):
        return {name for name, target in targets.items() if may_reach(result, target, namespace, labels)}

    assert reached("ads-tools", {NAME: "grafana"}) == {"ads"}
    assert reached(f"grafana-{ODD}", {NAME: "grafana"}) == {ODD}
    assert reached("vision", {NAME: "grafana"}) == set()
    assert reached("monitoring", {NAME: "grafana"}) == {"speech", "prometheus", "tier"}
    assert reached("monitoring", proxies["ads"]) == reached("ingress", {}) == {"prometheus", "tier"}
    assert {"ipBlock": {"cidr": "10.0.0.0/8"}} in of_kind(result, "NetworkPolicy")["fleetgen-prometheus"]["spec"][
        "ingress"
    ][0]["from"]


def test_each_data_source_leads_through_the_teams_proxy_to_the_store_that_its_dashboard_wants(result):
    (values,) = documents(result, "clusters/east/values/grafana-ads.yaml")
    (in_org,) = of_kind(result, "ConfigMap")["fleetgen-proxy-speech"]["data"].values()
    stores = {"prometheus": "http://kps-kube-prometheus-stack-prometheus.monitoring.svc:9090"}
    stores["fleetgen-1h"] = "http://fleetgen-1h.monitoring.svc:9090"
    for team, org, given in (("ads", 1, values["datasources"]["fleetgen.yaml"]), ("speech", 2, yaml.safe_load(in_org))):
        name = f"fleetgen-proxy-{team}"
        pod = of_kind(result, "Deployment")[name]["spec"]["template"]
        service = of_kind(result, "Service")[name]["spec"]
        assert service["selector"] == pod["metadata"]["labels"]
        flags = [dict(arg.partition("=")[::2] for arg in container["args"]) for container in pod["spec"]["containers"]]
        assert {(own["--label"], own["--label-value"]) for own in flags} == {("team", team)}
        upstreams = {
            f"http://{name}.monitoring.svc{own['--insecure-listen-address']}": own["--upstream"] for own in flags
        }
        assert [f":{port['port']}" for port in service["ports"]] == [own["--insecure-listen-address"] for own in flags]
        assert {source["uid"]: upstreams[source["url"]] for source in given["datasources"]} == stores
        assert {source["orgId"] for source in given["datasources"]} == {org}
        variables = dashboards(result)[f"teams/{team}"]["templating"]["list"]
        assert {v["current"]["value"] for v in variables if v["type"] == "datasource"} == set(stores)


def test_each_grafana_is_given_the_teams_dashboard(result):
    grafana = result.deployment.values["east", STACK_CHART]["grafana"]
    (provider,) = grafana["dashboardProviders"]["fleetgen.yaml"]["providers"]
    config_map = grafana["dashboardsConfigMaps"][
        provider["options"]["path"].removeprefix("/var/lib/grafana/dashboards/")
    ]
    assert (provider["orgId"], list(of_kind(result, "ConfigMap")[config_map]["data"])) == (2, ["lab-teams-speech.json"])
    assert b"--set-file dashboards.team-ads.gpu.json=dashboards/teams/ads.json" in result.files["README.md"]
    assert "clusters/east/values/grafana-speech.yaml" not in result.files


def test_kubernetes_expands_nothing_in_a_teams_name(result):
    pod = of_kind(result, "Deployment")[f"fleetgen-proxy-{ODD}"]["spec"]["template"]["spec"]
    assert '--label-value=Équipe "Vision" $$cluster [[pod]] $$(HOME) a|b \\' in pod["containers"][0]["args"]


def test_it_changes_no_other_rule_and_no_dashboard_but_for_its_own_alert(result, tmp_path):
    plain = compiled(tmp_path, spec(teams=TEAMS, retention={}, isolation=False))
    assert not of_kind(plain, "NetworkPolicy")
    assert str(dashboards(plain)) == str(dashboards(result)).replace("|GPUTeamProxyDown", "")
    assert all(data == result.files[path] for path, data in plain.files.items() if "/rules/" in path)


def test_clusters_that_differ_get_proxies_of_their_own(tmp_path):
    alike = compiled(tmp_path, two_clusters(isolation=True)).files
    assert [path for path in alike if path.endswith("/team-ads.yaml")] == ["fleet/manifests/team-ads.yaml"]
    result = compiled(tmp_path, two_clusters({"stack": {"mode": "existing", "release": "theirs"}}, isolation=True))
    assert b"//theirs-" in result.files["clusters/west/manifests/team-ads.yaml"]
    assert b"//kps-" in result.files["clusters/east/manifests/team-ads.yaml"]
    assert [path for path in result.files if "policy" in path] == ["clusters/east/manifests/stores-policy.yaml"]
    assert "isolation/open-store" in [warning.id for warning in result.warnings]


def test_thanos_is_guarded_and_asked_at_the_tiers_resolution(tmp_path):
    retention = {"backend": "thanos", "bucket": {"secret": "bucket", "key": "file"}}
    result = compiled(tmp_path, spec(teams=TEAMS, retention=retention, isolation=True))
    workloads = [*of_kind(result, "Deployment").items(), *of_kind(result, "StatefulSet").items()]
    thanos = [workload["spec"]["template"]["metadata"]["labels"] for name, workload in workloads if "thanos" in name]
    assert len(thanos) == 3
    assert not any(may_reach(result, pod, "grafana-ads", {}) for pod in thanos)
    assert b"max_source_resolution=1h" in result.files["clusters/east/values/grafana-ads.yaml"]


@pytest.mark.parametrize(
    ("isolation", "top", "check"),
    [
        ({"grafana": {"speach": {"org": 2}}}, {}, "isolation/unknown-team"),
        (True, {"teams": {}}, "isolation/unknown-team"),
        ({"grafana": {"ads": {"org": 2, "namespace": "a"}}}, {}, "isolation/two-places"),
        ({"grafana": {"ads": {}}}, {}, "isolation/two-places"),
        ({"grafana": {"ads": {"org": 2}, "speech": {"org": 2}}}, {}, "isolation/shared"),
        ({"grafana": {"ads": {"namespace": "grafana-speech"}}}, {}, "isolation/shared"),
        ({"grafana": {"ads": {"namespace": "monitoring"}}}, {}, "isolation/shared"),
        ({"grafana": {"ads": {"namespace": "speech"}}}, {}, "isolation/shared"),
        (True, {"teams": {"ads": {"namespaces": "ads"}, "rest": {"namespaces": "west/*"}}}, "isolation/shared"),
        ({"allow": {"namespaces": "grafana-ads"}}, {}, "isolation/shared"),
        ({"allow": {"addresses": "10.0.0.1/8"}}, {}, "isolation/address"),
        (True, {"hub": {"cluster": "east", "url": "https://metrics.example.com"}}, "isolation/cuts-off-clusters"),
        (True, {"retention": {"backend": "existing", "datasource": "mimir"}}, "isolation/no-url"),
    ],
)
def test_what_would_not_isolate_is_refused(tmp_path, isolation, top, check):
    (problem,) = refusal(tmp_path, two_clusters(isolation=isolation) | top)
    assert (problem.id, bool(problem.at)) == (check, True)


def test_a_grafana_may_be_in_a_namespace_that_its_team_names_under_anothers_glob(tmp_path):
    teams = {"ads": {"namespaces": "ads"}, "rest": {"namespaces": "*"}}
    result = compiled(tmp_path, spec(teams=teams, isolation={"grafana": {"ads": {"namespace": "ads"}}}))
    assert "clusters/east/values/grafana-ads.yaml" in result.files
