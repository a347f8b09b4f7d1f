"""Plays all that `fleetgen remediate` works with: a cluster's kubelets and Job controller, and its Prometheus."""

import json
import tempfile
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import yaml

from fleetgen.commands.operations.remediate.applier import apply_plan
from fleetgen.commands.operations.remediate.audit import AuditTrail
from fleetgen.commands.operations.remediate.plan import time_of
from fleetgen.commands.operations.remediate.plan_file import read_plan, write_plan
from fleetgen.commands.operations.remediate.planner import make_plan
from fleetgen.commands.operations.remediate.readings import GpuPod, NodeFacts, NodeReading, SeenFault, Snapshot
from fleetgen.commands.operations.remediate.steps import Application
from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support import check_results, compiled, spec, write_spec
from tests.support.clusters import FakeCluster, merged, node, pod

LABEL, CARDS = "fleetgen/remediation", 2
# By their remedies: replace at once, reboot when the node is free, and inspect if a person confirms it.
BROKEN, BAD_LINK, HOT = "GPURowRemapFailure", "GPUNVLinkDegraded", "GPUThermalThrottle"
PASS = check_results.styled(check_results.dcgm4(CARDS)), 0
FAIL = (
    check_results.styled(check_results.dcgm4(CARDS, changed={("memory", 1): ("Fail", check_results.BAD_MEMORY)})),
    226,
)
NO_RUN = check_results.styled(check_results.runtime_error("The diagnostic is already running")), 217


def _spec(nodes=None, **top):
    pool = {"model": "h100", "nodes": nodes or {"min": 0, "max": 40}, "gpus_per_node": CARDS}
    return yaml.safe_dump(spec({"train": pool}, {"sources": {"training": True}}, **top))


@cache
def _cluster_plan(text):
    """The specs differ only in what no rule depends on, so just one of them is compiled."""
    with tempfile.TemporaryDirectory() as folder:
        if text == _spec():
            return compiled(folder, text).plan.clusters[0]
        (fleet, problems), usual = load(write_spec(folder, text), all_sections()), _cluster_plan(_spec())
    assert not problems
    return replace(usual, context=replace(usual.context, fleet=fleet, cluster=fleet.clusters[0]))


def gpu_node(name, created="2026-12-01T00:00:00Z"):
    status = {"nodeInfo": {"bootID": "first", "systemUUID": f"machine-{name}"}}
    return merged(
        node(name, {"kubernetes.io/hostname": name}, CARDS),
        {"metadata": {"creationTimestamp": created}, "status": status},
    )


def end_pods(cluster):
    """As the kubelets do, once the containers have stopped."""
    for item in cluster.list("pods"):
        if "deletionTimestamp" in item["metadata"]:
            cluster.remove("pods", item["metadata"]["name"], item["metadata"]["namespace"])


def finish_jobs(cluster, logs, diagnostic=PASS):
    """Gives each Job that has no pod one that has ended, and puts its output into `logs`."""
    owners = {o["uid"] for item in cluster.list("pods") for o in item["metadata"].get("ownerReferences", ())}
    for job in (job for job in cluster.list("jobs.batch") if job["metadata"]["uid"] not in owners):
        own, template = job["metadata"], job["spec"]["template"]
        text, status = diagnostic if own["labels"]["fleetgen/check"] == "diag" else (check_results.all_reduce(CARDS), 0)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": own["name"], "uid": own["uid"], "controller": True}
        item = pod(f"{own['name']}-{own['uid'][-5:]}", own["namespace"], template["spec"]["nodeName"], 0)
        item["metadata"] |= {"labels": template["metadata"]["labels"], "ownerReferences": [owner]}
        container = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
        ended = container | {"state": {"terminated": {"exitCode": status}}}
        item["status"] = {"phase": "Failed" if status else "Succeeded", "containerStatuses": [ended]}
        logs[own["namespace"], item["metadata"]["name"]] = text
        cluster.add(item)


class World:
    """A pool of `nodes`, and a Prometheus that shows the cluster as it is, with `faults` by node."""

    def __init__(self, folder, nodes=("a", "b", "c"), cluster=None, declared=None, **policy):
        self.cluster_plan = _cluster_plan(_spec(declared, **({"remediation": policy} if policy else {})))
        self.folder, self.names = folder, list(nodes)
        self.cluster = cluster or FakeCluster()
        self.kube = getattr(self.cluster, "kubectl", self.cluster)
        self.cluster.add(*map(gpu_node, nodes))
        self.now, self.faults, self.pending, self.unseen, self.ages = time_of("2027-01-10T12:00:00Z"), {}, {}, set(), {}
        self.diagnostic, self.kubelet, self.said = PASS, True, []
        self.client, self.audit_file = SimpleNamespace(url="http://prometheus.invalid"), folder / "audit.jsonl"

    def job(self, name, *nodes, age=600, **options):
        """Starts a job with a rank on each node."""
        self.ages[name] = age
        self.cluster.add(*(pod(f"{name}-{rank}", "vision", on, **options) for rank, on in enumerate(nodes)))

    def node(self, name="a"):
        return self.cluster.get("nodes", name)

    def cordoned(self):
        return [name for name in self.names if self.node(name)["spec"].get("unschedulable")]

    def step(self, name="a"):
        return self.node(name)["metadata"].get("labels", {}).get(LABEL)

    def running(self):
        pods = (item["metadata"] for item in self.cluster.list("pods") if item["spec"]["nodeName"] in self.names)
        return sorted(p["name"] for p in pods if "deletionTimestamp" not in p and "fleetgen-check" not in p["name"])

    def cordon(self, name, value=True):
        """As a person does."""
        self.cluster.change("nodes", name, {"spec": {"unschedulable": value or None}})

    def reboot(self, name="a", cures=True):
        self.cluster.set_status("nodes", name, {"nodeInfo": {"bootID": f"boot-{self.now}"}})
        if cures:
            self.faults.pop(name, None)

    def events(self, name="a"):
        found = (event for event in self.cluster.list("events") if event["involvedObject"]["name"] == name)
        return [event["reason"].removeprefix("Remediation") for event in found]

    def audit(self):
        return [json.loads(line) for line in self.audit_file.read_text().splitlines()]

    # What the planner and the steps ask of Prometheus.

    def _quietly(self, kind):
        """A list that a test's `before` does not see."""
        if isinstance(self.cluster, FakeCluster):
            return [item for (its_kind, *_), item in self.cluster.objects.items() if its_kind == kind]
        return self.cluster.list(kind)

    def _nodes(self):
        return {
            item["metadata"]["name"]: item for item in self._quietly("nodes") if item["metadata"]["name"] in self.names
        }

    def gpu_pods(self, nodes=(), now=None):
        found = []
        for item in self._quietly("pods"):
            name, on, job = (
                item["metadata"]["name"],
                item["spec"]["nodeName"],
                item["metadata"]["name"].rpartition("-")[0],
            )
            if item["spec"]["containers"][0]["resources"] and item["status"]["phase"] == "Running":
                age = self.ages.get(job, 0)
                found.append(GpuPod(item["metadata"]["namespace"], name, on, job, "vision", 1, age, age_is_exact=True))
        return found

    def snapshot(self):
        pods = self.gpu_pods()
        nodes = {
            name: NodeReading(
                "train",
                tuple(SeenFault(fault, {"gpu": "1"}) for fault in self.faults.get(name, ())),
                frozenset(self.pending.get(name, ())),
                observed=name not in self.unseen,
                out=bool(item["spec"].get("unschedulable")),
                pods=frozenset(f"{each.namespace}/{each.name}" for each in pods if each.node == name),
            )
            for name, item in self._nodes().items()
        }
        return Snapshot(self.now, nodes)

    def node_facts(self, snapshot):
        facts = {}
        for name, item in self._nodes().items():
            labels, cordoned = item["metadata"].get("labels", {}), bool(item["spec"].get("unschedulable"))
            returned = int(labels.get("fleetgen/returned-time", 0)) or None
            created = time_of(item["metadata"]["creationTimestamp"])
            facts[name] = NodeFacts(created, f"machine-{name}", cordoned, labels.get(LABEL, ""), returned)
        return facts

    def first_seen(self, node, now):
        return {}

    # What a person does.

    def plan(self, only=(), confirmed=()):
        """Plans, and reads the plan back from its file."""
        self.now += 1
        plan, self.warnings = make_plan(self.cluster_plan, self, only, confirmed)
        write_plan(plan, self.folder / "plan.yaml")
        self.latest = read_plan(self.folder / "plan.yaml")
        return self.latest

    def sleep(self, seconds):
        self.now += seconds
        before = getattr(self.cluster, "before", None)
        self.cluster.before = lambda *request: None
        if self.kubelet:
            end_pods(self.cluster)
        if self.diagnostic and isinstance(self.cluster, FakeCluster):
            finish_jobs(self.cluster, self.cluster.pod_logs, self.diagnostic)
        self.cluster.before = before

    def apply(self, plan=None, repaired=(), wait=60, kube=None):
        """Applies the latest plan, or another, and gives each node's state. `last` has the whole standings."""
        (plan, plan_id), kube = plan or self.latest, kube or self.kube
        self.now += 1
        audit = AuditTrail(self.audit_file, kube, {"plan": plan_id, "approver": "on-call"}, self.said.append)
        application = Application(plan, plan_id, "on-call", kube, self, audit)
        standings = apply_plan(application, repaired, wait, clock=lambda: self.now, sleep=self.sleep)
        self.last = {standing.node: standing for standing in standings}
        return {name: standing.state for name, standing in self.last.items()}

    def drained(self, fault=BAD_LINK):
        """Takes the node `a`, with one job, as far as a person."""
        self.job("llm", "a", "b")
        self.faults["a"] = [fault]
        self.plan()
        assert (self.apply(), self.step()) == ({"a": "person"}, "repair")
        return self
