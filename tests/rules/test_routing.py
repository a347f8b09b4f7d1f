"""amtool sends each alert to the receiver that the spec names."""

import json
import subprocess

import pytest
import yaml

from tests.support import compiled, documents, spec
from tests.support.charts import STACK
from tests.support.routing import ODD_TEAM, alertmanager_values, routed


def test_an_alert_reaches_their_routes_and_ours(tmp_path, program):
    route = {"receiver": "default", "routes": [{"receiver": "theirs", "matchers": ['node="n1"']}]}
    config = {"route": route, "receivers": [{"name": "default"}, {"name": "theirs"}]}
    pager = {"webhook": {"url": {"secret": "hook", "key": "url"}}}
    data = spec(cluster={"stack": {"values": {"alertmanager": {"config": config}}}}, receivers={"ours": pager})
    data["notify"] = {"critical": "ours", "warning": "ours"}
    file = tmp_path / "alertmanager.yaml"
    file.write_text(yaml.safe_dump(documents(compiled(tmp_path, data), STACK)[0]["alertmanager"]["config"]))

    def receivers(*labels):
        command = [program("amtool"), "config", "routes", "test", f"--config.file={file}", *labels]
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().split(",")) - {
            "null"
        }

    ours = ("owner=platform", "severity=critical")
    assert receivers(*ours, "node=n1") == {"ours", "theirs"}
    assert receivers(*ours, "node=n2") == {"ours"}
    assert receivers("alertname=Other", "node=n1") == {"theirs"}
    assert receivers("alertname=Other") == {"default"}
    assert receivers("alertname=Watchdog") == set()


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
        ({"alertname": "GPUJobHitByFault", "severity": "info", "owner": "team", "team": ODD_TEAM}, "mail"),
        ({"alertname": "GPUJobHitByFault", "severity": "critical", "owner": "team", "team": "speech"}, "null"),
    ],
)
def test_amtool_routes_each_alert(program, config_file, labels, receiver):
    arguments = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()]
    command = [program("amtool"), "config", "routes", "test", f"--config.file={config_file}", *arguments]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == receiver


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
