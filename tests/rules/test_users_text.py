"""A team's name and an alert's labels come back from Prometheus as they were typed."""

from fleetgen.model import SimCluster
from fleetgen.promql.tree import parse
from fleetgen.sim.build import add_node, free_units, start_pod
from tests.support import ask, compiled, simulate, spec
from tests.support.odd_text import ODD, parsed_output, queries, without_variables


def test_users_text_reaches_every_consumer_as_text(tmp_path, program):
    """Prometheus must give each team's name back as it was typed, through rules, templates and dashboards' queries."""
    teams = {
        name: {"namespaces": f"n{n}", "quota_gpus": 1, "alerts": {"GPUAllocatedButIdle": {"for": f"{n + 1}m"}}}
        for n, name in enumerate(ODD)
    }
    labels = {f"note{n}": text for n, text in enumerate(ODD)}
    result = compiled(tmp_path, spec(teams=teams, alerts={"GPUExporterDown": {"labels": labels}}))
    documents = parsed_output(result)

    dashboards = [documents[path] for path in documents if path.startswith("dashboards/teams/")]
    asked = [
        {
            m.value
            for q in queries(dashboard)
            for s in parse(without_variables(q)).selectors
            for m in s.matchers
            if m.label == "team"
        }
        for dashboard in dashboards
    ]
    assert sorted(map(sorted, asked)) == sorted([name] for name in ODD)

    sim, pool = SimCluster(), result.plan.fleet.clusters[0].pools[0]
    nodes = [add_node(sim, f"node-{n}", pool) for n in range(len(ODD))]
    for n, node in enumerate(nodes):
        start_pod(sim, f"n{n}", "job", node, free_units(node)[:1], 0.5)
    nodes[0].state["exporter"] = "down"
    held, firing = ask(
        program("promtool"),
        tmp_path,
        result,
        simulate(result, sim, minutes=16),
        [(2, "team:gpus_allocated:sum"), (16, 'ALERTS{alertname="GPUExporterDown"}')],
    ).values()
    assert {found["team"] for found, value in held if value == 1} == set(ODD)
    assert [{key: found[key] for key in labels} for found, _ in firing] == [labels]
