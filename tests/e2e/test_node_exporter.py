"""A real node_exporter, scraped as the emitted monitors say, through the emitted rules; and doctor beside it.

Its memory is this machine's. Its ports, mounts and pressure are files in the kernel's formats, written here.
"""

from contextlib import contextmanager

import pytest

from fleetgen.commands import doctor
from fleetgen.commands.simulate.harness import serving
from fleetgen.model import Metric
from fleetgen.process import servers
from fleetgen.promapi.client import Client
from tests.support import manifests, operator_model
from tests.support.factory import FactoryFleet, factory, values

pytestmark = pytest.mark.long(seconds=20)

NODE = "sim-train-0"
COUNTERS = ("symbol_error", "link_downed", "port_rcv_errors", "port_xmit_discards", "port_xmit_wait")


def kernel_files(tick):
    """With each tick, 100 reads take 80 ms each and 10 writes take 500 ms each."""
    files = {
        f"proc/pressure/{resource}": "".join(
            f"{kind} avg10=0.00 avg60=0.00 avg300=0.00 total={tick}\n" for kind in ("some", "full")
        )
        for resource in ("cpu", "io", "memory")
    }
    files["proc/1/mountinfo"] = "1 0 0:5 / /data rw - nfs4 10.0.0.1:/data rw,vers=4.1\n"
    files["proc/1/mountstats"] = (
        "device 10.0.0.1:/data mounted on /data with fstype nfs4 statvers=1.1\n"
        "\topts:\trw,vers=4.1,proto=tcp,mountaddr=10.0.0.1\n\tage:\t100\n"
        f"\tevents:\t{'0 ' * 27}\n\tbytes:\t0 0 0 0 {tick} {tick} 0 0\n\txprt:\ttcp {'0 ' * 13}\n\tper-op statistics\n"
        f"\tREAD: {100 * tick} {100 * tick} 0 0 0 0 0 {8000 * tick}\n"
        f"\tWRITE: {10 * tick} {10 * tick} 0 0 0 0 0 {5000 * tick}\n\tGETATTR: 1 1 0 0 0 0 0 1\n\n"
    )
    for device, state, rate in (
        ("mlx5_0", "4: ACTIVE", "200 Gb/sec (4X HDR)"),
        ("mlx5_1", "1: DOWN", "10 Gb/sec (4X SDR)"),
    ):
        port = {
            "state": state,
            "phys_state": "5: LinkUp",
            "rate": rate,
            "link_layer": "InfiniBand",
            "hw_counters/lifespan": 10,
        }
        port |= {f"counters/{name}": tick for name in (*COUNTERS, "port_xmit_data", "port_rcv_data")}
        own = {"board_id": "test", "fw_ver": "1", "hca_type": "MT4129"} | {f"ports/1/{k}": v for k, v in port.items()}
        files |= {f"sys/class/infiniband/{device}/{name}": f"{value}\n" for name, value in own.items()}
    return files


def write(folder, tick):
    for name, text in kernel_files(tick).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "staged").write_text(text, encoding="utf-8")
        (folder / "staged").replace(folder / name)


@contextmanager
def node_exporter(folder):
    write(folder, 1)
    (folder / "proc/meminfo").symlink_to("/proc/meminfo")
    (folder / "proc/self").symlink_to("1")
    address = f"{servers.HOST}:{servers.free_port()}"
    flags = (f"--web.listen-address={address}", "--path.procfs=proc", "--path.sysfs=sys", "--collector.mountstats")
    with servers.running(
        "node_exporter", *flags, folder=folder, client=Client(f"http://{address}"), ready=""
    ) as server:
        yield address, server


def jobs(fleet, address):
    monitors = {o["metadata"]["name"]: o["spec"] for o in manifests(fleet.result) if o["kind"] == "ServiceMonitor"}
    sources = {m.source.name: m.source for m in fleet.cluster.scraped if isinstance(m, Metric)}
    for name in ("host", "fabric", "nfs"):
        found = {
            "__meta_kubernetes_pod_node_name": NODE,
            "__meta_fleetgen_address": address,
            "__meta_fleetgen_path": "/metrics",
        }
        yield operator_model.scrape_config(fleet.result, fleet.cluster, sources[name]) | {
            "job_name": f"real-{name}",
            "params": monitors[f"fleetgen-{name}"]["endpoints"][0]["params"],
            "static_configs": [{"targets": [address], "labels": found}],
            "scrape_interval": "2s",
            "scrape_timeout": "2s",
        }


@pytest.fixture(scope="module")
def seen(tmp_path_factory, program):
    """The first node has the real exporter, the second a silent BMC, and the others no rack."""
    program("node_exporter"), program("prometheus")
    folder = tmp_path_factory.mktemp("host")
    fleet = FactoryFleet(folder, factory())
    sim = fleet.sim()
    sim.nodes[0].state |= dict.fromkeys(("host", "fabric", "nfs"), "absent")
    sim.nodes[1].state["bmc"] = "down"
    for node in sim.nodes[2:]:
        del node.labels["example.com/rack"]
    with (
        node_exporter(folder) as (address, _),
        serving(fleet.result, sim, every=2, config={"scrape_configs": list(jobs(fleet, address))}) as harness,
    ):
        client = harness.prometheus.client
        harness.prometheus.until(
            lambda: client.query(f'node_mountstats_nfs_operations_requests_total{{node="{NODE}"}}')
        )
        write(folder, 50)
        harness.prometheus.until(lambda: len(client.query(f'node:nfs_request_seconds:mean{{node="{NODE}"}}')) == 2)
        harness.wait_for_rules(2)
        layers = {layer.name: layer for layer in doctor.examine(fleet.result, fleet.cluster, client)}
        return fleet, client.query(f'{{node="{NODE}", __name__=~".+"}}'), layers


def named(rows, name):
    return [row for row in rows if row.labels["__name__"] == name]


def test_the_keep_lists_pass_what_the_rules_read_and_nothing_else(seen):
    fleet, rows, _ = seen
    read = {m.name for m in fleet.cluster.scraped if m.name.startswith("node_")}
    stored = {row.labels["__name__"] for row in rows if row.labels["__name__"].startswith("node_")}
    roce = {"node_infiniband_rp_cnp_packets_handled_total", "node_infiniband_packet_sequence_errors_total"}
    assert stored - roce == read - roce  # those need 1.11
    operations = named(rows, "node_mountstats_nfs_operations_requests_total")
    assert sorted(row.labels["operation"] for row in operations) == ["READ", "WRITE"]


def test_the_records_and_alerts_read_it_rightly(seen):
    _, rows, _ = seen
    assert values(named(rows, "node:nfs_request_seconds:mean"), "operation") == pytest.approx(
        {"read": 0.08, "write": 0.5}
    )
    assert values(named(rows, "port:fabric_active:bool"), "device") == {"mlx5_0": 1, "mlx5_1": 0}
    assert values(named(rows, "port:fabric_speed:ratio"), "device") == {"mlx5_0": 0.5}
    assert 0 < named(rows, "node:host_memory_available:ratio")[0].value < 1
    assert named(rows, "node:host_cpu_pressure:ratio")[0].value > 0
    pending = {row.labels["alertname"] for row in named(rows, "ALERTS")}
    assert pending >= {"GPUFabricPortDown", "GPUFabricPortSlow", "GPUStorageSlow"}
    assert [name for name in pending if name.endswith("Absent")] == []


def test_doctor_names_the_silent_bmc_the_nodes_without_a_rack_and_the_rack_without_nodes(seen):
    def subjects(layer):
        return sorted(subject for finding in seen[2][layer].findings for subject in finding.subjects)

    assert any("sim-train-1" in subject for subject in subjects("sources"))
    assert subjects("topology") == ["sim-train-2", "sim-train-3"]
    assert subjects("power") == subjects("cooling") == ["r2"]
    assert seen[2]["bmc"].status == "ok"
