"""A real node_exporter on a made-up host: /proc and /sys trees with any number of CPUs and network interfaces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fleetgen.process import servers
from fleetgen.promapi.client import Client

DISKS, MOUNTS, ETHERNET_PORTS, SOCKETS = 8, 6, 2, 2
# The files whose series do not follow the host's size. They are this machine's.
_REAL = ("meminfo", "vmstat", "loadavg", "pressure", "sys", "net/netstat", "net/snmp", "net/snmp6", "net/sockstat")
_OF_INTERFACE = """
    addr_assign_type carrier carrier_changes carrier_down_count carrier_up_count dev_id dormant flags ifindex iflink
    link_mode mtu name_assign_type netdev_group speed tx_queue_len type
"""
_OF_INFINIBAND_PORT = """
    excessive_buffer_overrun_errors link_downed link_error_recovery local_link_integrity_errors multicast_rcv_packets
    multicast_xmit_packets port_rcv_constraint_errors port_rcv_data port_rcv_errors port_rcv_packets
    port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_constraint_errors port_xmit_data
    port_xmit_discards port_xmit_packets port_xmit_wait symbol_error unicast_rcv_packets unicast_xmit_packets
    VL15_dropped
"""
_Files = dict[str, object]


def _under(folder: str, files: _Files) -> _Files:
    return {f"{folder}/{name}": text for name, text in files.items()}


def _cpus(count: int) -> _Files:
    """Two threads to a core."""
    files: _Files = {
        "proc/stat": "\n".join(f"cpu{n}{' 1' * 10}" for n in ("", *range(count))) + "\nbtime 1",
        "proc/schedstat": "version 15\n" + "\n".join(f"cpu{n}{' 1' * 9}" for n in range(count)),
        "proc/net/softnet_stat": "\n".join(f"{'00000000 ' * 12}{n:08x}" for n in range(count)),
        "sys/devices/system/cpu/offline": "",
    }
    for n in range(count):
        topology: _Files = {"core_id": n // 2, "physical_package_id": n * SOCKETS // count}
        files |= _under(f"sys/devices/system/cpu/cpu{n}/topology", topology)
    return files


def _sensors(count: int) -> _Files:
    """What Intel's drivers show of each CPU on bare metal, and a virtual machine lacks."""
    limits = [f"{kind}_{end}_freq" for kind in ("cpuinfo", "scaling") for end in ("min", "max")]
    frequency: _Files = dict.fromkeys((*limits, "scaling_cur_freq", "related_cpus", "scaling_setspeed"), 1)
    frequency |= {"scaling_driver": "intel_pstate", "scaling_governor": "performance"}
    frequency["scaling_available_governors"] = "performance powersave"
    files: _Files = {}
    for n in range(count):
        cpu = f"sys/devices/system/cpu/cpu{n}"
        files |= _under(f"{cpu}/cpufreq", frequency)
        files |= _under(f"{cpu}/thermal_throttle", {"core_throttle_count": 0, "package_throttle_count": 0})
        files |= _under(f"sys/class/thermal/cooling_device{n}", {"type": "Processor", "cur_state": 0, "max_state": 3})
    for core in range(count // 2):
        sensor: _Files = {"input": 40_000, "max": 90_000, "crit": 100_000, "crit_alarm": 0, "label": f"Core {core}"}
        files |= {f"sys/class/hwmon/hwmon0/temp{core + 1}_{name}": text for name, text in sensor.items()}
    return files | {"sys/class/hwmon/hwmon0/name": "coretemp"}


def _network(nics: int, pods: int) -> _Files:
    """Each NIC after the Ethernet ports is an InfiniBand adapter, and each pod has a veth."""
    names = ["lo", *(f"nic{n}" for n in range(nics)), *(f"veth{n}" for n in range(pods))]
    files: _Files = {"proc/net/dev": "Inter-|\n face |" + _device_counters(names)}
    for name in names:
        own: _Files = {"address": "02:00:00:00:00:01", "operstate": "up", "duplex": "full"}
        files |= _under(f"sys/class/net/{name}", dict.fromkeys(_OF_INTERFACE.split(), 1) | own)
    for n in range(nics - ETHERNET_PORTS):
        port: _Files = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
        port |= {"link_layer": "InfiniBand", "hw_counters/lifespan": 10}
        port |= {f"counters/{name}": 0 for name in _OF_INFINIBAND_PORT.split()}
        adapter = {"board_id": "made-up", "fw_ver": 1, "hca_type": "MT4129"} | _under("ports/1", port)
        files |= _under(f"sys/class/infiniband/mlx5_{n}", adapter)
    return files


def _device_counters(names: Sequence[str]) -> str:
    received = "bytes packets errs drop fifo frame compressed multicast"
    sent = "bytes packets errs drop fifo colls carrier compressed"
    return f"{received}|{sent}\n" + "\n".join(f"{name}:{' 1' * 16}" for name in names)


def _storage() -> _Files:
    return {
        "proc/diskstats": "\n".join(f"259 {n} nvme{n}n1{' 1' * 17}" for n in range(DISKS)),
        "proc/1/mountinfo": "\n".join(f"{n + 1} 0 259:{n} / /m{n} rw - ext4 /dev/nvme{n}n1 rw" for n in range(MOUNTS)),
        **{f"root/m{n}/file": "" for n in range(MOUNTS)},
    }


@contextmanager
def node_exporter(folder: Path, cpus: int, nics: int, pods: int, *, virtual: bool) -> Iterator[servers.Server]:
    files = _cpus(cpus) | _network(nics, pods) | _storage() | ({} if virtual else _sensors(cpus))
    servers.unpack({path: f"{text}\n".encode() for path, text in files.items()}, folder)
    for name in _REAL:
        (folder / "proc" / name).symlink_to(f"/proc/{name}")
    (folder / "proc/self").symlink_to("1")
    address = f"{servers.HOST}:{servers.free_port()}"
    flags = [f"--web.listen-address={address}", "--web.max-requests=0"]
    flags += [f"--path.{flag}={folder / name}" for flag, name in (("procfs", "proc"), ("sysfs", "sys"))]
    flags += [f"--path.rootfs={folder / 'root'}", "--no-collector.netdev.netlink", "--no-collector.arp.netlink"]
    with servers.running(
        "node_exporter", *flags, folder=folder, client=Client(f"http://{address}"), ready=""
    ) as server:
        yield server
