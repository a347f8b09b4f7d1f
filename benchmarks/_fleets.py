"""What the benchmarks on real servers have in common."""

from __future__ import annotations

import json
import os
import platform
import time
from pathlib import Path
from typing import Any

from fleetgen.compiler import Compiled, compile_spec
from fleetgen.process import servers


def compiled(spec: dict[str, Any]) -> Compiled:
    with servers.scratch() as folder:
        (folder / "fleet.yaml").write_text(json.dumps(spec), encoding="utf-8")
        return compile_spec(folder / "fleet.yaml")


def h100_cluster(nodes: int, teams: int, **more: object) -> dict[str, Any]:
    """A spec with one pool of 8-card nodes, and long tiers. Each team has a quota, a namespace and a glob."""
    pool = {"model": "h100", "nodes": nodes, "gpus_per_node": 8, "cost_per_gpu_hour": 2.5}
    return {
        "name": "benchmark",
        "clusters": {"east": {"gpu_operator": {"version": "v26.7.0"}, "pools": {"train": pool}}},
        "teams": {f"t{n}": {"namespaces": [f"t{n}", f"t{n}-*"], "quota_gpus": 8 * nodes} for n in range(teams)},
        "retention": {"backend": "prometheus"},
        **more,
    }


def conditions(prometheus: servers.Server) -> str:
    """Describes what a measurement ran on: the version of Prometheus, the cores and their load."""
    version = prometheus.client.api("status/buildinfo")["version"]
    return f"Prometheus {version} on {os.cpu_count()} {platform.machine()} cores, at a load of {os.getloadavg()[0]:.1f}"


def peak_memory(server: servers.Server) -> int:
    """The most bytes that a server has had resident. Linux only."""
    status = Path(f"/proc/{server.process.pid}/status").read_text(encoding="utf-8")
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def cpu_seconds(server: servers.Server) -> float:
    """The CPU time that a server has used so far. Linux only."""
    return time.clock_gettime(~server.process.pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives
