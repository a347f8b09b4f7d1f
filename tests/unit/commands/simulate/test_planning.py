"""What `fleetgen simulate` decides before it starts a server: the cluster's size, its history and its targets."""

import json

import pytest
import yaml

from fleetgen.commands.simulate.alertmanager import silent_config
from fleetgen.commands.simulate.backfill import Extent
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import targets
from fleetgen.commands.simulate.simulation import MAX_CARDS, scaled
from fleetgen.durations import seconds
from fleetgen.sim.relabel import relabeled
from tests.support import POOL, ROOT, compiled, example, spec
from tests.support.specs import hosted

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


@pytest.mark.parametrize("mode", ["managed", "existing", "plain", "alloy"])
def test_alertmanager_has_the_specs_routes_on_every_stack_and_none_of_its_secrets(tmp_path, mode):
    receivers = {"ops": {"slack": {"url": {"secret": "alerting", "key": "slack"}}}}
    data = hosted() if mode == "alloy" else spec(cluster={"stack": {"mode": mode}})
    result = compiled(tmp_path, data | {"receivers": receivers, "notify": "ops"})
    config = silent_config(result, result.plan.clusters[0])
    assert config["receivers"] == [{"name": "null"}, {"name": "ops"}]
    assert '"receiver": "ops"' in json.dumps(config["route"])
    assert "GPUExporterDown" in json.dumps(config["inhibit_rules"])


def test_a_hosted_cluster_runs_the_rulers_groups_with_their_offsets_less_its_delay():
    result = example(ROOT / "specs/alloy.yaml")
    (cluster,) = result.plan.clusters
    with targets(result, cluster, injector_for(cluster).sim) as harness:
        harness.write_rules()
        run = [group for path in harness.groups for group in json.loads((harness.folder / path).read_text())["groups"]]
    loaded = yaml.safe_load(result.files["hosted/rules.yaml"])["groups"]
    assert [(group["name"], group["rules"]) for group in run] == [(group["name"], group["rules"]) for group in loaded]
    offsets = [60 + seconds(group.get("query_offset", "0s")) for group in run]
    assert offsets == [seconds(group["query_offset"]) for group in loaded]
