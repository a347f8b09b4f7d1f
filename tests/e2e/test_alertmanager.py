"""A real Alertmanager, with the emitted configuration, delivers to webhooks on loopback."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from fleetgen.model import Alert
from fleetgen.process.servers import HOST, free_port
from tests.support import compiled
from tests.support.routing import EVERY_KIND, ODD_TEAM, alertmanager_values, routed
from tests.support.servers import http_server, until


@contextmanager
def webhooks():
    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, sorted(alert["labels"]["alertname"] for alert in body["alerts"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http_server(Hook) as url:
        yield url, received


def test_a_real_alertmanager_delivers_and_holds_back(tmp_path, program):
    with webhooks() as (url, received):
        result = compiled(tmp_path, routed({name: {"webhook": {"url": f"{url}/{name}"}} for name in EVERY_KIND}))
        config = alertmanager_values(result)["config"]
        config["route"]["group_wait"] = "2s"
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        emitted = {r.name: dict(r.labels) for r in result.plan.clusters[0].rules if isinstance(r.declared, Alert)}

        def alert(name, **labels):
            return {"labels": {"alertname": name, **emitted.get(name, {"cluster": "east"}), **labels}}

        causes = [
            alert("Watchdog", severity="none"),
            alert("InfoInhibitor", severity="none", namespace="vision"),
            alert("GPUNodeNotReady", node="down"),
            *(alert("GPUExporterAbsent", node=f"dark-{index}") for index in range(3)),
        ]
        delivered = [
            alert("GPUXidHardware", node="ill", UUID="GPU-1"),
            alert("GPUUncorrectableMemoryError", node="ill", UUID="GPU-1"),
            alert("GPUAllocatedButIdle", node="fine", namespace="vision", pod="idle", team=ODD_TEAM),
        ]
        held_back = [
            *(alert("GPUThermalThrottle", node="down", UUID=f"GPU-{index}") for index in range(8)),
            alert("GPUMemoryNearlyFull", node="down", namespace="vision", pod="full", team=ODD_TEAM),
            alert("KubeNodeUnreachable", node="down", severity="warning"),
            alert("GPUTelemetryBudgetFastBurn", slo="completeness"),
            alert("CPUThrottlingHigh", namespace="vision", severity="info"),
        ]
        address = f"{HOST}:{free_port()}"

        def call(path, body=None):
            request = urllib.request.Request(f"http://{address}{path}", body and json.dumps(body).encode())
            request.add_header("Content-Type", "application/json")
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
                return response.read() or True

        flags = ["--config.file=config.yaml", "--storage.path=data", f"--web.listen-address={address}"]
        server = subprocess.Popen([program("alertmanager"), *flags, "--cluster.listen-address="], cwd=tmp_path)
        try:
            until(lambda: call("/api/v2/alerts", causes))
            call("/api/v2/alerts", delivered + held_back)
            until(lambda: len(received) >= 5)
            states = [(a["labels"]["alertname"], a["status"]["state"]) for a in json.loads(call("/api/v2/alerts"))]
        finally:
            server.kill()
            server.wait()

    assert sorted(received) == [
        ("/beat", ["Watchdog"]),
        ("/chat", ["GPUNodeNotReady"]),
        ("/mail", ["GPUAllocatedButIdle"]),
        ("/pager", ["GPUExporterAbsent"] * 3),
        ("/pager", ["GPUUncorrectableMemoryError", "GPUXidHardware"]),
    ]
    suppressed = sorted(name for name, state in states if state == "suppressed" and name != "InfoInhibitor")
    assert suppressed == sorted(entry["labels"]["alertname"] for entry in held_back)
