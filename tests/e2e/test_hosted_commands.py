"""The README's commands for a hosted stack, in a real shell with jq and curl. mimirtool and Grafana are stand-ins."""

import json
import os
import re
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from fleetgen.process import servers
from tests.support.servers import http_server
from tests.support.specs import compiled, hosted


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    data = hosted(
        teams={"vision": {"namespaces": ["odd"]}},
        receivers={
            "ops": {"slack": {"url": {"secret": "a-b", "key": "c"}}, "webhook": {"url": {"secret": "a", "key": "b-c"}}}
        },
        notify="ops",
    )
    return compiled(tmp_path_factory.mktemp("hosted"), data)


def shell(output, folder, script, **variables):
    files = {path: output.files[path] for path in output.files if path.startswith(("hosted/", "dashboards/"))}
    servers.unpack(files, folder)
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        ["sh", "-c", script], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def test_the_readmes_commands_fill_in_secrets_as_text_and_load_nothing_without_them(output, tmp_path, program):
    program("jq")
    (step,) = [step for step in output.deployment.steps if "Alertmanager" in step.title]
    script = "\n".join(['mimirtool() { cat "$5"; }', *step.commands])
    first, second = re.findall(r"`(SECRET_\w+)`", step.text)
    assert shell(output, tmp_path, script, **{first: "x"}).stdout == ""
    config = json.loads(shell(output, tmp_path, script, **{first: 'a"\\$b', second: "y"}).stdout)
    ops = config["receivers"][1]
    assert (ops["webhook_configs"][0]["url"], ops["slack_configs"][0]["api_url"]) == ('a"\\$b', "y")


def test_the_script_posts_each_dashboard_into_its_folder(output, tmp_path, program):
    program("jq"), program("curl")
    folders, dashboards = {}, {}

    class Grafana(BaseHTTPRequestHandler):
        def answer(self, status):
            self.send_response(status if self.headers["Authorization"] == "Bearer t" else 401)
            self.end_headers()

        def do_GET(self):
            self.answer(200 if self.path.removeprefix("/api/folders/") in folders else 404)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/api/folders":
                folders[body["uid"]] = body["title"]
            else:
                dashboards[body["dashboard"]["uid"]] = folders[body["folderUid"]], body["dashboard"]
            self.answer(200)

        def log_message(self, *_):
            pass

    with http_server(Grafana) as url:
        script = "sh hosted/load-dashboards.sh"
        assert shell(output, tmp_path, script, GRAFANA_URL=url, GRAFANA_TOKEN="wrong").returncode == 1
        assert not dashboards
        run = shell(output, tmp_path, script, GRAFANA_URL=url, GRAFANA_TOKEN="t", GRAFANA_DATASOURCE="mine")
    assert run.returncode == 0, run.stderr
    assert len(dashboards) == sum(path.startswith("dashboards/") for path in output.files)
    assert "GPUs of lab - Team vision" in {folder for folder, _ in dashboards.values()}
    variables = dashboards["lab-overview"][1]["templating"]["list"]
    assert [variable["current"]["value"] for variable in variables if variable["type"] == "datasource"] == ["mine"]
