"""The targets and the price that `bench` takes from a spec."""

from datetime import UTC, datetime

import pytest

from fleetgen.commands.operations.bench.from_spec import price_of, serving_pools, targets_of
from fleetgen.commands.operations.bench.steps import LatencyTargets
from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.problems import RefusedError, refuse_errors
from tests.support.specs import POOL, spec, write_spec

NOW = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def loaded(folder, data):
    fleet, problems = load(write_spec(folder, data), all_sections())
    refuse_errors(problems)
    return fleet


def price(folder, keys):
    return price_of(serving_pools(loaded(folder, spec({"serve": POOL | keys})), None), NOW)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"cost_per_gpu_hour": 2.5}, 2.5),
        ({"cost_per_gpu_hour": 0}, 0),
        ({"cost_per_gpu_hour": [{"cost": 3, "until": "2027-01-01"}, {"cost": 2}]}, 2),
        ({"cost_per_gpu_hour": [{"cost": 3, "until": "2028-01-01"}, {"cost": 2}]}, 3),
        ({"commitments": [{"gpus": 8, "cost": 1.5}]}, 1.5),
    ],
)
def test_the_price_is_todays(tmp_path, keys, expected):
    assert price(tmp_path, keys) == expected


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "`serve` has no price"),
        ({"cost_per_gpu_hour": [{"cost": 3, "until": "2027-01-01"}]}, "`serve` has no price"),
        ({"cost_per_gpu_hour": [{"selector": {"spot": "yes"}, "cost": 0.6}, {"cost": 1.8}]}, "costs 0.6 or 1.8"),
        ({"cost_per_gpu_hour": [{"selector": {"spot": "yes"}, "cost": 0.6}]}, "costs 0.6 or has no price"),
        ({"cost_per_gpu_hour": 2, "commitments": [{"gpus": 4, "cost": 1.5}]}, "costs 1.5 or 2"),
    ],
)
def test_a_price_is_not_guessed(tmp_path, keys, cause):
    with pytest.raises(RefusedError, match=cause):
        price(tmp_path, keys)


def test_the_pool_chooses_the_cluster_and_so_the_targets(tmp_path):
    def cluster(**targets):
        return {"pools": {"serve": POOL}, "sources": {"inference": {"selector": {"a": "b"}, "replicas": 1, **targets}}}

    clusters = {"east": cluster(), "west": cluster(ttft_seconds=0.5), "lab": {"pools": {"train": POOL}}}
    fleet = loaded(tmp_path, spec() | {"clusters": clusters})
    assert targets_of(serving_pools(fleet, "east/serve")) == LatencyTargets(1, 0.1)
    assert targets_of(serving_pools(fleet, "west/serve")) == LatencyTargets(0.5, 0.1)
    assert not targets_of(serving_pools(fleet, "train"))
    for name, cause in (None, "different latency targets"), ("serve", "Several clusters"), ("srve", "no pool"):
        with pytest.raises(RefusedError, match=cause):
            targets_of(serving_pools(fleet, name))
    with pytest.raises(RefusedError, match="several pools"):
        price_of(serving_pools(fleet, None), NOW)
