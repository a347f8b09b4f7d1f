"""What the one on call and the teams are told of a hardware fault, on written series. Each node is a situation."""

import json
import subprocess

import pytest

from tests.rules.field_reports.written_series import ALWAYS, GPU, L4, Node, during, since
from tests.support import compiled, spec
from tests.support.promtool import ask_with_alerts
from tests.support.routing import ODD_TEAM, alertmanager_values, routed

pytestmark = pytest.mark.long(seconds=10)

NOTICE, XID, MISSING = "GPUJobHitByFault", "GPUXidHardware", "GPUMissing"
SUSPECT = "workload:gpu_suspect:info"
AZURE = (
    "azure:///subscriptions/1/resourceGroups/mc/providers/Microsoft.Compute/virtualMachineScaleSets/s/virtualMachines/3"
)
# By node: its `provider_id`, and the last line of its page.
MACHINES = {
    "eks": (
        "aws:///us-west-2-lax-1a/i-0abc12",
        "AWS: `aws ec2 terminate-instances --region us-west-2 --instance-ids i-0abc12`",
    ),
    "gke": (
        "gce://ml-prod/us-central1-a/gke-a3-x7",
        "Google Cloud: `gcloud compute instances delete gke-a3-x7 --project ml-prod --zone us-central1-a`",
    ),
    "aks": (
        AZURE,
        "Azure: `az aks nodepool delete-machines -g GROUP --cluster-name CLUSTER --nodepool-name POOL "
        "--machine-names aks`",
    ),
    "oke": (
        "ocid1.instance.oc1.iad.abc",
        "Oracle Cloud: `oci ce node-pool delete-node --node-pool-id POOL --node-id ocid1.instance.oc1.iad.abc "
        "--is-decrement-size false`",
    ),
    "rke": ("rke2://rke", None),
    "odd-id": ("aws:///us-east-1a/i-0abc; reboot", None),
}


def situations():
    nodes = []

    def node(name, pool="train", cards=2, **how):
        nodes.append(made := Node(name))
        made.listed(pool, {GPU: cards}, **how)
        made.port("mlx5_0", during(since(8), 1, 4) if name == "port" else 4)
        made.port("mlx5_1", 1)  # it has no cable
        return made

    def job(on, name, index, activity=0.7, at=ALWAYS, **card):
        on.pod(name, at=at)
        on.card(index, activity, pod=name, **{"minutes": at, **card})

    # The XID kills a job that is three minutes old. Another takes the card later.
    killed = node("killed")
    job(killed, "victim", 0, at=range(5, 8))
    killed.card(0, minutes=[*range(5), *range(8, 16)])
    job(killed, "successor", 0, at=since(16))
    job(killed, "neighbour", 1)
    killed.xid(0, 48, 8)

    # The job dies with its card, ten minutes before the page. An idle notebook holds the other card.
    lost = node("lost")
    job(lost, "notebook", 0, 0.01)
    job(lost, "victim", 1, at=range(8))

    # The job keeps its request for both cards, and waits.
    hung = node("hung")
    hung.pod("trainer", 2)
    hung.card(0, 0.01, pod="trainer")
    hung.card(1, 0.7, pod="trainer", minutes=range(8))

    # Card 0 is lost, and the other is numbered 0 after a reboot.
    renumbered = node("renumbered")
    renumbered.card(0, uuid="a", minutes=range(6))
    renumbered.card(1, uuid="b", minutes=range(6))
    renumbered.card(0, uuid="b", minutes=since(9))

    swapped = node("swapped")
    swapped.card(0, uuid="old", minutes=range(6))
    swapped.card(0, uuid="new", minutes=since(6))
    swapped.card(1, minutes=range(8))

    node("never-seen").card(0)

    hot = node("hot")
    throttled = {"DEV_SM_CLOCK": 1188, "DEV_THERMAL_VIOLATION": lambda minute: 40e9 * minute}
    job(hot, "busy", 0, 0.74, fields=throttled)
    job(hot, "cool", 1, 0.74)

    job(node("dead", ready=False), "stuck", 0, minutes=range(1))

    crowded = node("crowded", "small", 10, model=L4, ready=False)
    for number in range(10):
        crowded.pod(f"p{number}")

    serviced = node("serviced")
    job(serviced, "burn-in", 0)
    serviced.card(1)
    serviced.xid(0, 48, 8)

    port = node("port")
    port.card(0)
    port.card(1)

    for name, (provider_id, _) in MACHINES.items():
        machine = node(name, "small", 1, model=L4, labels={"gpu.count": 1})
        machine.machine(provider_id)
        machine.card(0, fields={"DEV_ROW_REMAP_FAILURE": 1})
    return {selector: values for each in nodes for selector, values in each.series.items()}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    def pool(name, model, cards):
        return {"model": model, "nodes": {"min": 0, "max": 20}, "gpus_per_node": cards, "selector": {"pool": name}}

    pools = {"train": pool("train", "h100", 2), "small": pool("small", "l4", {"max": 10})}
    fabric = {"fabric": {"ports_per_node": 1, "gbps": 400}}
    data = routed() | {"clusters": spec(pools, {"sources": fabric})["clusters"], "collection": {"interval": "1m"}}
    data["teams"][ODD_TEAM]["namespaces"], data["teams"]["speech"]["namespaces"] = ["killed"], ["lost", "hot"]
    window = {"from": "1970-01-01T00:00:00Z", "until": "1970-01-02T00:00:00Z", "reason": "RMA"}
    data["maintenance"] = [{"cluster": "east", "nodes": ["serviced"], **window}]
    data["links"] = {"runbooks": "https://example.com/runbooks", "grafana": "https://grafana.example.com"}
    return compiled(tmp_path_factory.mktemp("pages"), data)


@pytest.fixture(scope="module")
def told(program, result, tmp_path_factory):
    """The answers to queries, and the firing alerts by node, each by its minute and its query or alert."""
    queries = [(24, SUSPECT), (24, f'changes(ALERTS_FOR_STATE{{alertname=~"{XID}|{NOTICE}", node="killed"}}[20m])')]
    late = (XID, NOTICE, MISSING, "GPURowRemapFailure", "GPUFabricPortDown", "GPUNodeNotReady")
    alerts = [(8, XID), (14, XID), (14, NOTICE), *((24, alert) for alert in late)]
    folder = tmp_path_factory.mktemp("told")
    return ask_with_alerts(program("promtool"), folder, result, situations(), queries, alerts)


def page(told, minute, alert, node):
    (found,) = (annotations for labels, annotations in told[minute, alert] if labels["node"] == node)
    return found["description"].split("\n")


def test_the_first_page_names_the_card_and_the_job_that_the_xid_killed(told):
    assert page(told, 8, XID, "killed")[1:] == [
        f"Jobs on the card: killed/victim ({ODD_TEAM}).",
        f"A drain would also end killed/neighbour ({ODD_TEAM}).",
        "To do: drain the node now, and reboot the node. If the fault stays or comes back, have the faulty part "
        "replaced.",
    ]
    assert page(told, 8, XID, "killed")[0].startswith("XID 48 on GPU-killed-0: ")


def test_the_alerts_go_on_unchanged_while_jobs_come_and_go(told):
    assert page(told, 14, XID, "killed")[1] == f"Jobs on the card: killed/victim ({ODD_TEAM})."
    assert page(told, 24, XID, "killed")[1].startswith(f"Jobs on the card: killed/successor ({ODD_TEAM}), killed/vic")
    (changes,) = (rows for (_, query), rows in told.items() if query.startswith("changes"))
    assert sorted((labels["alertname"], count) for labels, count in changes) == [(NOTICE, 0), (XID, 0)]
    assert {"team", "namespace", "pod"}.isdisjoint(told[24, XID][0][0])


@pytest.mark.parametrize(
    ("node", "which"),
    [
        ("lost", "Missing: GPU 1 (GPU-lost-1)."),
        ("renumbered", "Missing: GPU 0 (GPU-renumbered-a)."),
        ("swapped", "Missing: GPU 1 (GPU-swapped-1)."),
        ("never-seen", "The last day's telemetry does not tell which is missing."),
    ],
)
def test_a_missing_card_is_named_where_it_can_be_known(told, node, which):
    assert page(told, 24, MISSING, node)[0] == f"The exporter on {node} answers, but shows 1 of 2 cards. {which}"


def test_a_job_that_died_with_its_card_is_named_when_the_page_comes(told):
    assert page(told, 24, MISSING, "lost")[1:3] == [
        "Jobs on the card: lost/victim (speech).",
        "A drain would also end lost/notebook (speech).",
    ]
    assert page(told, 24, MISSING, "swapped")[1] == "No job is known on the card."


@pytest.mark.parametrize("node", MACHINES)
def test_a_cloud_node_is_replaced_and_any_other_is_repaired(told, node):
    expected = ["To do: drain the node now, and have the faulty part replaced."]
    if command := MACHINES[node][1]:
        expected = ["To do: drain the node now, and replace the node.", f"To replace the drained node on {command}"]
    assert page(told, 24, "GPURowRemapFailure", node)[2:] == expected


def test_the_port_that_went_down_is_named_and_one_without_a_cable_is_not(told):
    assert page(told, 24, "GPUFabricPortDown", "port")[0].endswith("not active. Went down: port 1 of mlx5_0.")


def test_a_long_list_of_jobs_is_cut(told):
    first_eight = ", ".join(f"crowded/p{number} (unassigned)" for number in range(8))
    assert page(told, 24, "GPUNodeNotReady", "crowded")[1] == f"Jobs on the node: {first_eight} and others, 10 in all."


def test_a_team_hears_of_its_own_jobs_once_the_platform_has(told):
    assert {labels["node"] for labels, _ in told[14, NOTICE]} == {"killed", "hot"}  # the others' alerts are pending
    heard = {
        (labels["node"], labels["team"]): texts["description"].split(". ")[0] for labels, texts in told[24, NOTICE]
    }
    assert heard.pop(("crowded", "unassigned")).endswith("10 in all, by GPUNodeNotReady")
    assert heard == {
        ("killed", ODD_TEAM): "Hit: successor, victim, by GPUXidHardware",
        ("lost", "speech"): "Hit: victim, by GPUMissing",
        ("hung", "unassigned"): "Hit: trainer, by GPUMissing",
        ("hot", "speech"): "Slowed: busy, by GPUThermalThrottle",
        ("dead", "unassigned"): "Hit: stuck, by GPUNodeNotReady",
    }


def test_a_node_that_is_out_of_service_tells_nobody(told):
    assert {labels["node"] for labels, _ in told[14, XID]} == {"killed"}
    assert "serviced" not in {labels["node"] for labels, _ in told[14, NOTICE]}


def test_the_suspect_comes_from_the_jobs_own_cards_however_busy_they_look(told):
    assert {(labels["namespace"], labels["workload"]): labels["domain"] for labels, _ in told[24, SUSPECT]} == {
        ("hot", "busy"): "power or cooling",
        ("hung", "trainer"): "node hardware",
        ("lost", "notebook"): "unexplained",
    }


def test_slack_shows_the_whole_page(program, result, told, tmp_path):
    ((labels, annotations),) = (alert for alert in told[24, MISSING] if alert[0]["node"] == "lost")
    (chat,) = (entry for entry in alertmanager_values(result)["config"]["receivers"] if entry["name"] == "chat")
    (tmp_path / "group.json").write_text(json.dumps({"alerts": [{"labels": labels, "annotations": annotations}]}))
    (tmp_path / "none.tmpl").touch()
    command = [program("amtool"), "template", "render", "--template.glob=none.tmpl", "--template.data=group.json"]
    command.append(f"--template.text={chat['slack_configs'][0]['text']}")
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines() == [
        "*GPUMissing* Only 1 of 2 GPUs report on lost.",
        "The exporter on lost answers, but shows 1 of 2 cards. Missing: GPU 1 (GPU-lost-1).",
        "Jobs on the card: lost/victim (speech).",
        "A drain would also end lost/notebook (speech).",
        "To do: drain the node now, and reboot the node. If the fault stays or comes back, "
        "have the hardware inspected.",
        "<https://example.com/runbooks/GPUMissing.md|Runbook> "
        "<https://grafana.example.com/d/lab-node?var-cluster=east&var-node=lost|Dashboard>",
    ]
