"""Each estate's example, on a simulated cluster set up as that estate. Right values come from the placements."""

import json
import re
import shutil

import pytest

from fleetgen.commands.simulate.harness import serving
from fleetgen.model import SimCluster
from fleetgen.sim.build import add_node, free_units, remove_pod, start_pod
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER
from fleetgen.vendors.nvidia.vendor import dcgm_settings
from tests import operator_model
from tests.charts import counters, environment, example, monitor, values_of
from tests.support import POOL, ROOT, ask, compiled, manifests, refusal, simulate, spec

QUANTITIES = ("installed", "allocated", "free", "busy", "unmeasured")


def estate(name):
    result = example(ROOT / f"specs/{name}.yaml")
    return result, SimCluster(), {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}


def run(sim, node, name, count, activity):
    """A pod whose utilization, which is all that some estates report, is 0.2 above its SM activity."""
    pod = start_pod(sim, *name.split("/"), node, free_units(node)[:count], activity)
    pod.state["utilization"] = activity + 0.2
    return pod


@pytest.fixture
def ledger(program, tmp_path):
    """The cluster's totals, then each further query's sum, at minute 8. No input series has a `cluster` label."""

    def evaluate(result, sim, *more, events=None):
        series = simulate(result, sim, events, 8)
        assert not any("cluster=" in selector for selector in series)
        name = result.plan.clusters[0].name
        queries = [(8, f'cluster:gpus_{quantity}:sum{{cluster="{name}"}}') for quantity in QUANTITIES]
        answers = ask(program("promtool"), tmp_path, result, series, [*queries, *((8, query) for query in more)])
        return [sum(value for _, value in rows) if rows else None for rows in answers.values()]

    return evaluate


def test_karpenter_nodes_come_and_go_at_their_own_prices(ledger):
    result, sim, pools = estate("eks-karpenter")
    elastic = pools["elastic"]
    gone, steady = add_node(sim, "gone", elastic, 1), add_node(sim, "steady", elastic, 4)
    run(sim, steady, "nightly-0611/etl", 1, 0.5)
    sim.namespace_labels["nightly-0611"] = {"team": "data"}

    def spot_node_arrives():
        sim.nodes.remove(gone)
        spot = add_node(sim, "spot", elastic, 8, elastic.models[1])
        spot.labels |= {"karpenter.sh/nodepool": "gpu-spot", "karpenter.sh/capacity-type": "spot"}
        run(sim, spot, "nightly-0612/train", 6, 0.25)
        sim.namespace_labels["nightly-0612"] = {"team": "search"}

    costs = (f'team:gpu_cost_per_hour:sum{{team="{team}"}}' for team in ("data", "search"))
    found = ledger(result, sim, *costs, events={3: spot_node_arrives})
    assert found == pytest.approx([12, 7, 5, 0.5 + 6 * 0.25, 0, 1.80, 6 * 0.60])


def test_gke_nodes_are_known_by_capacity_and_selector_alone(ledger):
    result, sim, pools = estate("gke")
    train, shared = add_node(sim, "train", pools["train"]), add_node(sim, "shared", pools["notebooks"])
    stray = add_node(sim, "stray", pools["train"], 1)
    stray.labels = {}
    for node in (train, shared):
        node.labels = {"cloud.google.com/gke-nodepool": node.labels["cloud.google.com/gke-nodepool"]}
    run(sim, train, "lab/big", 3, 0.5)
    run(sim, shared, "lab/small", 1, 0.4)
    run(sim, shared, "lab/other", 2, 0.4)
    by_pool = (f'pool:gpus_installed:sum{{pool="{pool}"}}' for pool in ("train", "notebooks", "undeclared"))
    assert ledger(result, sim, *by_pool) == pytest.approx([7, 3.75, 3.25, 1.5 + 0.75 * 0.4, 0, 4, 2, 1])
    assert not any("gpu-operator" in path for path in result.files)


def test_the_default_counters_give_the_ledger_by_utilization(ledger, shared):
    result, sim, pools = estate("existing-exporter")
    page = (shared / "real/captures/whole-l40s-idle.prom").read_text()
    assert {field.name for field in result.plan.clusters[0].exporter_metrics} <= set(
        re.findall(r"^DCGM_\w+", page, re.M)
    )
    run(sim, add_node(sim, "a", pools["train"]), "lab/job", 5, 0.3)
    assert ledger(result, sim, "cluster:gpus_reporting:sum") == pytest.approx([8, 5, 3, 5 * 0.5, 0, 8])
    assert [path for path in result.files if "/values/" in path] == ["clusters/hpc/values/kube-prometheus-stack.yaml"]


def test_the_air_gapped_hub_keeps_its_ledger(ledger):
    result, sim, pools = estate("air-gapped")
    run(sim, add_node(sim, "a", pools["train"]), "lab/job", 2, 0.5)
    assert ledger(result, sim, "fleet:gpus_installed:sum") == pytest.approx([8, 2, 6, 1, 0, 8])


def test_nothing_fires_in_the_lab_when_its_one_job_ends(program, tmp_path):
    result, sim, pools = estate("geforce-lab")
    job = [run(sim, add_node(sim, name, pools["desks"]), f"lab/{name}", 4, 0.7) for name in ("a", "b")]
    series = simulate(result, sim, {70: lambda: [remove_pod(sim, pod) for pod in job]}, 110)
    queries = [
        (69, "cluster:gpus_busy:sum"),
        (110, "cluster:gpus_free:sum"),
        (110, 'count_over_time(ALERTS{alertstate="firing"}[2h])'),
    ]
    busy, free, fired = ask(program("promtool"), tmp_path, result, series, queries).values()
    assert (busy[0][1], free[0][1], fired) == (pytest.approx(8 * 0.9), 8, [])
    assert {item["kind"] for item in manifests(result)} == {"ServiceMonitor", "PrometheusRule", "ConfigMap"}


@pytest.mark.parametrize("name", ["eks-karpenter", "existing-exporter"])
def test_an_autoscalers_query_keeps_its_answer(program, name):
    """One Prometheus scrapes as the exporter's own monitor does, under the job `before`, and as ours does."""
    program("prometheus")
    result, sim, pools = estate(name)
    cluster = result.plan.clusters[0]
    node = add_node(sim, "a", *pools.values())
    for pod, activity in (("shop/web-1", 0.1), ("shop/web-2", 0.5), ("lab/job", 0.7)):
        run(sim, node, pod, 1, activity)
    theirs = operator_model.with_default_labels(operator_model.scrape_config(result, cluster, DCGM_EXPORTER))
    theirs["relabel_configs"].append({"target_label": "job", "replacement": "before"})
    exporter = dcgm_settings(cluster.context.cluster)
    theirs |= {
        "job_name": "before",
        "metric_relabel_configs": [],
        "file_sd_configs": [{"files": [f"{exporter.job}.json"]}],
    }
    theirs |= {"scrape_interval": "1s", "scrape_timeout": "1s"}
    after = ".+" if exporter.scraped_elsewhere else exporter.job
    with serving(result, sim, every=1, config={"scrape_configs": [theirs]}) as harness:
        value = harness.prometheus.client.value
        harness.prometheus.until(lambda: value("count(DCGM_FI_DEV_GPU_UTIL)") == 16, "both scrapes")
        query = 'sum(DCGM_FI_DEV_GPU_UTIL{exported_namespace="shop", exported_pod=~"web-.*", job=~"%s"})'
        assert (value(query % "before"), value(query % after)) == (30 + 70, 30 + 70)
        harness.prometheus.until(
            lambda: value("cluster:gpus_unmeasured:sum") == 0 and value("cluster:gpus_allocated:sum") == 3, "the ledger"
        )
        assert value("sum(pod:gpus_measured:sum)") == 3


def kept(result):
    relabelings = monitor(result)["spec"]["endpoints"][0]["metricRelabelings"]
    (keep,) = (step["regex"].split("|") for step in relabelings if step["action"] == "keep")
    return set(keep), {step.get("targetLabel") for step in relabelings} - {None}


def test_default_fields_and_labels_stay_and_are_budgeted_unless_dropped(tmp_path, shared):
    defaults = set(re.findall(r"^DCGM_\w+", (shared / "real/captures/whole-l40s-idle.prom").read_text(), re.M))
    stays = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing"}}))
    exporter = {"keep_fields": False, "keep_exported_labels": False}
    drops = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing"}, "exporter": exporter}))
    assert kept(stays)[0] >= defaults <= {row[0] for row in counters(values_of(stays, "gpu-operator")[0])}
    assert kept(stays)[1] == {"exported_namespace", "exported_pod", "exported_container"}
    assert ("DCGM_FI_DEV_ENC_UTIL" in kept(drops)[0], kept(drops)[1]) == (False, set())
    assert re.search(r"stops publishing.*`DCGM_FI_DEV_ENC_UTIL`", drops.files["README.md"].decode())
    more, less = (json.loads(result.files["budget.json"])["clusters"]["east"] for result in (stays, drops))
    assert more["metrics"]["DCGM_FI_DEV_ENC_UTIL"] == 2 * 4
    assert more["series"] - less["series"] == 2 * 4 * len(kept(stays)[0] - kept(drops)[0])


def test_a_second_monitor_is_left_on_and_budgeted(tmp_path):
    stack = {"mode": "existing"}
    once, twice = (
        compiled(tmp_path, spec(cluster={"stack": stack, "exporter": {"scraped_elsewhere": e}})) for e in (False, True)
    )
    assert "serviceMonitor" not in values_of(twice, "gpu-operator")[0]["dcgmExporter"]
    less, more = (json.loads(result.files["budget.json"])["clusters"]["east"]["series"] for result in (once, twice))
    assert more - less > 2 * 4 * 10


def test_an_autoscaler_does_not_read_zero_once_shared_cards_name_each_pod(tmp_path):
    pools = {"a": POOL | {"sharing": {"replicas": 2}}}
    result = compiled(tmp_path, spec(pools, {"stack": {"mode": "existing"}}))
    assert (
        values_of(result, "gpu-operator")[0]["dcgmExporter"].items() >= {"hostPID": True, "enablePodUID": True}.items()
    )
    assert "exporter/per-pod-series" in [warning.id for warning in result.warnings]
    (values,) = values_of(
        compiled(tmp_path, spec(pools, {"stack": {"mode": "existing"}, "exporter": {"virtual_gpus": False}})),
        "gpu-operator",
    )
    assert ("hostPID" in values["dcgmExporter"], list(environment(values))) == (False, ["DCGM_EXPORTER_INTERVAL"])


def theirs(folder, counters_text=None, **more):
    if counters_text is not None:
        (folder / "c.csv").write_text(counters_text)
    return spec(cluster={"exporter": {"install": "existing", "version": "4.4.0", "counters": "c.csv", **more}})


def rule_names(result):
    return {rule.name for rule in result.plan.clusters[0].rules}


def test_a_real_counters_file_and_the_lines_that_complete_it(tmp_path, shared):
    shutil.copy(shared / "real/counters-soperator.csv", tmp_path / "c.csv")
    result = compiled(tmp_path, theirs(tmp_path, port=9400))
    whole = compiled(tmp_path, spec(cluster={"gpu_operator": {"version": "v25.3.4"}}))
    (endpoint,) = monitor(result)["spec"]["endpoints"]
    assert (endpoint["targetPort"], "port" in endpoint) == (9400, False)
    rename = {"regex": "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "replacement": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS"}
    assert endpoint["metricRelabelings"][0].items() >= (rename | {"targetLabel": "__name__"}).items()
    assert {"gpu:sm_active:ratio", "GPUPowerBrake"} <= rule_names(result)

    def panels(built):
        return {panel.declared.title for board in built.plan.dashboards for panel in board.panels}

    readme, said = result.files["README.md"].decode(), " ".join(warning.cause for warning in result.warnings)
    lost = (rule_names(whole) - rule_names(result)) | (panels(whole) - panels(result))
    assert {"GPUXidHardware", "GPUUncorrectableMemoryError"} <= lost
    assert panels(whole) > panels(result)
    assert [name for name in lost if name not in readme or name not in said] == []

    lines = re.search(r"```csv\n(.*?)```", readme, re.S)[1]
    mended = compiled(tmp_path, theirs(tmp_path, f"{(tmp_path / 'c.csv').read_text()}\n{lines}"))
    assert (rule_names(mended), panels(mended), mended.warnings) == (rule_names(whole), panels(whole), ())


def test_a_field_that_is_only_a_label_is_not_a_series(tmp_path):
    text = "DCGM_FI_DEV_POWER_USAGE, gauge,\nDCGM_FI_DEV_GPU_TEMP, label,\n"
    assert kept(compiled(tmp_path, theirs(tmp_path, text)))[0] == {"DCGM_FI_DEV_POWER_USAGE"}


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("# a\nDCGM_FI_DEV_GPU_TEMP, gauge, Hot, or not\n", ("c.csv", 2)),
        ("DCGM_FI_DEV_GPU_TEMP, gague, Hot\n", ("c.csv", 1)),
        ("a|b, gauge, Hot\n", ("c.csv", 1)),
        ("# nothing\n", ("fleet.yaml", 18)),
    ],
)
def test_a_counters_file_that_no_exporter_could_load_is_refused(tmp_path, text, where):
    (problem,) = refusal(tmp_path, theirs(tmp_path, text))
    assert (problem.id, problem.at.file) == ("exporter/counters", str(tmp_path / where[0]))
    assert problem.at.line == where[1] or "counters: c.csv" in problem.at.source_line


@pytest.mark.parametrize(
    ("cluster", "check"),
    [
        ({"exporter": {"install": "chart"}}, "exporter/no-effect"),
        ({"exporter": {"port": "metrics"}}, "exporter/no-effect"),
        ({"exporter": {"install": "existing", "values": {"a": 1}}}, "exporter/no-effect"),
        ({"exporter": {"install": "existing", "port": 70000}}, "spec/bad-value"),
        ({"exporter": {"install": "existing", "version": "latest"}}, "spec/bad-value"),
        ({"exporter": {"scraped_elsewhere": True, "keep_exported_labels": True}}, "exporter/doubled"),
        ({"stack": {"prometheus_url": "http://p:9090"}}, "stack/no-effect"),
        ({"deploy": {"tolerations": [{"value": "a"}]}}, "deploy/toleration"),
        ({"deploy": {"registry": "https://registry.example.com"}}, "spec/bad-value"),
    ],
)
def test_keys_that_cannot_hold_together_are_refused(tmp_path, cluster, check):
    assert [problem.id for problem in refusal(tmp_path, spec(cluster=cluster))] == [check]


def found(value, key):
    """All that a document has under this key, at any depth."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    own = [value[key]] if isinstance(value, dict) and key in value else []
    return own + [each for child in children for each in found(child, key)]


@pytest.mark.parametrize("backend", ["prometheus", "thanos"])
def test_every_pod_and_volume_follows_the_deploy_settings(tmp_path, backend):
    deploy = {"registry": "r.example.com:5000/m", "pull_secrets": "login", "storage_class": "slow"}
    deploy |= {"tolerations": [{"key": "infra"}], "node_selector": {"role": "infra"}}
    result = compiled(
        tmp_path, spec(cluster={"deploy": {"storage_class": "fast"}}, deploy=deploy, retention={"backend": backend})
    )
    workloads = [
        item for item in manifests(result) if found(item, "containers") or item["kind"] in ("Prometheus", "ThanosRuler")
    ]
    assert workloads
    for item in workloads:
        pod = item["spec"]["template"]["spec"] if "template" in item["spec"] else item["spec"]
        assert (pod["imagePullSecrets"], pod["nodeSelector"]) == ([{"name": "login"}], {"role": "infra"})
        assert pod["tolerations"] == [{"key": "infra", "operator": "Exists"}]
        assert found(item, "image")
        for image in found(item, "image"):
            assert re.fullmatch(r"r\.example\.com:5000/m/[a-z/-]+:v.+", image)
            assert f"| `{image}` |" in result.files["README.md"].decode()
    everything = [*workloads, *values_of(result, "kube-prometheus-stack")]
    assert found(everything, "storageClassName") == ["fast"] * len(found(everything, "accessModes")) != []


def test_without_a_hub_the_fleets_pods_need_one_setting(tmp_path):
    data = spec(retention={"backend": "prometheus"})
    data["clusters"]["west"] = data["clusters"]["east"] | {"deploy": {"storage_class": "fast"}}
    assert [problem.id for problem in refusal(tmp_path, data)] == ["deploy/differs"]


def test_the_air_gapped_commands_name_no_public_host_and_undo_what_they_did():
    readme = example(ROOT / "specs/air-gapped.yaml").files["README.md"].decode()
    assert set(re.findall(r"://([\w.-]+)", "".join(re.findall(r"```sh(.*?)```", readme, re.S)))) == {
        "registry.example.com"
    }
    install, uninstall = readme.split("## Uninstall")
    assert set(re.findall(r"apply .*-k (\S+)", install)) == set(re.findall(r"delete .*-k (\S+)", uninstall))
    assert re.findall(r"helm uninstall (\S+)", uninstall) == re.findall(r"upgrade --install (\S+)", install)[::-1]
    assert "/values/" not in uninstall.split("## What is here")[0]


@pytest.mark.parametrize(
    ("plugin", "id_type", "warned"),
    [({}, None, True), ({"enabled": True}, None, False), ({"enabled": False}, "device-name", False)],
)
def test_the_operator_on_gke_keeps_uuids_unless_its_plugin_is_off(tmp_path, plugin, id_type, warned):
    pools = {"a": POOL | {"selector": {"cloud.google.com/gke-nodepool": "a"}}}
    result = compiled(tmp_path, spec(pools, {"gpu_operator": {"values": {"devicePlugin": plugin}}}))
    assert environment(values_of(result, "gpu-operator")[0]).get("DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE") == id_type
    assert ("exporter/device-plugin" in [warning.id for warning in result.warnings]) == warned
