"""A source's absence alert notices each series that its rules read, and is quiet where their absence is normal.

The series are written from upstream's facts. The emitted tests show that a pending absence alert goes on to fire.
"""

import pytest

from tests.support import ask, compiled
from tests.support import source_series as up
from tests.support.factory import factory, labels

ABSENT = 'ALERTS{alertname=~"GPU(Host|Fabric|Storage|BMC|Rack|Cooling|Scheduler|Inference|Job).*Absent"}'
FABRIC, MOUNT, ARRAY = "node_infiniband_", "node_mountstats_nfs_", "vast_cnode_metrics_ProtoMetrics_"


def each(*metrics):
    return [((f"{metric}{{",), metric) for metric in metrics]


# For each alert: the texts of the series that are taken away together, and what the alert must then call missing.
LOSSES = {
    "GPUHostTelemetryAbsent": each(
        *("node_memory_MemAvailable_bytes", "node_memory_MemTotal_bytes"),
        *("node_pressure_cpu_waiting_seconds_total", "node_pressure_io_waiting_seconds_total"),
        *(f"container_cpu_{name}_total" for name in ("usage_seconds", "cfs_periods", "cfs_throttled_periods")),
    ),
    "GPUFabricTelemetryAbsent": [
        *each(*(FABRIC + name for name in ("state_id", "rate_bytes_per_second", "link_downed_total"))),
        *each(*(f"{FABRIC}port_{n}_total" for n in ("transmit_wait", "data_received_bytes", "data_transmitted_bytes"))),
        (("symbol_error", "port_errors", "port_discards"), f"{FABRIC}symbol_error_total"),
    ],
    "GPUStorageNFSTelemetryAbsent": [
        (("node_scrape_collector_success",), "mountstats"),
        *each(*(f"{MOUNT}total_{operation}_bytes_total" for operation in ("read", "write"))),
        *each(*(f"{MOUNT}operations_{name}_total" for name in ("requests", "request_time_seconds"))),
        (('operation="WRITE"',), f"{MOUNT}operations_requests_total"),
    ],
    "GPUStorageLustreTelemetryAbsent": each("lustre_health_check"),  # test_source_quirks.py takes its throughput away
    "GPUStorageArrayTelemetryAbsent": each(
        *(f"{ARRAY}{operation}_latency_{part}" for operation in ("read", "write") for part in ("sum", "count"))
    ),
    "GPUBMCTelemetryAbsent": [
        *each("ipmi_up", "ipmi_chassis_power_state"),
        (("ipmi_temperature_celsius",), "an inlet air sensor"),
        (("ipmi_fan_speed_state", "ipmi_sensor_state"), "a fan, supply or memory sensor"),
    ],
    "GPURackPowerTelemetryAbsent": [(('instance="r1-a"',), "rPDU2DeviceStatusPower")],
    "GPUCoolingTelemetryAbsent": [
        ((f'{metric}{{job="fleetgen-cooling", rack="r1", instance="r1-cdu"{more}',), signal)
        for metric, more, signal in (
            ("cdu_coolant_celsius", ', side="supply"', "supply_celsius"),
            ("cdu_coolant_celsius", ', side="return"', "return_celsius"),
            ("cdu_flow_lpm", "", "flow_lpm"),
            ("cdu_differential_pressure_kpa", "", "pressure_kpa"),
            ("cdu_leak_detected", "", "leak"),
        )
    ],
    "GPUSchedulerTelemetryAbsent": each(
        *("kueue_pending_workloads", "kueue_cluster_queue_nominal_quota", "kueue_cluster_queue_resource_usage"),
        *("kueue_admission_wait_time_seconds_sum", "kueue_admission_wait_time_seconds_count"),
        *("kai_queue_deserved_gpus", "kai_queue_allocated_gpus"),
        *(f"volcano_queue_pod_group_{state}_count" for state in ("pending", "inqueue")),
        *(f"volcano_queue_{name}_scalar_resources" for name in ("allocated", "deserved", "request")),
    ),
    "GPUInferenceTelemetryAbsent": [
        *each("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"),
        *each("vllm:generation_tokens_total", "vllm:prefix_cache_queries_total", "vllm:prefix_cache_hits_total"),
        *each("vllm:time_to_first_token_seconds_bucket", "vllm:inter_token_latency_seconds_bucket"),
        *each("vllm:request_time_per_output_token_seconds_bucket"),
        (('le="0.5"',), "vllm:time_to_first_token_seconds_bucket at 0.5 seconds"),
    ],
    "GPUJobLabelsAbsent": [(('job_name="tune"',), "the pod label batch.kubernetes.io/job-name")],
}
# The metrics that are read, and that no loss above takes away.
UNWATCHED = {
    *("lustre_read_bytes_total", "lustre_write_bytes_total"),
    # RoCE's counters, which stand in for InfiniBand's own
    *(f"{FABRIC}packet_sequence_errors_total", f"{FABRIC}rp_cnp_packets_handled_total"),
    "volcano_queue_real_capacity_scalar_resources",  # Volcano's default plugin has none
    "vllm:prompt_tokens_total",  # only `export` needs it, and writes NULL without it
}
FIRST = 3  # the minute of the first losses


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("factory"), factory())


def facility():
    return up.vast() | up.apc("r1") | up.apc("r2") | up.cdu("r1") | up.cdu("r2") | up.kai()


def test_each_loss_raises_its_sources_alert_and_no_other(result, promtool, tmp_path):
    healthy = facility() | up.gpu_node("a") | up.on_each("a") | up.vllm("a") | up.kueue()
    healthy |= up.volcano(allocated=2, request=2, deserved=2) | up.batch_job("b")
    healthy[up.series("pod:gpus_allocated:sum", node="b", namespace="llm", pod="on-b")] = 2
    gaps, expected = {}, {FIRST - 1: []}
    for alert, losses in LOSSES.items():
        for minute, (texts, missing) in enumerate(losses, FIRST):
            expected.setdefault(minute, []).append((alert, missing))
            for selector in healthy.keys() - up.without(healthy, *texts).keys():
                gaps.setdefault(selector, set()).add(minute)

    read = {m.name for m in result.plan.clusters[0].scraped if not m.source.core}
    assert read - {selector.partition("{")[0] for selector in gaps} == UNWATCHED
    series = up.notation(healthy, max(expected), gaps)
    answers = ask(promtool, tmp_path, result, series, [(minute, ABSENT) for minute in expected])
    found = {minute: labels(rows, "alertname", "missing") for (minute, _), rows in answers.items()}
    assert found == {minute: sorted(alerts) for minute, alerts in expected.items()}


def test_nothing_is_missing_where_nothing_is_expected(result, promtool3, tmp_path):
    """No server runs, Kueue has admitted nothing, no pod has asked Volcano for a GPU, and no pod is a Job's."""
    series = facility() | up.without(up.kueue(), "admission_wait") | up.volcano()
    series[up.series("kube_pod_labels", namespace="llm", pod="on-usual")] = 1
    lacks = {
        "usual": (),
        "no-cpu-limits": ("container_cpu_cfs",),
        "no-mounts": ("node_mountstats", 'component="client"'),
        "no-writes-yet": ("lustre_write_bytes",),
        "no-symbol-errors": ("symbol_error",),
        "liquid-cooled": ("Fan",),
        "switched-off": ("ipmi_temperature", "ipmi_fan", "ipmi_sensor"),
    }
    for node, texts in lacks.items():
        series |= up.gpu_node(node) | (up.without(up.on_each(node), *texts) if texts else up.on_each(node))
    series = up.changed(series, 'ipmi_chassis_power_state{job="fleetgen-bmc", node="switched-off"', 0)
    series |= up.gpu_node("vacant", pool="other", job=False) | up.without(up.on_each("vacant"), 'component="client"')
    queries = [(4, ABSENT), (4, "count(node:fabric_expected:info)")]
    alerts, watched = ask(promtool3, tmp_path, result, up.notation(series, 4), queries).values()
    assert (alerts, watched[0][1]) == ([], len(lacks))
