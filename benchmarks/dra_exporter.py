"""Time and peak memory of the DRA exporter on a large cluster: python -m benchmarks.dra_exporter

The emitted script lists 2,000 nodes' slices and 16,000 claims from a stand-in API server, which has its pages ready.
The time runs from the start of its process until a whole page of figures has been read, and is the least of several
runs. It exits 1 if a target is missed or a total is wrong.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from benchmarks._fleets import compiled
from fleetgen.process import servers

Json = dict[str, Any]
TARGET_SECONDS, TARGET_MEGABYTES = 2, 300
CARDS_PER_NODE = 8
PENDING_EVERY = 10  # of the claims
PAGE_SIZE = 500
DRIVER = "gpu.nvidia.com"
TIME = "2026-11-02T09:30:00Z"


class Cost(NamedTuple):
    first_page: float
    later_page: float
    megabytes: float


def uid(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)))


def node_name(node: int) -> str:
    return f"gpu-node-{node:04}.east.example.com"


def field_set(value: object) -> Json:
    """The `fieldsV1` that owns each field of a value."""
    return {f"f:{key}": field_set(child) for key, child in value.items()} if isinstance(value, dict) else {}


def managed(manager: str, fields: Json, **more: str) -> Json:
    update = {"manager": manager, "operation": "Update", "apiVersion": "resource.k8s.io/v1", "time": TIME}
    return {**update, "fieldsType": "FieldsV1", "fieldsV1": fields, **more}


def metadata(name: str, kind: str, owner: str, spec: Json, **more: object) -> Json:
    reference = {"apiVersion": "v1", "kind": kind, "name": owner, "uid": uid(owner), "controller": True}
    written = {"generateName": f"{name}-", **more}
    owners: Json = {"f:ownerReferences": {".": {}, f'k:{{"uid":"{uid(owner)}"}}': {}}}
    return {
        "name": f"{name}-{uid(name)[:5]}",
        "uid": uid(name),
        "resourceVersion": "123456789",
        "creationTimestamp": TIME,
        **written,
        "ownerReferences": [reference],
        "managedFields": [
            managed("controller", {"f:metadata": field_set(written) | owners, "f:spec": field_set(spec)})
        ],
    }


def slices(nodes: int) -> Iterator[Json]:
    """Each node has a slice of cards, and one of IMEX channels that the exporter must read and leave out."""
    for node in map(node_name, range(nodes)):
        cards = [
            {
                "name": f"gpu-{card}",
                "attributes": {
                    "addressingMode": {"string": "HMM"},
                    "architecture": {"string": "Hopper"},
                    "brand": {"string": "Nvidia"},
                    "cudaComputeCapability": {"version": "9.0.0"},
                    "cudaDriverVersion": {"version": "13.0.0"},
                    "driverVersion": {"version": "580.105.8"},
                    "productName": {"string": "NVIDIA H100 80GB HBM3"},
                    "resource.kubernetes.io/pciBusID": {"string": f"0000:{card}a:00.0"},
                    "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{card}0"},
                    "type": {"string": "gpu"},
                    "uuid": {"string": f"GPU-{uid(node, card)}"},
                },
                "capacity": {"memory": {"value": "81559Mi"}},
            }
            for card in range(CARDS_PER_NODE)
        ]
        channels = [{"name": f"{kind}-0", "attributes": {"type": {"string": kind}}} for kind in ("channel", "daemon")]
        for driver, devices in ((DRIVER, cards), ("compute-domain.nvidia.com", channels)):
            pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
            spec = {"driver": driver, "pool": pool, "nodeName": node, "devices": devices}
            yield {"metadata": metadata(f"{node}-{driver}", "Node", node, spec), "spec": spec}


def claims(count: int) -> Iterator[Json]:
    """A claim for each card in turn, made from a pod's template."""
    for number in range(count):
        node, pod = node_name(number // CARDS_PER_NODE), f"training-run-{number // 64}-worker-{number % 64}"
        exactly = {"deviceClassName": DRIVER, "allocationMode": "ExactCount", "count": 1}
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        annotations = {"resource.kubernetes.io/pod-claim-name": "gpu"}
        about = metadata(f"{pod}-gpu", "Pod", pod, spec, namespace=f"team-{number % 200}", annotations=annotations)
        status: Json = {}
        if number % PENDING_EVERY:
            result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{number % CARDS_PER_NODE}"}
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            status["allocation"] = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
            status["reservedFor"] = [{"resource": "pods", "name": pod, "uid": uid(pod)}]
            consumer = {".": {}, **field_set(status["reservedFor"][0])}
            reserved = {"f:reservedFor": {".": {}, f'k:{{"uid":"{uid(pod)}"}}': consumer}}
            about["finalizers"] = ["resource.kubernetes.io/delete-protection"]
            about["managedFields"] += [
                managed("kube-scheduler", {"f:metadata": {"f:finalizers": {f'v:"{about["finalizers"][0]}"': {}}}}),
                managed("kube-scheduler", {"f:status": field_set(status) | reserved}, subresource="status"),
            ]
        yield {"metadata": about, "spec": spec, "status": status}


def list_pages(objects: Iterable[Json], count: int) -> list[bytes]:
    remaining, last = iter(objects), math.ceil(count / PAGE_SIZE)
    return [
        json.dumps(
            {
                "metadata": {"resourceVersion": "1", "continue": str(page) if page < last else ""},
                "items": list(islice(remaining, PAGE_SIZE)),
            },
            separators=(",", ":"),
        ).encode()
        for page in range(1, last + 1)
    ]


def api_server(pages: dict[str, list[bytes]]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            resource, query = url.path.rpartition("/")[2], parse_qs(url.query)
            self.send_response(200 if resource in pages else 404)
            self.end_headers()
            if "watch" in query:
                self.rfile.read()  # until the exporter hangs up
            elif resource in pages:
                self.wfile.write(pages[resource][int(query.get("continue", ["0"])[0])])

        def log_message(self, format: str, *args: object) -> None:
            pass

    return ThreadingHTTPServer((servers.HOST, 0), Handler)


def scrape(port: int) -> str:
    connection = HTTPConnection(servers.HOST, port, timeout=60)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def run(script: Path, api: str) -> tuple[Cost, str]:
    port, page, start = servers.free_port(), "", time.perf_counter()
    command = [sys.executable, "-I", str(script), "--api", api, "--listen", f"{servers.HOST}:{port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while "\nfleetgen_dra_synced 1\n" not in page:
                if process.poll() is not None or time.perf_counter() > start + 120:
                    sys.exit("The exporter gave no figures.")
                time.sleep(0.05)
                with suppress(ConnectionError):
                    page = scrape(port)
            first = time.perf_counter()
            for _ in range(5):
                scrape(port)
            later = (time.perf_counter() - first) / 5
            peak = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8").split("VmHWM:")[1].split()[0]
        finally:
            process.terminate()
    return Cost(first - start, later, int(peak) * 1024 / 1e6), page


def total(page: str, figure: str) -> float:
    return sum(float(line.split()[-1]) for line in page.splitlines() if line.startswith(f"fleetgen_dra_{figure}{{"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000, help="each has 8 cards, and there is a claim for each card")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    nodes, cards = options.nodes, options.nodes * CARDS_PER_NODE
    pool = {"model": "h100", "nodes": 1, "gpus_per_node": 8, "selector": {"pool": "claims"}, "allocation": "dra"}
    spec = {"name": "benchmark", "clusters": {"east": {"gpu_operator": {"version": "v26.7.0"}, "pools": {"p": pool}}}}
    pages = {"resourceslices": list_pages(slices(nodes), 2 * nodes), "resourceclaims": list_pages(claims(cards), cards)}
    with servers.scratch() as folder, api_server(pages) as server:
        (script := folder / "dra-exporter.py").write_bytes(compiled(spec).files["clusters/east/dra-exporter.py"])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = [run(script, f"http://{servers.HOST}:{server.server_port}") for _ in range(options.runs)]
        server.shutdown()

    costs, page = [cost for cost, _ in results], results[0][1]
    seconds, megabytes = min(cost.first_page for cost in costs), max(cost.megabytes for cost in costs)
    pending = math.ceil(cards / PENDING_EVERY)
    expected = {"cards": cards, "offered_cards": cards, "held_cards": cards - pending, "pending_cards": pending}
    totals = {figure: total(page, figure) for figure in expected}
    listed = sum(len(body) for bodies in pages.values() for body in bodies)
    print(f"Python {platform.python_version()} on {os.cpu_count()} cores, at a load of {os.getloadavg()[0]:.1f}")
    print(
        f"{nodes:,} nodes and {cards:,} claims: {listed / 1e6:.0f} MB of JSON, and a page of {len(page) / 1e6:.1f} MB"
    )
    print(f"From start to first figures: {seconds:.2f} s (target: under {TARGET_SECONDS} s)")
    print(f"Each later scrape:           {min(cost.later_page for cost in costs):.2f} s")
    print(f"Peak memory:                 {megabytes:.0f} MB (target: under {TARGET_MEGABYTES} MB)")
    if totals != expected:
        print(f"The totals are {totals}, and should be {expected}.")
    return int(totals != expected or seconds >= TARGET_SECONDS or megabytes >= TARGET_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
