"""What `fleetgen simulate` decides before it starts a server: the cluster's size, its history and its targets."""

import pytest

from fleetgen.commands.simulate.backfill import Extent
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import targets
from fleetgen.commands.simulate.simulation import MAX_CARDS, scaled
from fleetgen.sim.relabel import relabeled
from tests.support import POOL, ROOT, compiled, example, spec

HOUR = 3600


def test_a_huge_cluster_is_scaled_down_with_its_minimums(tmp_path):
    pools = {"train": POOL | {"nodes": 2000, "gpus_per_node": 8}, "one": POOL | {"model": "l4", "nodes": 1}}
    result = compiled(tmp_path, spec(pools))
    train, one = scaled(result, result.plan.clusters[0])[1].context.pools
    assert 0.99 * MAX_CARDS < train.cards <= MAX_CARDS
    assert (train.nodes.min, one.nodes.fixed) == (train.nodes.max, 1)


@pytest.mark.parametrize("series", [500, 100_000])
@pytest.mark.parametrize(("interval", "wanted"), [(5, 48 * HOUR), (30, None), (300, None)])
def test_a_history_covers_its_faults_and_can_be_queried(series, interval, wanted):
    window = max(300, 4 * interval)
    extent = Extent.fitting(series, interval, window, HOUR, wanted)
    assert extent.length >= max(HOUR + window, wanted or 0)
    assert extent.length / extent.step < 11_000  # the most points that Prometheus gives for a range
    assert (extent.step % interval, 2 * extent.step < window) == (0, True)


def test_no_address_or_secret_of_a_spec_is_used():
    result = example(ROOT / "specs/ai-factory.yaml")
    (cluster,) = result.plan.clusters
    with targets(result, cluster, injector_for(cluster).sim) as harness:
        configs = harness.scrape_configs()
        responses = harness.exporters.scrape(harness.sim, 0)
        found = [
            relabeled(harness.discovered(response), configs[response.source]["relabel_configs"])
            for response in responses
        ]
    assert any("example.com" in labels.get("__param_target", "") for labels in found)
    assert {labels["__address__"].partition(":")[0] for labels in found} == {"127.0.0.1"}
    assert "vast-metrics" not in str(list(configs.values()))
