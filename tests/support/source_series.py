"""The series of the optional sources' healthy exporters, written from upstream's output and not from the simulator.

Each function gives `selector: reading`. A reading is a number, or a `Rising` counter.
"""

from typing import NamedTuple

GPU = "nvidia.com/gpu"


class Rising(NamedTuple):
    per_minute: float
    stops_at: float = float("inf")


def series(metric, /, **labels):
    return metric + "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def of(source, target, readings):
    """One target's series. Each reading is a metric, its labels and its value."""
    job = "kubelet" if source == "cadvisor" else f"fleetgen-{source}"
    return {series(metric, job=job, **target, **labels): value for metric, labels, value in readings}


def without(readings, *texts):
    kept = {selector: value for selector, value in readings.items() if not any(text in selector for text in texts)}
    assert len(kept) < len(readings), texts
    return kept


def changed(readings, text, value):
    return readings | dict.fromkeys(readings.keys() - without(readings, text).keys(), value)


def notation(readings, minutes, gaps=None):
    """promtool's input series at one-minute steps. `gaps` gives the minutes at which a selector has no series."""

    def at(selector, reading, minute):
        if minute in (gaps or {}).get(selector, ()):
            return "stale"
        return str(min(reading.per_minute * minute, reading.stops_at) if isinstance(reading, Rising) else reading)

    return {s: " ".join(at(s, reading, minute) for minute in range(minutes + 1)) for s, reading in readings.items()}


def gpu_node(node, pool="train", job=True):
    """The core records of a Ready node, and of a job on it."""
    pod = {"namespace": "llm", "pod": f"on-{node}"}
    records = {series("node:gpu_pool:info", node=node, pool=pool): 1, series("node:gpu_watched:info", node=node): 1}
    return records | ({series("pod:gpus_allocated:sum", node=node, **pod): 2} if job else {})


def host(node):
    container = {"namespace": "llm", "pod": f"on-{node}", "container": "main"}
    exporter = [
        ("node_memory_MemAvailable_bytes", {}, 9e11),
        ("node_memory_MemTotal_bytes", {}, 2e12),
        ("node_pressure_cpu_waiting_seconds_total", {}, Rising(1)),
        ("node_pressure_io_waiting_seconds_total", {}, Rising(1)),
    ]
    cadvisor = [
        ("container_cpu_usage_seconds_total", container, Rising(240)),
        ("container_cpu_cfs_periods_total", container, Rising(600)),
        ("container_cpu_cfs_throttled_periods_total", container, Rising(6)),
    ]
    return of("host", {"node": node}, exporter) | of("cadvisor", {"node": node}, cadvisor)


def fabric(node):
    """Two ports, on a node-exporter from before RoCE's counters."""
    readings = {
        "state_id": 4,
        "rate_bytes_per_second": 5e10,
        "link_downed_total": 0,
        "symbol_error_total": 0,
        "port_errors_received_total": 0,
        "port_discards_transmitted_total": 5,
        "port_transmit_wait_total": Rising(600),
        "port_data_received_bytes_total": Rising(6e9),
        "port_data_transmitted_bytes_total": Rising(6e9),
    }
    ports = [{"device": device, "port": "1"} for device in ("mlx5_0", "mlx5_1")]
    return of("fabric", {"node": node}, [(f"node_infiniband_{n}", p, v) for p in ports for n, v in readings.items()])


def nfs(node):
    mount = {"export": "192.168.1.1:/srv/data", "mountaddr": "192.168.1.1", "protocol": "tcp"}
    readings = [("node_scrape_collector_success", {"collector": "mountstats"}, 1)]
    for operation in ("read", "write"):
        labels = mount | {"operation": operation.upper()}
        readings += [
            (f"node_mountstats_nfs_total_{operation}_bytes_total", mount, Rising(6e8)),
            ("node_mountstats_nfs_operations_requests_total", labels, Rising(600)),
            ("node_mountstats_nfs_operations_request_time_seconds_total", labels, Rising(1.2)),
        ]
    return of("nfs", {"node": node}, readings)


def lustre(node):
    mount = {"component": "client", "target": "scratch-ffff88105db50000"}
    readings = [
        ("lustre_health_check", {"component": "health", "target": "lustre"}, 1),
        ("lustre_read_bytes_total", mount, Rising(6e8)),
        ("lustre_write_bytes_total", mount, Rising(6e7)),
    ]
    return of("lustre", {"node": node}, readings)


def vast(total="ProtoCommon", microseconds=2000):
    labels = {"hostname": "cnode-1", "proto_name": total}
    readings = [
        (f"vast_cnode_metrics_ProtoMetrics_{operation}_latency_{part}", labels, Rising(600 * each))
        for operation in ("read", "write")
        for part, each in (("sum", microseconds), ("count", 1))
    ]
    return of("vast", {}, [("vast_cluster_online", {}, 1), *readings])


HPE_SENSORS = {"01-Inlet Ambient": 22, "02-CPU 1": 40, "23-P/S 1 Inlet": 35, "25-P/S 2 Inlet": 40, "36-Board Inlet": 33}


def ipmi(node, temperatures=HPE_SENSORS):
    readings = [
        *(("ipmi_up", {"collector": name}, 1) for name in ("bmc", "ipmi", "chassis")),
        ("ipmi_chassis_power_state", {}, 1),
        *(("ipmi_temperature_celsius", {"id": i, "name": n}, v) for i, (n, v) in enumerate(temperatures.items(), 2)),
        ("ipmi_fan_speed_state", {"id": 61, "name": "Fan 1 DutyCycle"}, 0),
        ("ipmi_sensor_state", {"id": 62, "name": "Fan 1 Presence", "type": "Fan"}, 0),
        ("ipmi_sensor_state", {"id": 70, "name": "Power Supply 1", "type": "Power Supply"}, 0),
    ]
    return of("bmc", {"node": node}, readings)


def redfish(node, temperatures):
    readings = [
        ("idrac_system_power_on", {}, 1),
        *(("idrac_sensors_temperature", {"id": n, "name": n, "units": "celsius"}, v) for n, v in temperatures.items()),
        ("idrac_sensors_fan_health", {"id": 0, "name": "Fan 1", "status": "OK"}, 0),
        ("idrac_power_supply_health", {"id": 0, "status": "OK"}, 0),
        ("idrac_memory_module_health", {"id": "DIMM.Socket.A1", "status": "OK"}, 0),
    ]
    return of("bmc", {"node": node}, readings)


def apc(rack):
    readings = [("rPDU2DeviceStatusPower", {"rPDU2DeviceStatusIndex": 1}, 900)]
    return {s: v for p in "ab" for s, v in of("pdu", {"rack": rack, "instance": f"{rack}-{p}"}, readings).items()}


def cdu(rack, address="cdu"):
    """The exporter that specs/ai-factory.yaml invents."""
    readings = [
        ("up", {}, 1),
        ("cdu_coolant_celsius", {"side": "supply"}, 27),
        ("cdu_coolant_celsius", {"side": "return"}, 39),
        ("cdu_flow_lpm", {}, 120),
        ("cdu_differential_pressure_kpa", {}, 150),
        ("cdu_leak_detected", {}, 0),
    ]
    return of("cooling", {"rack": rack, "instance": f"{rack}-{address}"}, readings)


def kueue(queue="research", role="leader", active=0, inadmissible=0, used=12):
    gpus = {"cohort": "all", "flavor": "h100", "resource": GPU}
    readings = [
        ("kueue_pending_workloads", {"status": "active"}, active),
        ("kueue_pending_workloads", {"status": "inadmissible"}, inadmissible),
        ("kueue_cluster_queue_nominal_quota", gpus, 16),
        ("kueue_cluster_queue_resource_usage", gpus, used),
        ("kueue_admission_wait_time_seconds_sum", {}, Rising(30)),
        ("kueue_admission_wait_time_seconds_count", {}, Rising(1)),
    ]
    return of("kueue", {"instance": role, "cluster_queue": queue, "replica_role": role}, readings)


def kai():
    readings = [("kai_queue_deserved_gpus", {}, 16), ("kai_queue_allocated_gpus", {}, 12)]
    return of("kai", {"queue_name": "research"}, readings)


def volcano(queue="default", pending=0, **gpus):
    """`gpus` has the scheduler's gauges, in whole GPUs."""
    counts = [("volcano_queue_pod_group_pending_count", {}, pending), ("volcano_queue_pod_group_inqueue_count", {}, 0)]
    gauges = [(f"volcano_queue_{name}_scalar_resources", {"resource": GPU}, 1000 * n) for name, n in gpus.items()]
    controller, scheduler = ({"instance": instance, "queue_name": queue} for instance in ("controller", "scheduler"))
    return of("volcano", controller, counts) | of("volcano", scheduler, gauges)


def vllm(node):
    """A server in the pod that `gpu_node` puts on the node. It has had no request yet."""
    pod = {"namespace": "llm", "pod": f"on-{node}"}
    plain = "num_requests_running num_requests_waiting kv_cache_usage_perc generation_tokens_total"
    readings = [
        (f"vllm:{name}", {}, 0) for name in f"{plain} prefix_cache_queries_total prefix_cache_hits_total".split()
    ]
    for name in ("time_to_first_token", "inter_token_latency", "request_time_per_output_token"):
        bound = "0.5" if "first" in name else "0.05"
        readings += [(f"vllm:{name}_seconds_bucket", {"le": le}, 0) for le in (bound, "+Inf")]
    return of("vllm", pod | {"node": node, "model_name": "qwen", "engine": "0"}, readings) | {
        series("kube_pod_status_phase", **pod, phase="Running"): 1,
        series("kube_pod_labels", **pod, label_app_kubernetes_io_name="vllm"): 1,
    }


def batch_job(node):
    """Kubernetes' series of the pod that `gpu_node` puts on the node, as a Job's pod that Volcano has scheduled."""
    pod = {"namespace": "llm", "pod": f"on-{node}"}
    labels = {"label_batch_kubernetes_io_job_name": "tune", "label_volcano_sh_queue_name": "default"}
    return {series("kube_pod_owner", **pod, owner_kind="Job"): 1, series("kube_pod_labels", **pod, **labels): 1}


def on_each(node):
    """All that the per-node sources give for a healthy node."""
    return host(node) | fabric(node) | nfs(node) | lustre(node) | ipmi(node)
