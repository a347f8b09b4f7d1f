"""Grafana's provisioning for a simulation, and the command that starts it."""

from __future__ import annotations

import shlex
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from fleetgen.commands.simulate.harness import PrometheusHarness
from fleetgen.model.storage import stores
from fleetgen.process import programs, servers
from fleetgen.process.servers import Server, as_json
from fleetgen.promapi.client import Client

_PACKAGED_HOME = Path("/usr/share/grafana")


@dataclass(frozen=True)
class Grafana:
    """A Grafana whose files are written, and which can be started."""

    folder: Path
    port: int

    @property
    def url(self) -> str:
        return f"http://{servers.HOST}:{self.port}"

    @property
    def command_line(self) -> str:
        return shlex.join(["grafana", *self._arguments])

    @property
    def _arguments(self) -> list[str]:
        """Grafana needs to be told where its own files are: beside its `bin`, or where a package puts them."""
        prefix = found.resolve().parent.parent if (found := programs.find("grafana")) else _PACKAGED_HOME
        home = next((p for p in (prefix, prefix / "share/grafana") if (p / "conf/defaults.ini").exists()), None)
        return ["server", "--homepath", str(home or _PACKAGED_HOME), "--config", str(self.folder / "grafana.ini")]

    def running(self) -> AbstractContextManager[Server]:
        client = Client(self.url)
        return servers.running("grafana", *self._arguments, folder=self.folder, client=client, ready="api/health")


def provision(harness: PrometheusHarness) -> Grafana:
    """Writes Grafana's files. Every data source points at the one Prometheus, which holds the rollups too."""
    grafana, fleet = Grafana(harness.folder / "grafana", servers.free_port()), harness.compiled.plan.fleet
    sources = [
        {
            "name": f"Simulated {uid}",
            "uid": uid,
            "type": "prometheus",
            "access": "proxy",
            "url": f"http://{servers.HOST}:{harness.port}",
            "isDefault": index == 0,
            "jsonData": {"timeInterval": f"{fleet.interval}s"},
        }
        for index, uid in enumerate(dict.fromkeys(store.uid for store in stores(fleet)))
    ]
    provider = {"name": "fleetgen", "folder": "Simulated", "options": {"path": str(grafana.folder / "dashboards")}}
    paths = "".join(f"{name} = {grafana.folder / name}\n" for name in ("data", "logs", "plugins", "provisioning"))
    settings = (
        f"[paths]\n{paths}[server]\nhttp_addr = {servers.HOST}\nhttp_port = {grafana.port}\n"
        "[auth.anonymous]\nenabled = true\norg_role = Editor\n"
        "[analytics]\nreporting_enabled = false\ncheck_for_updates = false\ncheck_for_plugin_updates = false\n"
    )
    output = harness.compiled.files
    files = {
        "grafana.ini": settings.encode(),
        "provisioning/datasources/fleetgen.yaml": as_json({"apiVersion": 1, "datasources": sources}),
        "provisioning/dashboards/fleetgen.yaml": as_json({"apiVersion": 1, "providers": [provider]}),
        **{path: output[path] for path in output if path.startswith("dashboards/")},
    }
    servers.unpack(files, grafana.folder)
    return grafana
