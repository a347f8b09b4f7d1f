"""A second vendor and a second allocation provider need only declare themselves. Both are invented for this test.

The series are written out here, and the right figures are worked out by hand from these placements:

    nvidia-0   2 H100, device plugin   team a holds 1, at an activity of 0.5
    zeta-0     4 Z1, device plugin     team a holds 1 at 0.25, and team b holds 1 that has no telemetry
    claims-0   2 H100, by claims       team b holds 1.5, with no exporter; the device plugin also counts 2 for that pod
    no node                            team a waits for 3 Z1, and team b's claim waits for 0.5
"""

import pytest

from fleetgen import vendors
from fleetgen.spec.allocation import ALLOCATIONS, Allocation
from tests.support import ask
from tests.support.invented_vendor import POOLS, ZETA_EXPORTER, build


def request(namespace, pod, node, resource):
    labels = (
        f'namespace="{namespace}", pod="{pod}", uid="{pod}", container="main", node="{node}", resource="{resource}"'
    )
    return f"kube_pod_container_resource_requests{{{labels}}}"


def card(metric, job, node, index, holder=""):
    held = ', namespace="{}", pod="{}"'.format(*holder.split("/")) if holder else ""
    return f'{metric}{{job="{job}", node="{node}", gpu="{index}", UUID="{node}-{index}"{held}}}'


SERIES = {
    'kube_node_labels{node="nvidia-0", label_nvidia_com_gpu_product="NVIDIA-H100-80GB-HBM3"}': 1,
    'kube_node_labels{node="zeta-0", label_zeta_example_product="Zeta-Z1"}': 1,
    'kube_node_labels{node="claims-0", label_pool="claims"}': 1,
    **{f'kube_node_status_condition{{node="{node}-0", condition="Ready", status="true"}}': 1 for node in POOLS},
    'kube_node_status_capacity{node="nvidia-0", resource="nvidia_com_gpu"}': 2,
    'kube_node_status_capacity{node="zeta-0", resource="zeta_example_gpu"}': 4,
    'kube_node_status_capacity{node="claims-0", resource="nvidia_com_gpu"}': 20,
    request("a", "on-nvidia", "nvidia-0", "nvidia_com_gpu"): 1,
    request("a", "on-zeta", "zeta-0", "zeta_example_gpu"): 1,
    request("b", "unseen", "zeta-0", "zeta_example_gpu"): 1,
    request("b", "claimed", "claims-0", "nvidia_com_gpu"): 2,
    request("a", "waiting", "", "zeta_example_gpu"): 3,
    request("b", "claiming", "", "nvidia_com_gpu"): 1,
    'claims_cards{node="claims-0"}': 2,
    'claims_share{node="claims-0", namespace="b", pod="claimed"}': 1.5,
    'claims_share{namespace="b", pod="claiming"}': 0.5,
    'up{job="nvidia-dcgm-exporter", node="nvidia-0"}': 1,
    'up{job="zeta", node="zeta-0"}': 1,
    card("DCGM_FI_DEV_POWER_USAGE", "nvidia-dcgm-exporter", "nvidia-0", 0, "a/on-nvidia"): 300,
    card("DCGM_FI_DEV_POWER_USAGE", "nvidia-dcgm-exporter", "nvidia-0", 1): 70,
    card("DCGM_FI_PROF_SM_ACTIVE", "nvidia-dcgm-exporter", "nvidia-0", 0, "a/on-nvidia"): 0.5,
    card("zeta_busy", "zeta", "zeta-0", 0, "a/on-zeta"): 0.25,
    card("zeta_busy", "zeta", "zeta-0", 2): 0,
    card("zeta_busy", "zeta", "zeta-0", 3): 0,
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(vendors, "EXPORTERS", [*vendors.EXPORTERS, ZETA_EXPORTER])
    monkeypatch.setitem(ALLOCATIONS, "claims", Allocation("claims", "claims"))


def test_one_ledger_and_one_set_of_alerts_cover_them_all(tmp_path, promtool):
    expected = {
        "node:gpus_installed:sum": {"nvidia-0": 2, "zeta-0": 4, "claims-0": 2},
        "node:gpus_allocated:sum": {"nvidia-0": 1, "zeta-0": 2, "claims-0": 1.5},
        "node:gpus_free:sum": {"nvidia-0": 1, "zeta-0": 2, "claims-0": 0.5},
        "node:gpus_reporting:sum": {"nvidia-0": 2, "zeta-0": 3, "claims-0": 0},
        "node:gpu_cost_per_hour:sum": {"zeta-0": 4},
        "sum by (team) (team:gpus_busy:sum)": {"a": 0.75, "b": 0},
        "sum by (team) (team:gpus_stranded:sum)": {"a": 1.25, "b": 0},
        "sum by (team) (team:gpus_unmeasured:sum)": {"a": 0, "b": 2.5},
        "team:gpus_pending:sum": {"a": 3, "b": 0.5},
        'ALERTS{alertname="GPUMissing", alertstate="firing"}': {"zeta-0": 1},
        'ALERTS{alertname="GPUExporterAbsent", alertstate="firing"}': {"claims-0": 1},
    }
    series = {selector: f"{value}x15" for selector, value in SERIES.items()}
    # With no energy counter, only a changing power draw shows that the telemetry is live.
    series |= {selector: f"{value}+0.01x15" for selector, value in SERIES.items() if "POWER_USAGE" in selector}
    answers = ask(promtool, tmp_path, build(tmp_path, POOLS), series, [(15, query) for query in expected])
    found = {
        query: {labels.get("node") or labels["team"]: value for labels, value in rows}
        for (_, query), rows in answers.items()
    }
    assert found == expected
