"""From simulated scrapes, through the output's own rules and remote writes, to exported accounts.

Three nodes have 2 GPUs each at 3 an hour. From minute 0 to 120 `vision` serves a model on 2 GPUs at an activity of 0.5.
From minute 30 to 90 `speech` holds 1 at 0.8, and from 60 to 90 it waits for 4. A commitment is for 8 GPUs at 3.
"""

from dataclasses import dataclass

import pytest

from benchmarks._ledger import receiver
from fleetgen.commands.simulate import backfill, harness
from fleetgen.model import SimCluster, SimPod
from fleetgen.plan.remote_write import remote_writes
from fleetgen.problems import RefusedError
from fleetgen.promapi import remote_write
from fleetgen.sim import build
from tests.support import compiled, spec
from tests.support.exports import at, contents, exported, rows

POOL = {"model": "h100", "nodes": 4, "gpus_per_node": 2, "commitments": [{"gpus": 8, "cost": 3}]}
SERVERS = {"selector": {"app": "vllm"}, "replicas": 1}
SPEC = spec(
    teams={team: {"namespaces": [team]} for team in ("vision", "speech")},
    retention={"backend": "prometheus"},
    hub={"cluster": "east", "url": "https://metrics.example.com"},
) | {"clusters": {"east": {"pools": {"train": POOL}, "sources": {"inference": SERVERS}}}}
FIRST, LAST = -10, 130  # minutes
BY_TEAM = "SELECT team, state, sum(gpu_seconds) / 3600, sum(cost) FROM gpu_seconds GROUP BY ALL"
EXPECTED = [
    ("speech", "busy", 0.8, 2.4),
    ("speech", "stranded", 0.2, 0.6),
    ("vision", "busy", 2, 6),
    ("vision", "stranded", 2, 6),
    (None, "free", 7, 21),
]


@dataclass
class Schedule:
    """Starts and ends the pods, in place of the simulator's workloads and faults."""

    sim: SimCluster
    edges = ()

    def advance(self, second):
        minute = LAST + second / 60
        if minute == FIRST:
            self.start("vision", 0, 2, 0.5).labels["app"] = "vllm"
        elif minute == 30:
            self.start("speech", 1, 1, 0.8)
        elif minute == 60:
            self.sim.pods.append(
                SimPod("speech", "waits", "", requests={"nvidia.com/gpu": 4}, state={"phase": "Pending"})
            )
        elif minute == 90:
            for pod in self.sim.pods[1:]:
                build.remove_pod(self.sim, pod)

    def start(self, team, index, gpus, activity):
        node = self.sim.nodes[index]
        return build.start_pod(self.sim, team, f"{team}-0", node, build.free_units(node)[:gpus], activity)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("spec"), SPEC)


@pytest.fixture(scope="module")
def own(result, program):
    """The cluster's own Prometheus."""
    (cluster,) = result.plan.clusters
    sim = build.empty_cluster(cluster.context, lambda pool: 3)
    with receiver(program("prometheus").name) as server, harness.targets(result, cluster, sim) as targets:
        extent = backfill.Extent(60 * (LAST - FIRST), 30, 600)
        backfill.backfill(server.client, targets, Schedule(sim), extent, at(LAST))
        yield server


@pytest.fixture(scope="module")
def live(own, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live") / "accounts"
    assert exported(folder, SPEC, own.url, hours=2).problems == []
    return folder


@pytest.fixture
def tier(result, own, request):
    """The address of a server that has what the output's remote write sends to a tier."""
    (sent,) = (w.metrics for w in remote_writes(result.plan, result.plan.clusters[0]) if w.to.tier == request.param)
    found = own.client.api("query", query=f'{{__name__=~"{"|".join(sent)}"}}[1d]', time=at(LAST))["result"]
    with receiver() as server:
        remote_write.write(server.client, ((s["metric"], [(t, float(v)) for t, v in s["values"]]) for s in found))
        yield server.url


def check_totals(folder, tier):
    assert rows(folder, BY_TEAM) == EXPECTED
    assert rows(folder, "SELECT hour, recorded_seconds, tier FROM hours") == [(0, 3600, tier), (1, 3600, tier)]
    assert rows(folder, "SELECT hour, team, gpu_seconds FROM pending") == [(1, "speech", 4 * 1800)]
    assert rows(folder, "SELECT sum(gpu_seconds) / 3600, sum(cost) FROM unused_commitments") == [(4, 12)]


def test_the_clusters_own_prometheus_gives_the_hours_with_their_machines_and_tokens(live):
    check_totals(live, "live")
    assert rows(live, "SELECT provider_id, gpus FROM nodes") == [
        (f"simulated:///east/sim-train-{n}", 2) for n in range(3)
    ]
    assert rows(live, "SELECT DISTINCT pricing, cost FROM node_hours") == [("committed", 6)]
    # The simulated server answers 1 + 10 x 0.5 requests a second, each with 1,000 tokens in and 200 out.
    query = "SELECT hour, workload, kind, peak_gpus, peak_activity, input_tokens, output_tokens FROM workload_hours"
    assert rows(live, query) == [
        row
        for hour in (0, 1)
        for row in (
            (hour, "speech-0", "other", 1, 0.8, None, None),
            (hour, "vision-0", "inference", 2, 0.5, 6000 * 3600, 1200 * 3600),
        )
    ]


def test_the_records_for_export_have_the_gpu_nodes_and_the_servers_counters(own):
    def now(query):
        return own.client.query(query, at(60))

    assert {row.labels["node"]: row.labels["provider_id"] for row in now("node:gpu_machine:info")} == {
        f"sim-train-{n}": f"simulated:///east/sim-train-{n}" for n in range(3)
    }
    assert len(now("node:gpu_created_seconds:max == on (node) kube_node_created")) == 3
    assert [round(now(f"rate(pod:{way}_tokens:total[10m])")[0].value) for way in ("input", "output")] == [6000, 1200]


@pytest.mark.parametrize(
    ("tier", "name", "namespaces"), [("5m", "5m", 2), ("1h", "1h", 0)], indirect=["tier"], ids=["5m", "1h"]
)
def test_a_tier_gives_the_same_totals_until_the_ledger_replaces_them(tier, name, namespaces, own, live, tmp_path):
    folder = tmp_path / "accounts"
    assert exported(folder, SPEC, tier, hours=2).problems == []
    check_totals(folder, name)
    assert rows(folder, "SELECT count(DISTINCT namespace), count(node) FROM gpu_seconds") == [(namespaces, 0)]
    exported(folder, SPEC, tier, own.url, hours=2)
    assert contents(folder) == contents(live)


@pytest.mark.parametrize("tier", ["live"], indirect=True)
def test_the_hubs_part_of_the_ledger_is_not_taken_for_the_whole(tier, tmp_path):
    with pytest.raises(RefusedError) as refusal:
        exported(tmp_path / "accounts", SPEC, tier)
    assert [problem.id for problem in refusal.value.problems] == ["export/no-ledger"]
