"""What the optional sources' real exporters do that a plain reading gets wrong. No series here is simulated."""

import pytest

from tests.support import ask, compiled
from tests.support import source_series as up
from tests.support.factory import factory, labels, only, scrape, values
from tests.support.source_series import Rising

MINUTES = 22


def first_port(node, counter, reading):
    selector = f'node_infiniband_{counter}_total{{job="fleetgen-fabric", node="{node}", device="mlx5_0"'
    return up.changed(up.on_each(node), selector, reading)


def bmc_with(node, text, state):
    return up.changed(up.on_each(node), text, state)


NODES = {
    "healthy": up.on_each,
    "lossy": lambda node: first_port(node, "symbol_error", Rising(600, stops_at=65_535)),
    "very-lossy": lambda node: first_port(node, "symbol_error", Rising(20_000, stops_at=65_535)),
    "flapped": lambda node: first_port(node, "link_downed", 255),
    "waited": lambda node: first_port(node, "port_transmit_wait", 4.294967295e9),
    "nearly-full": lambda node: first_port(node, "port_errors_received", 65_534),
    "hot-room": lambda node: bmc_with(node, "01-Inlet Ambient", 34),
    "fan-absent": lambda node: bmc_with(node, "Fan 1 Presence", 2),
    "fan-beyond-recovery": lambda node: bmc_with(node, "Fan 1 DutyCycle", 3),
    "fan-unknown": lambda node: bmc_with(node, "Fan 1 Presence", "NaN"),
    "chart-defaults": lambda node: up.without(up.on_each(node), 'id="2"'),  # one of its `exclude_sensor_ids`
}
QUERIES = {
    "firing": 'ALERTS{alertstate="firing"}',
    "alerts": "ALERTS",
    "errors": 'port:fabric_errors:rate{device="mlx5_0"}',
    "waits": 'port:fabric_wait_ticks:rate{node="waited"}',
    "inlets": "node:inlet_celsius:max",
    "parts": "node:bmc_part_failing:max",
    "array": "array:storage_request_seconds:mean",
    "pending": "queue:jobs_pending:sum",
    "used": "queue:gpus_used:sum",
    "quota": "queue:gpus_quota:sum",
    "leaks": "rack:coolant_leak:max",
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory, promtool3):
    series = up.vast("ProtoAll", microseconds=400_000) | up.apc("r1") | up.apc("r2") | up.kai()
    for node, readings in NODES.items():
        series |= up.gpu_node(node) | readings(node)
    series |= up.gpu_node("new-lustre", pool="new") | up.without(up.on_each("new-lustre"), 'component="client"')
    series |= up.kueue(inadmissible=7) | up.kueue(role="follower", active=7, used=14)
    series |= up.kueue("leaderless", role="follower", active=3)
    series |= up.volcano("stalled", pending=7, allocated=2, request=2, deserved=2)
    series |= up.volcano("large", pending=7, allocated=24, request=24, deserved=24)
    series |= up.volcano("at-its-share", pending=7, allocated=4, request=12, deserved=4)
    series |= up.volcano("at-its-quota", pending=7, allocated=4, request=4, deserved=4, real_capacity=48)
    series[up.series("node:gpus_free:sum", node="vacant")] = 14
    series |= up.changed(up.cdu("r1"), "cdu_leak_detected", "NaN") | up.cdu("r2")
    series[up.series("up", job="fleetgen-cooling", rack="r2", instance="r2-second")] = 0
    folder = tmp_path_factory.mktemp("quirks")
    queries = [(MINUTES, query) for query in QUERIES.values()]
    found = ask(promtool3, folder, compiled(folder, factory()), up.notation(series, MINUTES), queries)
    return dict(zip(QUERIES, found.values(), strict=True))


def alerts(rows, start, *names):
    return labels([row for row in rows if row[0]["alertname"].startswith(start)], "alertname", *names)


def test_a_full_infiniband_counter_raises_an_alert_and_is_no_rate_of_zero(answers):
    assert alerts(answers["firing"], "GPUFabric", "node", "device", "counter") == [
        ("GPUFabricCounterFull", "flapped", "mlx5_0", "link_downed"),
        ("GPUFabricCounterFull", "very-lossy", "mlx5_0", "symbol_error"),
        ("GPUFabricCounterFull", "waited", "mlx5_0", "port_transmit_wait"),
        ("GPUFabricPortLossy", "lossy", "mlx5_0", ""),
    ]
    errors = values(answers["errors"], "node")
    assert [errors.get(node) for node in ("healthy", "waited", "lossy", "very-lossy")] == [0, 0, 10, None]
    assert values(answers["waits"], "device") == {"mlx5_1": 10}


def test_a_healthy_lustre_exporter_without_throughput_raises_an_alert(answers):
    assert alerts(answers["firing"], "GPUStorageLustre", "node", "missing") == [
        ("GPUStorageLustreTelemetryAbsent", "new-lustre", "lustre_read_bytes_total")
    ]


def test_an_older_vast_has_a_latency(answers):
    assert values(answers["array"], "operation") == pytest.approx({"read": 0.4, "write": 0.4})
    assert alerts(answers["firing"], "GPUStorageArray") == [("GPUStorageArraySlow",)]


def test_a_power_supplys_inlet_is_not_the_rooms(answers):
    inlets = values(answers["inlets"], "node")
    assert [inlets.get(node) for node in ("healthy", "hot-room", "chart-defaults")] == [22, 34, None]
    assert alerts(answers["firing"], "GPUNodeInlet", "node") == [("GPUNodeInletHot", "hot-room")]


def test_an_inlet_sensor_that_the_exporter_hides_raises_an_alert(answers):
    assert alerts(answers["firing"], "GPUBMC", "node") == [("GPUBMCTelemetryAbsent", "chart-defaults")]


def test_a_fan_without_a_speed_or_beyond_recovery_is_a_failure(answers):
    assert values(answers["parts"], "node", "part") == {"fan-absent/fan": 2, "fan-beyond-recovery/fan": 2}
    assert len(alerts(answers["firing"], "GPUNodePartFailing")) == 2


def test_kueues_follower_counts_only_where_no_leader_reports(answers):
    pending, used = (values(answers[name], "scheduler", "queue") for name in ("pending", "used"))
    assert (pending["kueue/research"], used["kueue/research"], pending["kueue/leaderless"]) == (7, 12, 3)


def test_volcanos_demand_is_no_quota(answers):
    quotas = values([row for row in answers["quota"] if row[0]["scheduler"] == "volcano"], "queue")
    assert quotas == {"at-its-share": 4, "at-its-quota": 4}
    # `stalled` has 2 of the 16 GPUs that it could have, and `large` 24 of 38.
    assert alerts(answers["alerts"], "GPUQueue", "queue") == [("GPUQueueStalled", "stalled")]


def test_a_detector_without_a_reading_is_not_dry_and_one_exporter_does_not_hide_another(answers):
    assert values(answers["leaks"], "rack") == {"r2": 0}
    assert alerts(answers["firing"], "GPUCooling", "rack", "missing") == [
        ("GPUCoolingTelemetryAbsent", "r1", "leak"),
        ("GPUCoolingTelemetryAbsent", "r2", "the signals of one exporter"),
    ]


def test_the_other_makes_sensors_in_each_spelling(tmp_path, promtool3):
    racks = {rack: {"watts": 9000, "pdus": rack} for rack in ("released", "main", "unknown")}
    data = only(
        bmc={"protocol": "redfish", "exporter": "idrac:9348", "address_label": "bmc"},
        power={"exporter": "snmp", "module": "raritan_pdu2", "watts_per_unit": 1, "racks": racks},
        storage={"lustre": {"selector": {"app": "lustre"}, "expect_traffic": False}},
    )
    series = {}
    for rack, power, current in (("released", "5", "1"), ("main", "activePower", "rmsCurrent"), ("unknown", "W", "A")):
        inlet = [
            ({"pduId": 1, "inletId": 1, "sensorType": kind}, value) for kind, value in ((power, 4200), (current, 9))
        ]
        series |= up.of("pdu", {"rack": rack, "instance": rack}, [("measurementsInletSensorValue", *r) for r in inlet])
    for node, temperatures in {
        "dell": {"System Board Inlet Temp": 21, "PS1 Inlet Temp": 36, "PSU2_Inlet": 37, "GPU3 Inlet": 45},
        "hpe": up.HPE_SENSORS,
        "other": {"Ambient": 22},
    }.items():
        series |= up.gpu_node(node) | up.redfish(node, temperatures) | up.without(up.lustre(node), "bytes")
    result = compiled(tmp_path, data)
    queries = ["rack:power_watts:sum", "node:inlet_celsius:max", 'ALERTS{alertname=~".+TelemetryAbsent"}']
    watts, inlets, absent = ask(promtool3, tmp_path, result, up.notation(series, 1), [(1, q) for q in queries]).values()
    assert values(watts, "rack") == {"released": 4200, "main": 4200}
    assert values(inlets, "node") == {"dell": 21, "hpe": 22}
    assert labels(absent, "alertname", "node", "rack") == [
        ("GPUBMCTelemetryAbsent", "other", ""),
        ("GPURackPowerTelemetryAbsent", "", "unknown"),
    ]
    assert scrape(result, "pdu")["metricRelabelings"][1]["regex"] == "|5|activePower"
