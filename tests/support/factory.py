"""A small fleet with every source on, and the placements of pods from which the tests' expected answers follow.

    rack r1: node 0 and 1 (NVLink domain 0)     rack r2: node 2 and 3 (NVLink domain 1)

`llm/big` has all of nodes 0 and 2, `llm/small` all of node 1, and two `serving` pods a card each of node 3.
"""

import yaml

from fleetgen.model import Fault
from fleetgen.model.simulation import SimSetup
from fleetgen.sim import build, history
from tests.support import ROOT, ask, compiled, manifests, simulate

EXAMPLE = ROOT / "specs/ai-factory.yaml"


def factory(**sources):
    """The example's spec with four nodes of two cards. A source given as None is switched off."""
    data = yaml.safe_load(EXAMPLE.read_text(encoding="utf-8"))
    (cluster,) = data["clusters"].values()
    cluster["pools"] = {"train": {"model": "h100", "nodes": 4, "gpus_per_node": 2, "cost_per_gpu_hour": 3.6}}
    cluster["sources"]["fabric"]["ports_per_node"] = 2
    cluster["sources"] = {name: given for name, given in (cluster["sources"] | sources).items() if given is not None}
    return data


SOURCES = tuple(factory()["clusters"]["dc1"]["sources"])


class FactoryFleet:
    """A spec from `factory`, compiled, with a simulated cluster on which to evaluate its rules."""

    def __init__(self, folder, data):
        self.folder, self.result = folder, compiled(folder, data)
        self.cluster = self.result.plan.clusters[0]

    def sim(self):
        sim = build.empty_cluster(self.cluster.context)
        placements = [
            ("llm", "big-0", 0, 2, {"workload": "training", "job": "big"}),
            ("llm", "big-1", 2, 2, {"workload": "training", "job": "big"}),
            ("llm", "small-0", 1, 2, {"workload": "training", "job": "small"}),
            ("serving", "chat-a", 3, 1, {"workload": "inference"}),
            ("serving", "chat-b", 3, 1, {"workload": "inference"}),
        ]
        for namespace, name, index, cards, state in placements:
            node = sim.nodes[index]
            build.start_pod(sim, namespace, name, node, build.free_units(node)[:cards], 0.7).state.update(state)
        for setup in self.cluster.declared(SimSetup):
            setup.apply(self.cluster.context, sim)
        return sim

    def play(self, promtool, faults, queries, onset=2, sim=None, events=None):
        """Answers `(minute, query)` pairs. Each fault starts on its first subject: node 0, its card 0, or `big-0`."""
        sim = sim or self.sim()
        by_name = {fault.name: fault for fault in self.cluster.declared(Fault)}

        def start_faults():
            for fault in (by_name[name] for name in faults):
                history.start_fault(history.fault_targets(sim, fault)[0], fault)

        series = simulate(
            self.result, sim, {onset: start_faults, **(events or {})}, max(minute for minute, _ in queries)
        )
        return list(ask(promtool, self.folder, self.result, series, queries).values())


def labels(rows, *names):
    """The named labels of each row of an answer, sorted."""
    return sorted(tuple(found.get(name, "") for name in names) for found, _ in rows)


def values(rows, *names):
    """The value of each row of an answer, by its named labels joined with `/`."""
    return {"/".join(found.get(name, "") for name in names): value for found, value in rows}


SOURCE_SETTINGS = factory()["clusters"]["dc1"]["sources"]
RACKS = {"r1": {"watts": 1000, "pdus": "pdu-1"}}


def only(*names, **more):
    """The factory's spec with only the named sources on, and those that `more` sets."""
    return factory(**{name: None for name in SOURCES if name not in names} | more)


def scrape(result, name):
    """The settings with which the output scrapes a source: its monitor's endpoint, or its ScrapeConfig."""
    (found,) = (
        o["spec"]
        for o in manifests(result)
        if o["metadata"]["name"] == f"fleetgen-{name}" and o["kind"] != "PrometheusRule"
    )
    return (found.get("endpoints") or found.get("podMetricsEndpoints") or [found])[0]
