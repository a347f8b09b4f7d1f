"""Doctor on a real Prometheus that is behind a proxy, is misconfigured, or holds several clusters."""

import json
import ssl
import time
from itertools import count

import pytest

from fleetgen.cli import main
from fleetgen.commands.doctor import examine
from fleetgen.plan.rule_format import group_data
from fleetgen.process import servers
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client
from fleetgen.sim import build
from fleetgen.sim.core import SimExporters
from tests.support import POOL, compiled, spec, write_spec
from tests.support.doctor import assert_finds, proxy
from tests.support.kubernetes import certificate

RECEIVER = "--web.enable-remote-write-receiver"
JOB = "nvidia-dcgm-exporter"


def healthy(result, **more):
    """The series of a cluster in which every GPU is held, as `(labels, value, growth each second)`."""
    cluster = result.plan.clusters[0]
    simulation = SimExporters(cluster.context, cluster.scraped, cluster.allowlist)
    responses = simulation.scrape(build.full_cluster(cluster.context), 0)
    samples = (sample for response in responses for sample in simulation.stored(response))
    return [({"__name__": name, **dict(labels), **more}, value, rate) for name, labels, value, rate in samples]


def one(metric, value=1, rate=0, **labels):
    return {"__name__": metric, **labels}, value, rate


def without(series, *metrics):
    return [entry for entry in series if entry[0]["__name__"] not in metrics]


def store(client, series, end):
    steps = range(0, 1201, 60)
    points = ((labels, [(end - 1200 + s, value + rate * s) for s in steps]) for labels, value, rate in series)
    remote_write.write(client, points)


@pytest.fixture(scope="module")
def bare(program):
    program("prometheus")
    with servers.prometheus({}, RECEIVER) as server:
        yield server


class ClientInThePast(Client):
    """A client that queries at the end of one test's series, so that tests share a server and see only their own."""

    hours = count()

    def __init__(self, url):
        super().__init__(url)
        object.__setattr__(self, "now", 1_700_000_000 + 3600 * next(self.hours))

    def query(self, expr, at=None):
        return super().query(expr, self.now)


@pytest.fixture
def doctor(bare):
    def run(result, series):
        client = ClientInThePast(bare.url)
        store(bare.client, series, client.now)
        return {layer.name: layer for layer in examine(result, result.plan.clusters[0], client)}

    return run


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("plain"), spec({"train": POOL | {"selector": {"pool": "train"}}}))


def test_with_only_the_rules_missing_that_is_the_only_broken_layer(doctor, plain):
    layers = doctor(plain, healthy(plain))
    assert [name for name, layer in layers.items() if layer.findings] == ["rules"]
    assert_finds(layers["rules"], "broken", "not loaded", "fleetgen.ledger", "`release: kps`")


def test_an_empty_prometheus_is_healthy_in_no_layer_that_needs_data(doctor, plain):
    layers = doctor(plain, [])
    assert_finds(layers["inventory"], "broken", "kube_node_status_capacity")
    assert [name for name, layer in layers.items() if layer.status == "ok"] == ["prometheus"]


def test_labels_that_are_not_allow_listed(doctor, plain):
    none = without(healthy(plain), "kube_node_labels")
    assert_finds(doctor(plain, none)["inventory"], "broken", "kube_node_labels", "metricLabelsAllowlist")
    some = [({k: v for k, v in labels.items() if k != "label_pool"}, *rest) for labels, *rest in healthy(plain)]
    assert doctor(plain, some)["inventory"].findings[0].subjects == ("pool",)


def test_the_operator_s_own_monitor_in_place_of_ours(doctor, plain):
    def stock(labels):
        if labels.get("job") != JOB:
            return labels
        kept = {f"exported_{k}" if k in ("namespace", "pod") else k: v for k, v in labels.items() if k != "node"}
        return kept | {"namespace": "gpu-operator", "pod": f"exporter-on-{labels['node']}"}

    theirs = [(stock(labels), *rest) for labels, *rest in healthy(plain)]
    layers = doctor(plain, theirs)
    assert_finds(layers["targets"], "broken", "not in Prometheus' configuration", "another one does", "sim-train-1")
    assert_finds(layers["attribution"], "broken", "exported_namespace", "sim-train-1")
    both = healthy(plain) + [entry for entry in theirs if entry[0].get("job") == JOB]
    assert_finds(doctor(plain, both)["targets"], "broken", "A second monitor")


def test_exported_labels_that_a_migration_keeps_are_no_fault(doctor, plain):
    series = [(labels | {"exported_pod": labels.get("pod", "")}, *rest) for labels, *rest in healthy(plain)]
    assert doctor(plain, series)["attribution"].status == "ok"


def test_a_missing_field_breaks_the_layer_only_if_a_rule_needs_it(doctor, plain):
    needed = doctor(plain, without(healthy(plain), "DCGM_EXP_XID_ERRORS_COUNT"))["fields"]
    assert_finds(needed, "broken", "DCGM_EXP_XID_ERRORS_COUNT", "GPUXidApplication", "sim-train-0, sim-train-1")
    spare = doctor(plain, without(healthy(plain), "DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL"))["fields"]
    assert_finds(spare, "warning", "no rule needs")


def test_a_new_node_may_lack_its_exporter(bare, plain):
    client = ClientInThePast(bare.url)
    series = [e for e in without(healthy(plain), "kube_node_created") if e[0].get("instance") != "sim-train-1"]
    store(bare.client, [*series, one("kube_node_created", client.now - 300, node="sim-train-1")], client.now)
    layers = {layer.name: layer for layer in examine(plain, plain.plan.clusters[0], client)}
    assert_finds(layers["targets"], "warning", "sim-train-1")


def test_gpus_that_are_claimed(doctor, plain):
    series = healthy(plain)
    requests = "kube_pod_container_resource_requests"
    series = [entry for entry in series if (entry[0]["__name__"], entry[0].get("pod")) != (requests, "sim-job-3")]
    claims = [one("kube_pod_resourceclaim_info", namespace="sim", pod=pod) for pod in ("sim-job-3", "sim-job-4", "nic")]
    findings = doctor(plain, series + claims)["dra"].findings
    assert [(finding.subjects, finding.warning) for finding in findings] == [
        (("sim/sim-job-3",), False),
        (("sim/nic",), True),
    ]


def test_namespaces_without_a_team_where_the_rules_run_elsewhere(doctor, tmp_path):
    result = compiled(tmp_path, spec(teams={"vision": {"namespaces": ["vision"]}}))
    owners = {"vision": "vision", "scratch": "unassigned"}
    recorded = [one("namespace:gpu_team:info", namespace=namespace, team=team) for namespace, team in owners.items()]
    layers = doctor(result, [*healthy(result), *recorded, one("cluster:gpus_installed:sum", 8)])
    assert layers["rules"].status == "ok"
    assert (layers["teams"].status, layers["teams"].findings[0].subjects) == ("warning", ("scratch",))


def test_tiers_that_do_not_receive(doctor, tmp_path):
    result = compiled(tmp_path, spec(retention={"raw": "7d", "5m": "90d", "1h": "1y"}))
    sent = "prometheus_remote_storage_queue_highest_sent_timestamp_seconds"
    series = [*healthy(result), one("prometheus_build_info"), one(sent, 1_600_000_000, remote_name="fleetgen-5m")]
    series = [entry for entry in series if entry[0].get("instance") != "fleetgen-5m"]
    series.append(one("up", 0, job="fleetgen-store", instance="fleetgen-5m"))
    assert [(finding.evidence, *finding.subjects) for finding in doctor(result, series)["tiers"].findings] == [
        ("Remote writes have sent no recent sample", "fleetgen-5m"),
        ("Prometheus does not have these remote writes", "fleetgen-1h"),
        ("These stores do not answer", "fleetgen-5m"),
    ]


def test_a_cluster_that_has_outgrown_its_spec(doctor, tmp_path):
    real = compiled(tmp_path, spec({"train": POOL | {"nodes": 3, "gpus_per_node": 8}, "new": POOL | {"model": "l4"}}))
    result = compiled(tmp_path, spec(budgets={"series": "1M"}))
    layers = doctor(result, [*healthy(real), one("prometheus_tsdb_head_series", 1_200_000)])
    assert_finds(layers["budget"], "broken", "holds 1,200,000 series", "the budget allows for")
    assert [(finding.evidence, len(finding.subjects)) for finding in layers["spec"].findings] == [
        ("No pool selects these nodes with NVIDIA-L4", 2),
        ("`train` has 4 cards a node, and these have 8", 3),
        ("`train` has 3 nodes, and the spec says 2", 0),
    ]


def test_of_a_store_with_several_clusters_it_examines_only_its_own(doctor, plain):
    west = [(labels, 0 if labels["__name__"] == "up" else v, r) for labels, v, r in healthy(plain, cluster="west")]
    east = [entry for entry in healthy(plain, cluster="east") if entry[0].get("UUID") != "GPU-sim-train-1-2"]
    layers = doctor(plain, west + east)
    assert layers["up"].status == "ok"
    assert_finds(layers["cards"], "broken", "3 of 4 cards: sim-train-1")
    assert_finds(doctor(plain, west + healthy(plain, cluster="south"))["prometheus"], "broken", "south, west")


def test_rules_that_are_old_or_failing_and_a_monitor_that_finds_nothing(program, plain, tmp_path):
    program("prometheus")
    old = compiled(
        tmp_path, spec({"train": POOL | {"selector": {"pool": "train"}}}, alerts={"GPUThermalThrottle": {"for": "1h"}})
    )
    groups = [group_data(group) | {"interval": "1s"} for group in (*old.plan.clusters[0].groups, *old.plan.hub.groups)]
    links = next(group for group in groups if group["name"] == "fleetgen.links")
    links["rules"][0]["expr"] = "kube_node_created * on () kube_node_created"
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": groups}))
    config = {
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "serviceMonitor/x/fleetgen-dcgm-exporter/0"}],
    }
    with servers.prometheus(config, RECEIVER, folder=tmp_path) as server:
        store(server.client, [entry for entry in healthy(plain) if entry[0].get("job") != JOB], int(time.time()))
        server.until(lambda: '"err"' in json.dumps(server.client.api("rules")))
        layers = {layer.name: layer for layer in examine(plain, plain.plan.clusters[0], server.client)}
    changed = ["fleetgen.links", "fleetgen.node-faults", "fleetgen.thermal-slow"]  # the second has each alert's `for`
    assert_finds(layers["targets"], "broken", "finds no exporter", "-n gpu-operator -l app=nvidia-dcgm-exporter")
    assert {finding.evidence.partition(" (")[0]: sorted(finding.subjects) for finding in layers["rules"].findings} == {
        "A rule fails": [links["rules"][0]["record"]],
        "These rule groups differ from what the spec gives now": changed,
    }


def test_behind_tls_a_prefix_a_tenant_and_either_login_it_only_ever_gets(bare, tmp_path, capsys, monkeypatch):
    key, signed = certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(signed, key)
    (tmp_path / "token").write_text("s3cret\n")
    monkeypatch.setenv("FLEETGEN_PASSWORD", "open sesame")

    def guarded(request):
        logins = ("Bearer s3cret", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==")  # RFC 7617's example
        if request.headers["Authorization"] not in logins or request.headers["X-Scope-OrgID"] != "gpu":
            return 401, b"<html>Sign in</html>"
        if not request.path.startswith("/prom/api/v1/query?"):  # as a store that offers nothing but queries
            return 404, b"404 page not found"
        return 200, bare.client.request(request.path.removeprefix("/prom/"))

    def first_broken(*arguments):
        assert main(["doctor", str(write_spec(tmp_path, spec())), "--format=json", *map(str, arguments)]) == 1
        printed = capsys.readouterr()
        assert "s3cret" not in printed.out + printed.err
        layers = json.loads(printed.out)["layers"]
        return next((layer["name"], layer["findings"][0]["evidence"]) for layer in layers if layer["findings"])

    with proxy(guarded, tls) as url:
        trusted = ("--prometheus", f"{url}/prom/", "--ca-file", signed, "--tenant", "gpu")
        assert first_broken(*trusted, "--token-file", tmp_path / "token")[0] == "inventory"
        assert first_broken(*trusted, "--user", "Aladdin")[0] == "inventory"
        assert first_broken(*trusted) == ("prometheus", "The server answered HTTP 401 with an HTML page")
        assert "certificate is not trusted" in first_broken("--prometheus", f"{url}/prom")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["--prometheus", "localhost:9090"], 2, "such as http://"),
        (["--prometheus", "URL/?x=1"], 2, "what follows `?`"),
        (["--prometheus", "http://me:s3cret@127.0.0.1"], 2, "keep credentials out of the address"),
        (["--timeout", "0"], 2, "above 0"),
        (["--password-file", "SPEC"], 2, "needs --user"),
        (["--user", "me"], 1, "has no password"),
        (["--token-file", "SPEC.none"], 1, "cannot be read"),
        (["--token-file", "SPEC"], 1, "not one word"),
        (["--ca-file", "SPEC"], 1, "holds no certificate"),
        ([], 2, "give --cluster with one of: east, west"),
        (["--cluster", "wets"], 1, "Did you mean `west`?"),
    ],
)
def test_a_wrong_call_is_explained(bare, tmp_path, capsys, arguments, status, says):
    fleet = spec()
    fleet["clusters"]["west"] = spec()["clusters"]["east"]
    path = str(write_spec(tmp_path, fleet))
    words = [word.replace("SPEC", path).replace("URL", bare.url) for word in ["--prometheus", "URL", *arguments]]
    try:
        ended = main(["doctor", path, *words])
    except SystemExit as stop:
        ended = stop.code
    error = capsys.readouterr().err
    assert (ended, says in error, "s3cret" in error) == (status, True, False), error


@pytest.mark.parametrize("operator", ["v25.3.4", "v26.7.0"])
def test_the_sources_agree_under_each_way_to_partition_and_share_cards(doctor, tmp_path, operator):
    layouts = {
        "mixed": {"mig": {"strategy": "mixed", "profiles": {"1g.10gb": 2, "3g.40gb": 1}}},
        "single": {"mig": {"strategy": "single", "profiles": {"2g.20gb": 3}}},
        "shared": {"sharing": {"replicas": 3}},
        "renamed": {"sharing": {"replicas": 2, "resource": "nvidia.com/gpu.shared"}},
        "both": {"mig": {"strategy": "single", "profiles": {"3g.40gb": 2}}, "sharing": {"replicas": 2}},
        "geforce": {"model": "rtx-4090"},
    }
    pools = {n: POOL | {"nodes": 1, "gpus_per_node": 2, "selector": {"pool": n}} | more for n, more in layouts.items()}
    result = compiled(tmp_path, spec(pools, {"gpu_operator": {"version": operator}}))
    layers = doctor(result, healthy(result))
    assert [layer for layer in layers.values() if layer.findings and layer.name != "rules"] == []
    assert layers["agreement"].summary == "capacity, labels, requests and readings agree on 6 nodes"
