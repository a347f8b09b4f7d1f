"""Doctor on a simulated fault that only the scrape itself shows."""

from fleetgen.commands.doctor import examine
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import serving
from tests.support import compiled, spec
from tests.support.doctor import assert_finds


def test_a_field_that_a_relabeling_drops(program, tmp_path):
    program("prometheus")
    result = compiled(tmp_path, spec())
    cluster = result.plan.clusters[0]
    sim = injector_for(cluster).sim
    (fault,) = (entry for entry in cluster.context.declarations if getattr(entry, "name", "") == "field-dropped")
    sim.control.state.update(fault.sets)
    with serving(result, sim, every=1) as harness:
        harness.prometheus.until(lambda: harness.prometheus.client.value("count(DCGM_FI_DEV_POWER_USAGE)") == 8)
        layer = next(layer for layer in examine(result, cluster, harness.prometheus.client) if layer.name == "fields")
    assert_finds(layer, "broken", "`drop` rule for the names `DCGM_EXP_XID_ERRORS_COUNT`", "sim-train-0, sim-train-1")
    assert [finding.candidates for finding in layer.findings] == [()]
