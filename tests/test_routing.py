"""Alertmanager's configuration, on amtool and on a real Alertmanager with webhooks on loopback."""

import json
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from fleetgen.compiler import compile_fleet
from fleetgen.model import Alert
from tests.support import compiled, documents, manifests, refusal, spec

ODD_TEAM = 'Équipe "Vision" \\ {{ x }}, a|b'
SECRET = {"secret": "alerting", "key": "token"}
EVERY_KIND = {
    "pager": {"pagerduty": {"routing_key": SECRET}},
    "chat": {"slack": {"url": {"secret": "chat", "key": "url"}, "channel": "#gpu-{{ops}}"}},
    "mail": {
        "email": {"to": "a@example.com", "from": "b@example.com", "smarthost": "mail.example.com:587"}
        | {"username": "b", "password": SECRET}
    },
    "beat": {"webhook": {"url": SECRET}},
}


def routed(receivers=EVERY_KIND):
    teams = {ODD_TEAM: {"namespaces": ["vision"], "notify": "mail"}, "speech": {"namespaces": ["speech"]}}
    return spec(receivers=receivers, notify={"critical": "pager", "warning": "chat"}, watchdog="beat", teams=teams)


def alertmanager_values(result):
    return documents(result, "clusters/east/values/kube-prometheus-stack.yaml")[0]["alertmanager"]


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routing")
    (folder / "config.yaml").write_text(json.dumps(alertmanager_values(compiled(folder, routed()))["config"]))
    return folder / "config.yaml"


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        ({"alertname": "Watchdog", "severity": "none"}, "beat"),
        ({"alertname": "InfoInhibitor", "severity": "none"}, "null"),
        ({"alertname": "GPUXidHardware", "severity": "critical", "owner": "platform", "UUID": "x"}, "pager"),
        ({"alertname": "KubePodCrashLooping", "severity": "warning"}, "chat"),
        ({"severity": "info", "owner": "team", "team": ODD_TEAM}, "mail"),
        ({"severity": "warning", "owner": "team", "team": "speech"}, "chat"),
        ({"severity": "info", "owner": "team", "team": "speech"}, "null"),
        ({"severity": "critical", "owner": "platform", "team": ODD_TEAM}, "pager"),
    ],
)
def test_amtool_routes_each_alert(program, config_file, labels, receiver):
    arguments = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()]
    command = [program("amtool"), "config", "routes", "test", f"--config.file={config_file}", *arguments]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == receiver


def test_secrets_are_mounted_files_and_text_stays_text(tmp_path):
    values = alertmanager_values(compiled(tmp_path, routed()))
    receivers = {receiver["name"]: receiver for receiver in values["config"]["receivers"]}
    assert values["alertmanagerSpec"]["secrets"] == ["alerting", "chat"]
    assert receivers["pager"]["pagerduty_configs"][0]["routing_key_file"] == "/etc/alertmanager/secrets/alerting/token"
    assert receivers["chat"]["slack_configs"][0]["channel"] == '#gpu-{{ "{" }}{ops}}'


def test_the_charts_inhibitions_survive(tmp_path, shared):
    chart = yaml.load((shared / "upstream/chart-values/kube-prometheus-stack.yaml").read_bytes(), yaml.CSafeLoader)
    theirs = chart["alertmanager"]["config"]["inhibit_rules"]
    ours = alertmanager_values(compiled(tmp_path, routed()))["config"]["inhibit_rules"]
    assert len(theirs) == 4
    for default, restated in zip(theirs, ours, strict=False):
        assert all(set(default[key]) <= set(restated[key]) for key in default)


def test_on_an_existing_stack_only_our_alerts_are_routed(tmp_path):
    fleet = compiled(tmp_path, routed()).plan.fleet
    (east,) = fleet.clusters
    result = compile_fleet(replace(fleet, clusters=(replace(east, stack=replace(east.stack, managed=False)),)))
    (config,) = (entry for entry in manifests(result) if entry["kind"] == "AlertmanagerConfig")
    ours = {"name": "owner", "matchType": "=~", "value": "platform|team"}
    assert "config" not in alertmanager_values(result)
    assert ours in config["spec"]["route"]["matchers"]
    assert all(ours in rule["targetMatch"] for rule in config["spec"]["inhibitRules"])
    assert config["spec"]["receivers"][1]["pagerdutyConfigs"][0]["routingKey"] == {"name": "alerting", "key": "token"}


@pytest.mark.parametrize(
    ("change", "problem", "fix"),
    [
        ({"watchdog": "beet"}, "routing/unknown-receiver", "Did you mean `beat`?"),
        ({"notify": {"critical": "pager"}}, "routing/unrouted", "notify"),
        ({"receivers": EVERY_KIND | {"void": {}}}, "routing/empty-receiver", "slack"),
        ({"receivers": EVERY_KIND | {"chat": {"slack": {"url": "https://example.com/t"}}}}, "spec/bad-value", "secret"),
    ],
)
def test_routing_that_would_lose_alerts_or_hold_a_secret_is_refused(tmp_path, change, problem, fix):
    (found,) = refusal(tmp_path, routed() | change)
    assert found.id == problem
    assert fix in found.fix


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

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def until(condition):
    for _ in range(600):
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.1)
    raise AssertionError("it never happened")


def test_a_real_alertmanager_delivers_and_holds_back(tmp_path, program):
    with webhooks() as (url, received), socket.socket() as probe:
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
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
        probe.close()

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


@pytest.mark.parametrize(
    ("severities", "sent"),
    [(["warning", "critical"], "critical"), (["info", "warning"], "warning"), (["info"], "info")],
)
def test_pagerduty_gets_the_worst_severity_of_a_group(program, config_file, tmp_path, severities, sent):
    (pager,) = (entry for entry in json.loads(config_file.read_text())["receivers"] if entry["name"] == "pager")
    common = {"severity": severities[0]} if len(severities) == 1 else {}
    group = {"alerts": [{"labels": {"severity": severity}} for severity in severities], "commonLabels": common}
    (tmp_path / "group.json").write_text(json.dumps(group))
    (tmp_path / "none.tmpl").touch()
    command = [program("amtool"), "template", "render", "--template.glob=none.tmpl", "--template.data=group.json"]
    command.append(f"--template.text={pager['pagerduty_configs'][0]['severity']}")
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout == sent


def test_a_hub_on_an_existing_stack_routes_its_alerts_about_other_clusters(tmp_path):
    data = routed() | {"hub": {"cluster": "east", "url": "https://metrics.example.com"}}
    data["clusters"]["east"]["stack"] = {"mode": "existing", "release": "kps"}
    data["clusters"]["west"] = data["clusters"]["east"]
    configs = (entry for entry in manifests(compiled(tmp_path, data)) if entry["kind"] == "AlertmanagerConfig")
    assert [config["spec"]["route"]["matchers"][1] for config in configs] == [
        {"name": "cluster", "matchType": "=~", "value": "east|west"},
        {"name": "cluster", "matchType": "=", "value": "west"},
    ]
