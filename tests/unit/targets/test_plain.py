"""The `plain` stack's files: what they scrape, load and log in with, and that they name nothing of another stack."""

import posixpath
import re
from dataclasses import astuple

import pytest
import yaml

from fleetgen.commands.simulate import scrapes as simulated
from fleetgen.compiler import all_packs
from fleetgen.model.kube_state import READ_BY_COMMANDS
from fleetgen.model.pack import declared_by
from fleetgen.model.queries import KUBE_STATE
from fleetgen.model.rules import StackSteps
from tests.support import compiled, spec
from tests.support.specs import ROOT, example

PLAIN = {"mode": "plain"}
SECRETS = "/etc/fleetgen/secrets"
# What only kube-prometheus-stack or the Prometheus operator has.
OF_THE_CHART = re.compile(
    r"kube-prometheus|(?<!dcgmExporter\.)(?i:(service|pod)monitor|prometheusrule)|Prometheus operator|"
    r"prometheus-operated|stack\.release|metricLabelsAllowlist|extraArgs|"
    r"name=prometheus\b(?!-)|name=kube-state-metrics|container=.prometheus"
)


def secret(name, key):
    return {"secret": name, "key": key}


def read(result, path, cluster="east"):
    return yaml.safe_load(result.files[f"clusters/{cluster}/{path}"])


def jobs(result, cluster="east"):
    return {job["job_name"]: job for job in read(result, "prometheus.yml", cluster)["scrape_configs"]}


def objects(result, file, cluster="east"):
    return {entry["kind"]: entry for entry in yaml.safe_load_all(result.files[f"clusters/{cluster}/manifests/{file}"])}


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    """Every source, a DRA pool and a remote store, on the plain stack."""
    data = yaml.safe_load((ROOT / "specs/ai-factory.yaml").read_text())
    cluster = data["clusters"].pop("dc1")
    cluster["pools"]["claims"] = {"model": "l4", "nodes": 1, "gpus_per_node": 2, "allocation": "dra"}
    cluster["pools"]["claims"]["selector"] = {"pool": "claims"}
    cluster["sources"]["storage"]["vast"]["ca"] = secret("vast-metrics", "ca.crt")
    data["clusters"]["east"] = cluster | {"stack": PLAIN}
    store = {"url": "https://mimir.example.com/api/v1/push", "tenant": "gpu", "auth": {"token": secret("mimir", "t")}}
    data["retention"] = {"backend": "remote_write", "remote_write": store, "query_url": "https://mimir.example.com/q"}
    return compiled(tmp_path_factory.mktemp("plain"), data)


@pytest.fixture(scope="module")
def small():
    return example(ROOT / "specs/plain.yaml")


def test_prometheus_loads_every_rule_file_once_and_the_watchdog_among_them(small):
    named = read(small, "prometheus.yml", "main")["rule_files"]
    loaded = [posixpath.normpath(f"clusters/main/{path}") for path in named]
    assert sorted(loaded) == [path for path in small.files if "/rules/" in path]
    (rule,) = read(small, "rules/watchdog.yaml", "main")["groups"][0]["rules"]
    first = read(small, "alertmanager.yml", "main")["route"]["routes"][0]
    assert (first["receiver"], first["matchers"]) == ("heartbeat", [f'alertname = "{rule["alert"]}"'])


def test_each_credential_is_a_file_that_the_readme_lists(factory):
    vast, (write,) = jobs(factory)["fleetgen-vast"], read(factory, "prometheus.yml")["remote_write"]
    assert (vast["scheme"], vast["tls_config"]) == ("https", {"ca_file": f"{SECRETS}/vast-metrics/ca.crt"})
    assert vast["basic_auth"] == {f"{key}_file": f"{SECRETS}/vast-metrics/{key}" for key in ("username", "password")}
    assert write["authorization"] == {"credentials_file": f"{SECRETS}/mimir/t"}
    assert (write["url"], write["headers"]) == ("https://mimir.example.com/api/v1/push", {"X-Scope-OrgID": "gpu"})
    in_config = set(re.findall(f"{SECRETS}/\\S+", factory.files["clusters/east/prometheus.yml"].decode()))
    assert set(re.findall(f"`({SECRETS}/[^`]+)`", factory.files["README.md"].decode())) == in_config


def test_prometheus_gets_only_the_rights_that_its_jobs_need(factory, tmp_path):
    def rights(result):
        rules = objects(result, "prometheus-rights.yaml")["ClusterRole"]["rules"]
        return {name for rule in rules for name in rule.get("resources") or rule["nonResourceURLs"]}

    least = compiled(tmp_path, spec(cluster={"stack": PLAIN | {"plain": {"service_account": "prom"}}}))
    assert rights(least) == {"pods", "services", "endpointslices"}
    assert rights(factory) == rights(least) | {"nodes", "nodes/metrics", "/metrics"}
    own = objects(least, "prometheus-rights.yaml")
    assert "ServiceAccount" not in own
    assert own["ClusterRoleBinding"]["subjects"] == [
        {"kind": "ServiceAccount", "name": "prom", "namespace": "monitoring"}
    ]


def test_outside_the_cluster_every_discovery_has_the_kubeconfig_and_no_job_reads_a_pods_token(tmp_path):
    settings = {
        "kubeconfig": "/etc/kube.yaml",
        "local_url": "https://127.0.0.1:9443/prom/",
        "alertmanagers": ["https://a.example.com/am", "http://b.example.com:9093"],
        "kube_state_metrics": {"namespace": "kube-system"},
    }
    result = compiled(tmp_path, spec(cluster={"stack": PLAIN | {"plain": settings}, "sources": {"host": True}}))
    found = jobs(result)
    own = found.pop("fleetgen-prometheus")
    assert (own["scheme"], own["static_configs"], own["metrics_path"]) == (
        "https",
        [{"targets": ["127.0.0.1:9443"]}],
        "/prom/metrics",
    )
    assert {sd["kubeconfig_file"] for job in found.values() for sd in job["kubernetes_sd_configs"]} == {
        "/etc/kube.yaml"
    }
    assert found["fleetgen-cadvisor"]["authorization"] == {"credentials_file": f"{SECRETS}/fleetgen-prometheus/token"}
    assert found["fleetgen-kube-state-metrics"]["kubernetes_sd_configs"][0]["namespaces"] == {"names": ["kube-system"]}
    assert read(result, "prometheus.yml")["alerting"]["alertmanagers"] == [
        {"scheme": "https", "path_prefix": "/am", "static_configs": [{"targets": ["a.example.com"]}]},
        {"scheme": "http", "static_configs": [{"targets": ["b.example.com:9093"]}]},
    ]
    assert "clusters/east/manifests/kube-state-metrics.yaml" not in result.files
    assert re.search(r"--metric-labels-allowlist=nodes=\[.*nvidia.com/gpu.product", result.files["README.md"].decode())


def test_kube_state_metrics_may_list_what_its_flags_name_and_publishes_what_the_rules_read(small):
    own = objects(small, "kube-state-metrics.yaml", "main")
    flags = dict(flag.split("=", 1) for flag in own["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"])
    assert flags["--resources"] == "leases,namespaces,nodes,pods"
    assert sorted(name for rule in own["ClusterRole"]["rules"] for name in rule["resources"]) == flags[
        "--resources"
    ].split(",")
    assert "namespaces=[team]" in flags["--metric-labels-allowlist"]
    texts = "".join(small.files[path].decode() for path in small.files if "/rules/" in path)
    in_rules = set(re.findall(r'(?<!["\w])kube_(?:node|pod|namespace|lease)_\w+', texts))
    (keep,) = jobs(small, "main")["fleetgen-kube-state-metrics"]["metric_relabel_configs"]
    assert in_rules <= set(flags["--metric-allowlist"].split(",")) == set(keep["regex"].split("|"))


@pytest.mark.parametrize("theirs", [False, True])
def test_a_specs_own_metric_of_kube_state_metrics_is_kept_and_published_or_else_warned_of(tmp_path, theirs):
    watched, others = ["kube_job_status_failed", "kube_ingress_info"], ["kube_job_labels", "kube_secret_info"]
    custom = {
        "metrics": {name: {"series": 1} for name in watched + others},
        "records": {f"cluster:{name}:sum": {"expr": f"sum({name})", "series": 1} for name in watched + others},
    }
    plain = {"scrape_config_files": "/etc/jobs/*.yaml"} | ({"kube_state_metrics": {"port": "http"}} if theirs else {})
    result = compiled(tmp_path, spec(cluster={"stack": PLAIN | {"plain": plain}}, custom=custom))
    (keep,) = jobs(result)["fleetgen-kube-state-metrics"]["metric_relabel_configs"]
    assert {*watched, *others} <= set(keep["regex"].split("|"))
    warned = [warning.cause.split()[-1] for warning in result.warnings if warning.id == "stack/unscraped-metric"]
    assert sorted(warned) == ([] if theirs else others)
    if not theirs:
        own = objects(result, "kube-state-metrics.yaml")
        resources, allowed, *_ = own["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
        rights = {rule["apiGroups"][0]: rule["resources"] for rule in own["ClusterRole"]["rules"]}
        assert (rights["batch"], rights["networking.k8s.io"]) == (["jobs"], ["ingresses"])
        assert ("ingresses,jobs" in resources, "secrets" in f"{resources}{rights}") == (True, False)
        assert all(name in allowed for name in watched)


def test_the_keep_list_has_each_metric_of_kube_state_metrics_that_a_command_queries():
    sources = [*(ROOT / "fleetgen/commands").rglob("*.py"), *(ROOT / "fleetgen/packs").glob("**/doctor/*.py")]
    queried = {name for path in sources for name in re.findall(r"\bkube_(?:node|pod)_\w*[a-z]\b", path.read_text())}
    assert queried == set(READ_BY_COMMANDS)


def test_grafana_gets_the_data_sources_that_the_dashboards_default_to(factory):
    sources = {
        source["uid"]: source["url"] for source in read(factory, "grafana/datasources/fleetgen.yaml")["datasources"]
    }
    assert sources == {
        "prometheus": "http://prometheus.monitoring.svc:9090",
        "fleetgen-store": "https://mimir.example.com/q",
    }
    (provider,) = read(factory, "grafana/dashboards/fleetgen.yaml")["providers"]
    assert f"cp -R dashboards/. {provider['options']['path']}/" in factory.files["README.md"].decode()


def test_no_file_names_the_chart_or_the_operator_that_the_cluster_lacks(factory):
    ours = (path for path in factory.files if not ("/tests/" in path or "/values/" in path))
    found = {path: match[0] for path in ours if (match := OF_THE_CHART.search(factory.files[path].decode()))}
    assert found == {}
    assert not any(path.startswith("fleet/manifests/") for path in factory.files)


def test_each_phrase_that_a_stack_replaces_is_in_one_of_its_runbooks(factory):
    own = {alert.name: " ".join(astuple(alert.runbook)) for alert in factory.plan.alerts}
    swaps = [(steps.alerts, phrase) for steps in declared_by(all_packs(), StackSteps) for phrase in steps.phrases]
    assert swaps
    assert [phrase for alerts, phrase in swaps if not any(phrase in own[name] for name in alerts)] == []


def test_the_simulator_scrapes_kube_state_metrics_as_the_output_does(small):
    emitted, cluster = jobs(small, "main")["fleetgen-kube-state-metrics"], small.plan.clusters[0]
    config = simulated.scrape_config(cluster, KUBE_STATE)
    assert config["metric_relabel_configs"] == emitted["metric_relabel_configs"]
    assert (config["honor_labels"], simulated.external_labels(cluster)) == (False, {"cluster": "main"})


def test_the_budget_has_no_charts_series_and_follows_the_stacks_own_retention(small, tmp_path):
    (sizing,) = small.cost.clusters[0].servers
    base = next(load for load in sizing.loads if load.source == "base stack")
    assert 2_000 < base.series < 10_000  # kube-prometheus-stack's control plane alone has 50,000
    assert sizing.retention == 90 * 86_400
    assert "--storage.tsdb.retention.time=90d" in small.files["README.md"].decode()
