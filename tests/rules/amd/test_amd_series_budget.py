"""budget.json predicts what AMD's exporter and the rules store, for every kind of pool."""

import json
from collections import Counter

import pytest

from fleetgen.sim import build
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from tests.support import ask, compiled, simulate, spec
from tests.support.amd_series import Card, Cluster

POOLS = {
    "parts": {"model": "mi300x", "nodes": 1, "gpus_per_node": 2, "partitions": 8},
    "halves": {"model": "mi325x", "nodes": 1, "gpus_per_node": 2, "partitions": 2},
    "whole": {"model": "mi355x", "nodes": 1, "gpus_per_node": 4},
    "old": {"model": "mi210", "nodes": 1, "gpus_per_node": 4},
    "cuda": {"model": "h100", "nodes": 1, "gpus_per_node": 2},
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("amd-budget"), spec(POOLS))


def predicted(result):
    return json.loads(result.files["budget.json"])["clusters"]["east"]["metrics"]


def test_each_record_has_the_series_that_are_predicted(result, tmp_path, promtool):
    (cluster,) = result.plan.clusters
    series = simulate(result, build.full_cluster(cluster.context), minutes=7)
    query = 'count by (name) (label_replace({__name__=~".+:.+"}, "name", "$1", "__name__", "(.+)"))'
    stored = {
        labels["name"]: count for labels, count in ask(promtool, tmp_path, result, series, [(7, query)])[7, query]
    }
    said = predicted(result)
    by_card = [name for name in cluster.records if name.startswith(("gpu:", "device:", "slice:", "holder:", "pod:"))]
    assert {name: (said[name], stored.get(name, 0)) for name in by_card if said[name] != stored.get(name, 0)} == {}
    assert 0.95 <= sum(said[name] for name in cluster.records) / sum(stored.values()) <= 1.1


def test_the_exporter_has_the_series_that_are_predicted(result):
    cluster = Cluster(result, 0)
    for node, mode, cards in ("parts", "cpx", 2), ("halves", "dpx", 2), ("whole", "spx", 4), ("old", "none", 4):
        cluster.exporter(node, [Card(mode)] * cards)
    stored = Counter(selector.partition("{")[0] for selector in cluster.series)
    said, read = predicted(result), result.plan.clusters[0].read_from(AMD_EXPORTER)
    assert 0.95 <= sum(said[name] for name in read) / sum(stored[name] for name in read) <= 1.1, {
        name: (said[name], stored[name]) for name in read if said[name] != stored[name]
    }
