"""Doctor on a Prometheus that really scrapes, relabels and limits pages which the test serves on loopback."""

import json

import pytest

from fleetgen.cli import main
from fleetgen.commands.doctor import examine
from fleetgen.process import servers
from tests.support import POOL, compiled, spec, write_spec
from tests.support.doctor import proxy
from tests.support.doctor_series import JOB, node, pod

DROPPED, OMITTED = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "DCGM_EXP_XID_ERRORS_COUNT"
NODES = ("relabeled", "plain", "too-big", "failing", "stopped")
FLEET = spec({"train": POOL | {"nodes": len(NODES), "gpus_per_node": 2}})


def page(entries):
    families = {}
    for labels, value in entries:
        own = ",".join(f'{key}="{text}"' for key, text in labels.items() if key not in ("__name__", "job", "instance"))
        families.setdefault(labels["__name__"], []).append(f"{labels['__name__']}{{{own}}} {value}\n")
    text = "".join(f"# TYPE {name} gauge\n{''.join(lines)}" for name, lines in families.items())
    return 200, text.encode(), ("Content-Type", "text/plain; version=0.0.4")


def drop(regex, *labels):
    return {"metric_relabel_configs": [{"action": "drop", "source_labels": ["__name__", *labels], "regex": regex}]}


@pytest.fixture(scope="module", params=["prometheus", "prometheus2"])
def seen(request, program, tmp_path_factory):
    """The server's address and doctor's layers."""
    program(request.param)
    result = compiled(tmp_path_factory.mktemp("scrapes"), FLEET)
    fields = [metric.name for metric in result.plan.clusters[0].exporter_metrics if metric.name != OMITTED]
    cards = [({"__name__": name, "gpu": gpu, "UUID": f"GPU-{gpu}"}, 0) for name in fields for gpu in "01"]
    inventory = [*(entry for name in NODES for entry in node(name)), *pod("plain", "web")]
    pages = {
        "/state": page(entry for entry in inventory if entry[0]["__name__"] != "kube_node_created"),
        "/too-big": page([*cards, *((labels | {"vgpu": "1"}, 0) for labels, _ in cards)]),
        "/failing": (500, b"duplicate series"),
    }
    with proxy(lambda asked: pages.get(asked.path, page(cards))) as url:
        addresses = dict.fromkeys(NODES, url.removeprefix("http://")) | {"stopped": f"127.0.0.1:{servers.free_port()}"}
        targets = [
            {"targets": [address], "labels": {"node": name, "instance": name, "__metrics_path__": f"/{name}"}}
            for name, address in addresses.items()
        ]
        state = {"metrics_path": "/state", "honor_labels": True, "static_configs": [{"targets": [addresses["plain"]]}]}
        config = {
            "global": {"scrape_interval": "5s"},  # also the timeout, which a busy machine would miss at 1s
            "scrape_configs": [
                {"job_name": JOB, "static_configs": targets, "sample_limit": len(cards)}
                | drop(f"{DROPPED};relabeled", "node"),
                {"job_name": "cluster-state"} | state | drop("kube_node_status_allocatable|kube_pod_status_uns.*"),
            ],
        }
        with servers.prometheus(config, program=request.param) as server:
            server.until(lambda: (server.client.value("count(up)"), server.client.value("sum(up)")) == (6, 3))
            yield server.url, {layer.name: layer for layer in examine(result, result.plan.clusters[0], server.client)}


def causes(finding):
    return [candidate.cause for candidate in finding.candidates] or [finding.fix.partition(". ")[0] + "."]


def test_a_field_that_a_relabeling_drops_is_told_from_one_that_was_never_published(seen):
    findings = [finding for finding in seen[1]["fields"].findings if "DCGM" in finding.evidence]
    found = {(subject, f.evidence.partition(",")[0]): causes(f) for f in findings for subject in f.subjects}
    unpublished = ["The exporter's counters file lacks them.", "The card or its driver does not offer them."]
    assert found == {
        ("relabeled", f"Prometheus lacks {DROPPED}"): ["A metric relabeling drops them."],
        ("relabeled", f"The exporter lacks {OMITTED}"): unpublished,
        ("plain", f"The exporter lacks {OMITTED}"): unpublished,
    }


def test_the_same_holds_for_kube_state_metrics_under_any_job_name(seen):
    findings = {finding.subjects: finding for finding in seen[1]["fields"].findings if "DCGM" not in finding.evidence}
    # No pod is unschedulable, so only the rule shows that such a pod would go unseen.
    for metric in ("kube_node_status_allocatable", "kube_pod_status_unschedulable"):
        dropped = findings.pop((metric,))
        assert (causes(dropped), dropped.warning) == (["A metric relabeling drops them."], False)
        assert "`drop` rule for the names `kube_node_status_allocatable|kube_pod_status_uns.*`" in dropped.evidence
        assert "`cluster-state`" in dropped.fix
    assert [(subjects, causes(finding)) for subjects, finding in findings.items()] == [
        (("kube_node_created",), ["kube-state-metrics is told to leave them out."])
    ]


def test_each_failing_scrape_is_explained_by_its_own_error(seen):
    findings = {finding.subjects: finding for finding in seen[1]["up"].findings}
    assert findings.keys() == {("too-big",), ("failing",), ("stopped",)}
    assert "sample limit exceeded" in findings["too-big",].evidence
    assert ["`sample_limit`" in cause for cause in causes(findings["too-big",])] == [True]
    assert "500" in findings["failing",].evidence
    assert causes(findings["failing",]) == ["The source answers with an error."]
    assert "connection refused" in findings["stopped",].evidence
    assert len(findings["stopped",].candidates) == 2


def test_the_command_prints_each_candidate_and_keeps_them_in_the_fix_of_its_json(seen, tmp_path, capsys):
    command = ["doctor", str(write_spec(tmp_path, FLEET)), "--prometheus", seen[0]]
    assert main(command) == 1
    assert f"\n{' ' * 21}(2) The source listens on another port" in capsys.readouterr().out
    assert main([*command, "--format=json"]) == 1
    report = json.loads(capsys.readouterr().out)
    stopped = next(f for layer in report["layers"] for f in layer["findings"] if f["subjects"] == ["stopped"])
    assert report["first_broken"] == "up"
    assert [part in stopped["fix"] for each in stopped["candidates"] for part in (each["cause"], each["check"])] == [
        True
    ] * 4
