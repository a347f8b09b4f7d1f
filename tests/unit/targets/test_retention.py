"""What each storage backend installs, sends and refuses."""

import json
import re
from functools import cache

import jsonschema
import pytest
import yaml

from fleetgen.compiler import all_packs
from fleetgen.model import Pack, Record
from tests.support import compiled, documents, manifests, refusal, spec
from tests.support.backends import BACKENDS, HUB, LOGIN, URL, two_clusters
from tests.support.upstream import crd


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    return cache(lambda name: compiled(tmp_path_factory.mktemp(name), two_clusters(hub=HUB, retention=BACKENDS[name])))


def prometheus_spec(result, cluster):
    return documents(result, f"clusters/{cluster}/values/kube-prometheus-stack.yaml")[0]["prometheus"]["prometheusSpec"]


def named(result, *kinds):
    return {found["metadata"]["name"]: found for found in manifests(result) if found["kind"] in kinds}


def sent(write):
    return set(write["writeRelabelConfigs"][0]["regex"].split("|"))


@pytest.mark.parametrize(
    ("backend", "servers", "uids"),
    [
        ("prometheus", "live 5m 1h", "live 5m 1h"),
        ("thanos", "live thanos-query thanos-store thanos-compact thanos-ruler", "live 5m 1h"),
        ("remote_write", "live", "live store"),
        ("existing", "", ""),
    ],
)
def test_what_each_backend_installs(fleets, backend, servers, uids):
    result = fleets(backend)
    found = named(result, "Prometheus", "ThanosRuler", "StatefulSet", "Deployment")
    assert set(found) == {f"fleetgen-{name}" for name in servers.split()}
    assert {server["spec"]["replicas"] for server in found.values()} <= {1}
    files = named(result, "ConfigMap").get("fleetgen-datasources", {}).get("data", {})
    sources = [source for text in files.values() for source in yaml.safe_load(text)["datasources"]]
    assert [source["uid"] for source in sources] == [f"fleetgen-{uid}" for uid in uids.split()]
    hosts = {host for source in sources for host in re.findall(r"//([\w-]+)\.monitoring\.svc", source["url"])}
    assert hosts <= named(result, "Service").keys()


@pytest.mark.parametrize("backend", BACKENDS)
def test_manifests_and_remote_writes_validate_against_the_crds(fleets, shared, backend):
    result = fleets(backend)
    custom = [found for found in manifests(result) if found["apiVersion"].startswith("monitoring.coreos.com")]
    for cluster in ("east", "west"):
        given = {
            key: value for key, value in prometheus_spec(result, cluster).items() if key in ("remoteWrite", "resources")
        }
        custom.append({"kind": "Prometheus", "spec": given})
    for found in custom:
        jsonschema.Draft4Validator(crd(shared, found["kind"])).validate(found)
    with pytest.raises(jsonschema.ValidationError, match="remotewrite"):
        jsonschema.Draft4Validator(crd(shared, "Prometheus")).validate({"spec": {"remotewrite": []}})


def test_the_hub_is_sent_all_that_its_rules_and_dashboards_read(fleets):
    result = fleets("prometheus")
    arriving = {name for write in prometheus_spec(result, "west")["remoteWrite"] for name in sent(write)}
    texts = [data.decode() for path, data in result.files.items() if re.match(r"dashboards/|fleet/rules/", path)]
    queries = [query for text in texts for query in re.findall(r'"(?:expr|query|definition)": "(?:\\.|[^"\\])*"', text)]
    queries += [rule.expr for rule in result.plan.hub.rules]
    recorded = result.plan.clusters[1].records.keys()
    read = {name for query in queries for name in re.findall(r"\w+:\w+:\w+", query)} & recorded
    assert "team:gpus_allocated:sum" in read
    assert read <= arriving
    assert not [name for name in arriving if name.startswith("kube_")]


def test_a_remote_store_gets_an_allow_list_and_credentials_by_reference(fleets):
    live, store = prometheus_spec(fleets("remote_write"), "west")["remoteWrite"]
    assert live["url"] == f"{URL}/live/api/v1/write"
    assert live["authorization"] == {"credentials": {"name": "hub", "key": "token"}}
    assert store["basicAuth"]["password"] == {"name": "login", "key": "password"}
    assert store["headers"] == {"X-Scope-OrgID": "gpu"}
    assert {name for name in sent(store) if not name.endswith(("5m", "1h"))} == {"DCGM_FI_DEV_ENC_UTIL"}
    assert b"DCGM_FI_DEV_ENC_UTIL" in fleets("remote_write").files["clusters/west/values/gpu-operator.yaml"]


def test_without_a_url_the_remote_store_is_the_hub(tmp_path):
    result = compiled(tmp_path, two_clusters(hub={"cluster": "east"}, retention=BACKENDS["remote_write"]))
    (store,) = prometheus_spec(result, "west")["remoteWrite"]
    assert {"ALERTS", "cluster:gpus_installed:sum", "team:gpus_allocated:avg5m"} <= sent(store)
    assert not named(result, "Prometheus")
    assert b"the store's own ruler" in result.files["README.md"]


def test_an_existing_store_is_sent_nothing(fleets):
    assert not {"remoteWrite", "thanos"} & prometheus_spec(fleets("existing"), "west").keys()


def test_thanos_parts_find_each_other_and_keep_what_the_spec_says(fleets):
    result = fleets("thanos")
    workloads = named(result, "Deployment", "StatefulSet")
    query, compact = (
        workloads[f"fleetgen-thanos-{n}"]["spec"]["template"]["spec"]["containers"][0]["args"]
        for n in ("query", "compact")
    )
    endpoints = re.findall(r"(?:_grpc\._tcp\.|--endpoint-strict=)([\w-]+)\.", " ".join(query))
    ports = [[port["name"] for port in named(result, "Service")[name]["spec"]["ports"]] for name in endpoints]
    assert ["grpc" in names for names in ports] == [True] * 3
    assert {f"--retention.resolution-{kept}" for kept in ("raw=14d", "5m=90d", "1h=3y")} <= set(compact)
    west = prometheus_spec(result, "west")
    assert west["thanos"] == {"objectStorageConfig": {"existingSecret": {"name": "s3", "key": "s3.yaml"}}}
    assert (west["retention"], west["externalLabels"]) == ("2d", {"cluster": "west"})
    selector = named(result, "ThanosRuler")["fleetgen-thanos-ruler"]["spec"]["ruleSelector"]["matchLabels"]
    taken = [
        rule
        for rule in named(result, "PrometheusRule").values()
        if selector.items() <= rule["metadata"]["labels"].items()
    ]
    assert len(taken) == sum(path.startswith("fleet/rules/") for path in result.files)
    assert not any("release" in rule["metadata"]["labels"] for rule in taken)


def test_without_a_hub_each_cluster_writes_to_receivers_of_its_own(tmp_path):
    data = two_clusters(retention={})
    data["clusters"]["west"]["stack"] = {"namespace": "observe"}
    result = compiled(tmp_path, data)
    assert [write["url"] for write in prometheus_spec(result, "west")["remoteWrite"]] == [
        f"http://fleetgen-{tier}.observe.svc:9090/api/v1/write" for tier in ("5m", "1h")
    ]
    assert ["namespace" in found["metadata"] for found in named(result, "Prometheus").values()] == [False, False]


def remote(**keys):
    return {"retention": BACKENDS["remote_write"] | {"remote_write": {"url": URL, **keys}}}


@pytest.mark.parametrize(
    ("data", "ids", "said"),
    [
        (spec(retention={"backend": "thanos", "raw": "1d", "5m": "14d"}), ["retention/downsampling"] * 2, "40 hours"),
        (spec(retention={"raw": "100d"}), ["retention/order"], "`5m` is kept for 90d"),
        (spec(retention={"bucket": {"secret": "a", "key": "b"}}), ["retention/backend"], "no use for `bucket`"),
        (spec(retention={"backend": "remote_write"}), ["retention/backend"], "where to write"),
        (spec(retention={"backend": "existing"}), ["retention/backend"], "where dashboards can read"),
        (spec(**remote(also="node_load1")), ["retention/unknown-metric"], "node_load1"),
        (spec(**remote(auth={"username": LOGIN["username"]})), ["auth/method"], "`username`"),
        (two_clusters(retention={"backend": "thanos"}), ["retention/compactors"], "compactor"),
        (two_clusters(hub={"cluster": "east"}), ["hub/url"], "reach the hub"),
    ],
)
def test_a_retention_that_would_lose_data_is_refused(tmp_path, data, ids, said):
    problems = refusal(tmp_path, data)
    assert [problem.id for problem in problems] == ids
    assert any(said in problem.cause for problem in problems)


def test_the_shortest_safe_thanos_retention_passes(tmp_path):
    result = compiled(tmp_path, spec(retention={"backend": "thanos", "raw": "3d", "5m": "21d"}))
    assert not named(result, "Prometheus", "ThanosRuler")


def test_a_stack_that_would_evaluate_the_hubs_rules_is_refused(fleets, tmp_path):
    problems = refusal(tmp_path, two_clusters(hub=HUB | {"rule_labels": {"release": "kps"}}))
    assert [problem.id for problem in problems] == ["hub/selects-all"]
    assert fleets("prometheus").warnings == ()


def test_a_record_with_a_pod_label_cannot_be_kept(tmp_path):
    kept = Record("pod:held:sum", "By pod.", "pod:gpus_allocated:sum * 1", lambda context: 8, rollup=True)
    problems = refusal(tmp_path, spec(retention={}), [*all_packs(), Pack("kept", (kept,))])
    assert [problem.id for problem in problems] == ["retention/pod-rollup"]


def with_values(values, **top):
    """The hub's stack runs already, with these values."""
    data = two_clusters(**{"hub": HUB} | top)
    data["clusters"]["east"]["stack"] = {"mode": "existing", "values": values}
    return data


def of_prometheus(**keys):
    return {"prometheus": {"prometheusSpec": keys}}


def test_replicas_count_once_under_a_label_of_their_own(tmp_path):
    values = of_prometheus(replicas=2, replicaExternalLabelName="twin")
    result = compiled(tmp_path, with_values(values, retention=BACKENDS["thanos"]))
    (write,) = prometheus_spec(result, "east")["remoteWrite"]
    steps = write["writeRelabelConfigs"]
    (second,) = (step["regex"] for step in steps if step["action"] == "drop" and step["sourceLabels"] == ["twin"])
    assert [bool(re.fullmatch(second, f"prometheus-kps-{index}")) for index in (0, 1)] == [False, True]
    assert any(step["action"] == "labeldrop" and re.fullmatch(step["regex"], "twin") for step in steps)
    assert b"--query.replica-label=twin" in result.files["fleet/manifests/thanos-query.yaml"]


def test_the_fleets_alerts_reach_an_alertmanager_that_serves_under_a_path(tmp_path):
    values = {"alertmanager": {"alertmanagerSpec": {"routePrefix": "/alerts/"}}}
    live = named(compiled(tmp_path, with_values(values)), "Prometheus")["fleetgen-live"]
    assert live["spec"]["alerting"]["alertmanagers"][0]["pathPrefix"] == "/alerts"
    (ruler,) = named(compiled(tmp_path, with_values(values, retention=BACKENDS["thanos"])), "ThanosRuler").values()
    assert ruler["spec"]["alertmanagersUrl"] == ["dns+http://alertmanager-operated.monitoring.svc:9093/alerts"]


@pytest.mark.parametrize(
    "keys",
    [
        {"ruleSelectorNilUsesHelmValues": False},
        {"ruleSelector": {"matchExpressions": [{"key": "draft", "operator": "DoesNotExist"}]}},
    ],
)
def test_a_hub_that_selects_every_rule_is_refused_with_the_selector_that_mends_it(tmp_path, keys):
    (problem,) = refusal(tmp_path, with_values(of_prometheus(**keys)))
    assert problem.id == "hub/selects-all"
    selector = {"matchExpressions": [yaml.safe_load(problem.fix.split("`")[1])]}
    compiled(tmp_path, with_values(of_prometheus(**keys | {"ruleSelector": selector})))


def test_a_hub_is_told_of_what_its_values_may_hide(fleets, tmp_path):
    result = compiled(tmp_path, with_values({"alertmanager": {"enabled": False}}))
    assert "hub/no-alertmanager" in [warning.id for warning in result.warnings]
    told = [b"selects every PrometheusRule" in built.files["README.md"] for built in (result, fleets("prometheus"))]
    assert told == [True, False]


@pytest.mark.parametrize(
    ("backend", "keys"),
    [
        ("prometheus", {"replicas": 2, "replicaExternalLabelNameClear": True}),
        ("prometheus", {"replicaExternalLabelName": "a|.*"}),
        ("thanos", {"thanos": {"objectStorageConfig": {"secret": {"type": "S3"}}}}),
        ("existing", {"thanos": {"version": "v0.42.4"}, "externalLabels": {"cluster": "prod"}}),
    ],
)
def test_values_that_harm_only_what_leaves_the_cluster_are_refused_only_then(tmp_path, backend, keys):
    data = with_values(of_prometheus(**keys), retention=BACKENDS[backend])
    assert [problem.id for problem in refusal(tmp_path, data)] == ["values/breaks-rules"]
    compiled(tmp_path, {key: value for key, value in data.items() if key not in ("hub", "retention")})


def test_clusters_without_a_hub_share_the_stores_limit(tmp_path):
    alone = json.loads(compiled(tmp_path, spec(**remote())).files["budget.json"])
    each = alone["clusters"]["east"]["tiers"]["remote store"]["series"]
    (problem,) = refusal(tmp_path, two_clusters(**remote(series=each + 1)))
    assert problem.id == "budget/store-series"


@pytest.mark.parametrize("backend", ["prometheus", "thanos"])
def test_the_command_that_prunes_knows_every_kind(fleets, backend):
    listed = re.search(r"prometheusrules,\S+", fleets(backend).files["README.md"].decode())[0].split(",")
    kinds = {found["kind"].lower() for found in manifests(fleets(backend))}
    assert [kind for kind in kinds if not {f"{kind}s", f"{kind}es"} & set(listed)] == []
