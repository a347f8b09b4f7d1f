"""The rollups' arithmetic, the hub's totals, and the storage backends' health alerts."""

import json
import subprocess
from functools import cache

import pytest

from fleetgen.model import Fault
from fleetgen.sim import build, history
from tests.support import POOL, ask, compiled, simulate, spec, unpack
from tests.support.backends import BACKENDS, HUB, two_clusters
from tests.support.dashboards import dashboards, interpolated, panel


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    return cache(lambda name: compiled(tmp_path_factory.mktemp(name), two_clusters(hub=HUB, retention=BACKENDS[name])))


@pytest.mark.parametrize("interval", ["30s", "45s"])
def test_rollups_get_hours_means_and_peaks_right_for_short_jobs(tmp_path, promtool, interval):
    """4 GPUs for six minutes in one pool, then 2 for three in another: 0.5 GPU-hours, at most 4 at once."""
    pools = {"a": POOL | {"nodes": 1}, "b": {"model": "l4", "nodes": 1, "gpus_per_node": 2}}
    data = spec(pools, retention={}, teams={"vision": {"namespaces": "vision"}}, collection={"interval": interval})
    result = compiled(tmp_path, data)
    sim = build.empty_cluster(result.plan.clusters[0].context)

    def start(index):
        node = sim.nodes[index]
        return lambda: build.start_pod(sim, "vision", f"job-{index}", node, build.free_units(node), 0.5)

    def end():
        build.remove_pod(sim, sim.pods[0])

    series = simulate(result, sim, {2: start(0), 8: end, 9: start(1), 12: end}, minutes=16)
    every_five = [(minute, "sum(team:gpus_allocated:avg5m) / 12") for minute in (5, 10, 15)]
    right = {
        (5, "sum(team:gpus_allocated:avg5m)"): 4 * 3 / 5,
        (10, "sum(team:gpus_allocated:max5m)"): 4,
        (10, "sum(cluster:gpus_installed:avg5m)"): 6,
        (15, "sum(team:gpus_allocated:avg1h)"): 0.5,
        (15, "sum(team:gpus_busy:avg1h)"): 0.25,
        (15, "sum(team:gpus_allocated:max1h)"): 4,
    }
    answers = ask(promtool, tmp_path, result, series, [*every_five, *right])
    assert sum(answers[query][0][1] for query in every_five) == pytest.approx(0.5)
    assert {query: answers[query][0][1] for query in right} == pytest.approx(right)


def test_a_silent_cluster_does_not_shrink_the_fleet_and_a_replica_does_not_double_it(fleets, program, tmp_path):
    out = unpack(fleets("existing"), tmp_path)
    held = {"installed": 8, "allocated": 5, "free": 3, "unavailable": 0}
    senders = {("east", "a"): "x20", ("east", "b"): "x20", ("west", "a"): "x2", ("retired", "a"): "x2"}
    inputs = [
        {"series": f'cluster:gpus_{name}:sum{{cluster="{cluster}", replica="{replica}"}}', "values": f"{count}{length}"}
        for name, count in held.items()
        for (cluster, replica), length in senders.items()
    ]
    right = {f"sum(fleet:gpus_{name}:sum)": n for name, n in (held | {"installed": 16, "unavailable": 8}).items()}
    right['count(ALERTS{alertname="GPUClusterSilent", alertstate="firing"})'] = 1
    right['count(ALERTS{alertname="GPUClusterSilent", cluster="west"})'] = 1
    checks = [{"expr": expr, "eval_time": "20m", "exp_samples": [{"value": n}]} for expr, n in right.items()]
    test = {
        "rule_files": ["fleet/rules/*.yaml"],
        "tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}],
    }
    (out / "test.yaml").write_text(json.dumps(test))
    run = subprocess.run(
        [program("promtool"), "test", "rules", out / "test.yaml"], capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("backend", ["thanos", "remote_write"])
def test_the_backends_health_alerts_pass_their_cases(fleets, program, tmp_path, backend):
    out = unpack(fleets(backend), tmp_path)
    thanos = "CompactorHalted", "CompactorFailing", "StoreFailing", "UploadFailing"
    own = {
        "thanos": ["StoreDown", "StoreFull", *(f"Thanos{name}" for name in thanos)],
        "remote_write": ["RemoteWriteBehind", "RemoteWriteRejected", "RollupsAbsent"],
    }
    files = [*(f"clusters/east/tests/GPU{name}.yaml" for name in own[backend]), "fleet/tests/GPUClusterSilent.yaml"]
    run = subprocess.run(
        [program("promtool"), "test", "rules", *files], cwd=out, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_time_without_kube_state_metrics_is_marked_as_missing(tmp_path, promtool3):
    """12 GPUs are held for 25 minutes, and kube-state-metrics is away for the middle 20."""
    data = spec({"train": POOL | {"nodes": 3}}, teams={"vision": {"namespaces": "vision"}})
    plain, result = compiled(tmp_path, data), compiled(tmp_path, data | {"retention": {}})
    cluster = result.plan.clusters[0]
    sim, undo = build.empty_cluster(cluster.context), []
    for node in sim.nodes:
        build.start_pod(sim, "vision", node.name, node, build.free_units(node), 0.5)
    (absent,) = (fault for fault in cluster.declared(Fault) if fault.name == "inventory-absent")
    events = {8: lambda: undo.append(history.start_fault(sim.control, absent)), 28: lambda: undo.pop()()}

    def first_query(name, title):
        dashboard = dashboards(plain)[name]
        return " ".join(interpolated(dashboard, panel(dashboard, title)["targets"][0]["expr"], time_range=1500).split())

    right = {
        **{first_query(name, "GPU-hours"): 12 * 5 / 60 for name in ("finance", "teams/vision")},
        **{first_query(name, "Coverage"): 5 / 25 for name in ("finance", "teams/vision")},
        # promtool evaluates the rollups every minute, so a subquery picks those of every fifth.
        "sum_over_time(team:gpus_allocated:avg5m[25m:5m]) / 12": 12 * 5 / 60,
        **{f"sum_over_time({level}:gpu_coverage:avg5m[25m:5m]) / 5": 5 / 25 for level in ("cluster", "team")},
    }
    answers = ask(promtool3, tmp_path, result, simulate(result, sim, events, minutes=30), [(30, q) for q in right])
    assert {query: value for (_, query), ((_, value),) in answers.items()} == pytest.approx(right)
