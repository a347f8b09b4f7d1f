"""Captures of real exporters, scraped by a real Prometheus through the emitted relabeling and rules."""

from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from fleetgen.model import SimCluster, SimNode
from fleetgen.process import servers
from fleetgen.sim.core import SimExporters
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER
from tests.support import compiled, operator_model, spec, unpack
from tests.support.servers import http_server

pytestmark = pytest.mark.long(seconds=20)

# Cards and watts, read off the captures. The MIG card repeats its power on four instances; the MPS excerpt has none.
RIGHT = {
    "mig-a100-4-instances-old": (1, 112.252),
    "old-2xt4-one-allocated": (2, 28.722 + 17.035),
    "shared-mps-a100-excerpt": (1, None),
    "whole-8xh100-one-allocated-excerpt": (8, 113.611 + 68.347 + 65.709 + 67.316 + 68.717 + 65.742 + 67.328 + 66.997),
    "whole-l40s-idle": (1, 35.686),
    "whole-t4-busy": (1, 68.244),
}


class CaptureHandler(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return "text/plain; version=0.0.4"

    def log_message(self, *arguments):
        pass


def targets(context, address):
    """A node for each capture, discovered as any exporter is."""
    sim = SimCluster([SimNode(name, {}, []) for name in RIGHT])
    return [
        {"targets": [address], "labels": operator_model.discovered(response, address, f"/{response.node.name}.prom")}
        for response in SimExporters(context, [], {}).scrape(sim, 0)
    ]


@pytest.mark.parametrize("server", ["prometheus", "prometheus2"])
def test_each_capture_gives_its_cards_and_watts(shared, program, server, tmp_path):
    program(server)
    captures = shared / "real/captures"
    assert {path.stem for path in captures.glob("*.prom")} == set(RIGHT)
    result = compiled(tmp_path, spec(collection={"interval": "2s"}))
    with http_server(partial(CaptureHandler, directory=captures)) as url:
        job = operator_model.scrape_config(result, result.plan.clusters[0], DCGM_EXPORTER)
        job["static_configs"] = targets(result.plan.clusters[0].context, url.removeprefix("http://"))
        config = {
            "rule_files": [str(unpack(result, tmp_path / "out") / "clusters/east/rules/*.yaml")],
            "scrape_configs": [job],
        }
        with servers.prometheus(config, program=server) as prometheus:

            def by_node(query):
                return {row.labels["node"]: row.value for row in prometheus.client.query(query)}

            def settled():
                cards, watts = by_node("node:gpus_reporting:sum"), by_node("node:gpu_power_watts:sum")
                return (len(cards), len(watts)) == (6, 5) and {node: (cards[node], watts.get(node)) for node in cards}

            found = prometheus.until(settled, timeout=120)
            holders = by_node('count by (node) (group by (node, pod) ({__name__=~"DCGM_.+", pod!=""}))')
            the_exporters = prometheus.client.query('{namespace="sim-system"}')
    assert found == {name: (cards, watts and pytest.approx(watts)) for name, (cards, watts) in RIGHT.items()}
    assert holders == {
        "old-2xt4-one-allocated": 1,
        "whole-8xh100-one-allocated-excerpt": 1,
        "shared-mps-a100-excerpt": 2,
    }
    assert the_exporters == []
