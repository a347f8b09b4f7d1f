"""`fleetgen simulate` as a user runs it: started, broken, healed and stopped, leaving nothing behind."""

import json
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from fleetgen.promapi.client import Client
from tests.support import fleetgen, spec, write_spec
from tests.support.servers import until

pytestmark = pytest.mark.long(seconds=80)


class Running:
    def __init__(self, process):
        self.process, self._lines, self.said = process, queue.Queue(), []
        self._reader = threading.Thread(target=lambda: [*map(self._lines.put, process.stdout), self._lines.put(None)])
        self._reader.start()

    def says(self, text):
        while (line := self._lines.get(timeout=300)) is not None:
            self.said.append(line)
            if text in line:
                return line.strip()
        raise AssertionError("".join(self.said))

    def stop(self, how):
        self.process.send_signal(how)
        self._reader.join(120)
        return self.process.wait(120)


@contextmanager
def simulate_command(folder, *arguments):
    """The command, in a process group and a temporary folder of its own. Neither may have anything left in it."""
    (scratch := folder / "tmp").mkdir()
    command = [sys.executable, "-m", "fleetgen", "simulate", *map(str, arguments), "--port", "0"]
    environment = os.environ | {"TMPDIR": str(scratch), "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        running = Running(process)
        try:
            yield running
        finally:
            if process.poll() is None:
                running.stop(signal.SIGTERM)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert list(scratch.iterdir()) == []


def test_a_session_from_start_to_sigterm(tmp_path):
    fleet = spec(
        {
            "train": {"model": "h100", "nodes": 2, "gpus_per_node": 4, "cost_per_gpu_hour": 2},
            "sliced": {
                "model": "a100-80gb",
                "nodes": 1,
                "gpus_per_node": 1,
                "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}},
            },
        },
        teams={"vision": {"namespaces": ["vision-*"], "quota_gpus": 20}},
        retention={"raw": "7d", "5m": "90d", "1h": "1y"},
        collection={"interval": "10s"},
        receivers={"ops": {"webhook": {"url": {"secret": "hook", "key": "url"}}}},
        notify="ops",
    )
    path = write_spec(tmp_path, fleet)
    with simulate_command(tmp_path, path, "--history", "90m") as run:
        alertmanager = Client(run.says("Alertmanager: ").split()[1])
        url = run.says("Prometheus: ").removeprefix("Prometheus: ")
        prometheus, port = Client(url), url.rpartition(":")[2]

        def examined():
            answer = fleetgen("doctor", path, "--prometheus", url, "--format", "json")
            return answer.returncode, json.loads(answer.stdout)

        # Healthy, with a past that adds up and that the scrapes continue.
        assert prometheus.query('ALERTS{alertstate="firing"}') == []
        assert prometheus.value("min_over_time(fleet:gpus_installed:sum[89m])") == 9
        assert prometheus.value("cluster:gpus_installed:avg1h offset 10m") == pytest.approx(9, rel=0.01)
        assert prometheus.value("count(count_over_time(DCGM_FI_DEV_POWER_USAGE[2h]))") == 8 + 1 + 2
        assert prometheus.value("resets(gpu:energy_joules:total[2h])") == 0
        assert prometheus.value("team:gpus_pending:sum") > 0
        assert prometheus.query("gpu:utilization:ratio == 1 and gpu:sm_occupancy:ratio == 0.04")
        status, report = examined()
        assert (status, report["first_broken"]) == (0, None)
        assert {layer["name"] for layer in report["layers"] if layer["status"] != "ok"} == {"sources", "topology"}

        # Grafana would find this Prometheus under each uid, and the dashboards.
        settings = Path(next(line for line in run.said if "grafana server" in line).split()[-1])
        provisioned = yaml.safe_load((settings.parent / "provisioning/datasources/fleetgen.yaml").read_text())
        assert {(source["uid"], source["url"]) for source in provisioned["datasources"]} == {
            (uid, url) for uid in ("prometheus", "fleetgen-5m", "fleetgen-1h")
        }
        assert (settings.parent / "dashboards/overview.json").exists()

        # Broken and healed while it runs. The page is routed as the spec says, to a receiver that has no address.
        broke = fleetgen(
            "simulate", "--port", port, "--break", "xid-hardware@sim-train-1/3", "--break", "exporter-down"
        )
        assert "Started exporter-down@sim-train-0." in broke.stdout
        assert run.says("firing  GPUXidHardware").endswith("(critical) node=sim-train-1 gpu=3")
        paged = until(lambda: json.loads(alertmanager.request("api/v2/alerts?filter=severity%3Dcritical")))
        assert "ops" in paged[0]["receivers"][0]["name"]
        assert "webhook_configs" not in json.loads(alertmanager.request("api/v2/status"))["config"]["original"]
        if not any("pending GPUExporterDown" in line for line in run.said):
            run.says("pending GPUExporterDown")
        status, report = examined()
        assert (status, report["first_broken"]) == (1, "up")
        assert "sim-train-1" in fleetgen("simulate", "--port", port, "--break", "card-lost@sim-train-11").stderr
        assert fleetgen("simulate", "--port", port, "--heal", "exporter-down").returncode == 0
        assert run.says("cleared GPUExporterDown").endswith("node=sim-train-0")
        assert run.stop(signal.SIGTERM) == 0


def test_a_session_with_grafana_and_a_stock_monitor_until_ctrl_c(tmp_path):
    """The stand-in serves where the settings tell it to; the real Grafana is not among the tests' programs."""
    (tmp_path / "grafana").write_text(
        f"#!{sys.executable}\n"
        "import configparser, http.server as h, os, pathlib, sys\n"
        "ini = configparser.ConfigParser(); ini.read(sys.argv[sys.argv.index('--config') + 1])\n"
        "os.makedirs('api'); pathlib.Path('api/health').write_text('ok')\n"
        "h.HTTPServer((ini['server']['http_addr'], int(ini['server']['http_port'])), h.SimpleHTTPRequestHandler)"
        ".serve_forever()\n"
    )
    (tmp_path / "grafana").chmod(0o755)
    path = write_spec(tmp_path, spec())
    with simulate_command(tmp_path, path, "--history", "1m", "--fault", "exported-namespace") as run:
        assert b"dashboards" in Client(run.says("Grafana: ").split()[1]).request("provisioning/")
        url = run.says("Prometheus: ").split()[1]
        examined = fleetgen("doctor", path, "--prometheus", url)
        fleetgen("simulate", "--port", url.rpartition(":")[2], "--heal", "all", "--break", "monitor-unselected")
        until(lambda: "fleetgen-dcgm-exporter" not in Client(url).api("status/config")["yaml"])
        assert Client(url).query("DCGM_FI_DEV_POWER_USAGE") == []
        assert run.stop(signal.SIGINT) == 0
    assert (examined.returncode, examined.stdout.count("BROKEN")) == (1, 1)
    assert re.search(r"BROKEN  attribution .*`exported_namespace`.*\s+sim-train-0,\s+sim-train-1\n", examined.stdout)


def test_a_signal_while_it_starts_leaves_nothing_either(tmp_path):
    with simulate_command(tmp_path, write_spec(tmp_path, spec())) as run:
        run.says("Writing ")
        until(lambda: list(tmp_path.glob("tmp/*/data/wal")))
        assert run.stop(signal.SIGTERM) == 0


def test_wrong_calls_are_explained(tmp_path):
    path = write_spec(tmp_path, spec({"small": {"model": "l4", "nodes": 1, "gpus_per_node": 1}}))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "program/port-taken" in fleetgen("simulate", path, "--port", port).stderr
    for arguments, status, says in (
        ((path, "--fault", "exporter-dwon"), 1, "Did you mean `exporter-down`?"),
        ((path, "--fault", "nvlink-degraded"), 1, "would change no telemetry"),
        ((path, "--cluster", "west"), 1, "call/unknown-cluster"),
        (("--heal", "all"), 1, "simulate/not-running"),
        ((path, "--history", "1y"), 2, "at most 2d"),
        ((), 2, "SPEC is needed"),
    ):
        run = fleetgen("simulate", *arguments, "--port", port)
        assert (run.returncode, says in run.stderr, run.stdout) == (status, True, ""), run.stderr
