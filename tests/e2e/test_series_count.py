"""budget.json predicts the series that a real Prometheus stores for the example with every source."""

import json

import pytest

from fleetgen.commands.simulate.harness import serving
from fleetgen.model import Metric
from fleetgen.model.simulation import SimSetup
from fleetgen.sim import build
from tests.support import example
from tests.support.factory import EXAMPLE, values

pytestmark = pytest.mark.long(seconds=20)


def test_the_examples_series_count_holds_on_a_real_prometheus(program):
    program("prometheus")
    result = example(EXAMPLE)
    (cluster,) = result.plan.clusters
    sim = build.full_cluster(cluster.context)
    for index, pod in enumerate(sim.pods):
        pod.state |= {"workload": "training", "job": f"job-{index // 8}"} if index < 48 else {"workload": "inference"}
    for setup in cluster.declared(SimSetup):
        setup.apply(cluster.context, sim)
    with serving(result, sim, cluster, every=2) as harness:
        harness.wait_for_rules(4)
        stored = values(harness.prometheus.client.query('count by (__name__) ({__name__=~".+"})'), "__name__")
    said = json.loads(result.files["budget.json"])["clusters"]["dc1"]["metrics"]
    scraped = [m.name for m in cluster.scraped if isinstance(m, Metric) and m.source.scrape]
    assert [name for name in scraped if name not in stored] == []
    for names in (scraped, [name for name in said if name.startswith("DCGM_")], list(cluster.records)):
        real, predicted = sum(stored.get(name, 0) for name in names), sum(said[name] for name in names)
        assert 0.95 * real <= predicted <= 1.1 * real, {
            n: (said[n], stored.get(n)) for n in names if said[n] != stored.get(n, 0)
        }
