"""The kube-prometheus-stack target and the plain Prometheus one store the same series for each planned scrape."""

import pytest

from fleetgen.commands.simulate import scrapes
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.sim.core import SimExporters
from fleetgen.sim.relabel import Scraper
from tests.support import compiled, operator_model, spec
from tests.support.factory import factory

EXISTING = {"stack": {"mode": "existing"}}  # whose scrape also keeps old fields and `exported_` labels


@pytest.mark.parametrize(
    ("fleet", "count"), [(factory(), 13), (spec(cluster=EXISTING), 1)], ids=["sources", "existing"]
)
def test_a_monitor_and_a_plain_configuration_give_the_same_labels(tmp_path, fleet, count):
    result = compiled(tmp_path, fleet)
    cluster = result.plan.clusters[0]
    sim = injector_for(cluster).sim
    responses = {r.source: r for r in SimExporters(cluster.context, cluster.scraped, cluster.allowlist).scrape(sim, 0)}
    assert len(cluster.scrapes) == count
    for source in (scrape.source for scrape in cluster.scrapes):
        discovered = scrapes.discovered(responses[source], "127.0.0.1:1", "/metrics")
        by_operator, plain = (
            {
                (s.name, frozenset(s.labels), s.value)
                for s in Scraper(config, discovered).stored(responses[source].samples)
            }
            for config in (
                operator_model.scrape_config(result, cluster, source),
                scrapes.scrape_config(cluster, source),
            )
        )
        assert by_operator == plain, source.name
        assert len(plain) > 2, source.name  # more than Prometheus' own two
