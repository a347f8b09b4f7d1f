"""What the ledger and the alerts make of an exporter that disagrees with itself or with Kubernetes.

Each situation is on a node of its own in one simulated cluster, and begins at minute 5. Each right value is worked out
here from the placements.
"""

import pytest

from fleetgen.model import SimCluster, SimUnit
from fleetgen.sim.build import add_node, free_units, start_pod
from tests.support import ask, compiled, simulate, spec

pytestmark = pytest.mark.long(seconds=15)

ONSET, EARLY, END = 5, 13, 70
POOLS = {
    "whole": {"model": "h100", "gpus_per_node": 2},
    "sliced": {"model": "a100-80gb", "gpus_per_node": 1, "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}}},
    "shared": {"model": "l4", "gpus_per_node": 2, "sharing": {"replicas": 2}},
    "renamed": {"model": "a10", "gpus_per_node": 2, "sharing": {"replicas": 2, "resource": "nvidia.com/gpu.shared"}},
    "gaming": {"model": "rtx-4090", "gpus_per_node": 1},
    "small": {"model": "t4", "gpus_per_node": 1},
    "spark": {"model": "gb10", "gpus_per_node": 1},
}
UNREQUESTED, STUCK, UNMEASURED = "GPUUsedWithoutRequest", "GPUProfilingStuck", "GPUUsageUnmeasured"
IDLE, STRANDED = "GPUAllocatedButIdle", "GPUNodeStranded"

RIGHT = {  # busy, stranded, unmeasured, unrequested, and the alerts that ever fire
    "stuck": (0, 0, 2, 0, {STUCK}),
    "stuck-light": (0, 0, 1, 0, {STUCK}),
    "stuck-pausing": (0, 0, 1, 0, {STUCK}),
    "stuck-sliced": (0, 0, 6 / 7, 0, {STUCK}),
    "stuck-and-idle": (0, 1, 0, 0, {IDLE}),
    "frozen-low": (0, 0, 1, 0, {STUCK}),
    "frozen-high": (0, 0, 1, 0, {STUCK}),
    "frozen-light": (0, 0, 1, 0, {STUCK}),
    "frozen-sliced": (0, 0, 6 / 7, 0, {STUCK}),
    "profiling-gone": (0.65, 0.35, 0, 0, {STUCK}),
    "tiny-kernel": (0, 2, 0, 0, {IDLE, STRANDED}),
    "warm-and-idle": (0, 1, 0, 0, {IDLE}),
    "capped-and-idle": (0, 3 / 7, 0, 0, {IDLE}),
    "utilization-stuck": (0, 0, 1, 0, {UNMEASURED}),
    "only-utilization-stuck": (0.8, 0.2, 0, 0, set()),
    "no-energy": (0.5, 0.5, 0, 0, set()),
    "no-energy-frozen": (0, 0, 1, 0, {"GPUTelemetryStale"}),
    "zeroed": (0, 0, 1, 0, {"GPUTelemetryStale"}),
    "power-zero": (0.5, 0.5, 0, 0, set()),
    "power-doubled": (0.5, 0.5, 0, 0, {"GPUPowerMismatch"}),
    "power-halved": (0.5, 0.5, 0, 0, {"GPUPowerMismatch"}),
    "power-doubled-briefly": (0.5, 0.5, 0, 0, set()),
    "bursts": (0.9, 0.1, 0, 0, set()),
    "instance-zero": (0, 0, 3 / 7, 0, {STUCK}),
    "instance-above-engine": (0, 0, 3 / 7, 0, {STUCK}),
    "instance-tiny-kernel": (0.008 * 3 / 7, 0.992 * 3 / 7, 0, 0, {IDLE}),
    "spark": (0.65, 0.35, 0, 0, set()),
    "outsider": (0.5, 0.5, 0, 1, {UNREQUESTED}),
    "outsider-beside-idle": (0, 1, 0, 1, {UNREQUESTED, IDLE}),
    "outsider-sliced": (1.5 / 7, 1.5 / 7, 0, 3 / 7, {UNREQUESTED}),
    "outsider-unnamed": (0, 0, 1, 1, {UNREQUESTED, UNMEASURED}),
    "claim": (0, 0, 0, 2, {UNREQUESTED}),
    "unnamed-replicas": (0, 0, 1, 0, {UNMEASURED}),
    "unnamed-undeclared-replicas": (0, 0, 0.4, 0, {UNMEASURED, "GPUInventoryMismatch"}),
    "whole-beside-shared": (0.5, 0.5, 0, 0, set()),
    "idle-and-withdrawn": (0, 1, 0, 0, {IDLE, "GPUNotAllocatable"}),
    "draining": (0, 0, 0, 0, set()),
    "stale-name": (0, 0, 0, 0, set()),
    "stale-name-reused": (0, 0, 1, 0, {UNMEASURED}),
    "scraped-thrice": (0.5, 0.5, 0, 0, set()),
}


def play(result):
    """Returns the series of a cluster that has every situation of `RIGHT`."""
    sim, pools = SimCluster(), {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}
    nodes, pods, changes = {}, {}, {}

    def run(name, pool, units, activity):
        nodes[name] = add_node(sim, name, pools[pool])
        pods[name] = start_pod(sim, "vision", name, nodes[name], free_units(nodes[name])[:units], activity)
        return nodes[name]

    def change(subject, minute=ONSET, **state):
        changes.setdefault(minute, []).append((subject, state))

    change(run("stuck", "whole", 2, 0.8), profiling_reads=0.0)
    change(run("stuck-light", "whole", 1, 0.2), profiling_reads=0.0)
    change(run("stuck-pausing", "whole", 1, 0.8), profiling_reads=0.0)
    for start in (15, 38, 62):
        change(pods["stuck-pausing"], start, activity=0.0)
        change(pods["stuck-pausing"], start + 10, activity=0.8)
    change(run("stuck-sliced", "sliced", 2, 0.6), profiling_reads=0.0)
    change(run("stuck-and-idle", "whole", 1, 0.0), profiling_reads=0.0)
    change(run("frozen-low", "whole", 1, 0.8), profiling_reads=0.01)
    change(run("frozen-high", "whole", 1, 0.8), profiling_reads=0.8)
    change(run("frozen-light", "whole", 1, 0.2), profiling_reads=0.2)
    change(run("frozen-sliced", "sliced", 2, 0.7), profiling_reads=0.7)
    for name in ("frozen-high", "frozen-light", "frozen-sliced"):
        change(pods[name], activity=0.0)
    change(run("profiling-gone", "whole", 1, 0.5), profiling_gone=True)
    run("tiny-kernel", "whole", 2, 0.0)
    pods["tiny-kernel"].state["utilization"] = 1.0
    run("warm-and-idle", "small", 1, 0.0)
    run("capped-and-idle", "sliced", 1, 0.0)
    change(run("utilization-stuck", "gaming", 1, 0.8), utilization_reads=0)
    change(run("only-utilization-stuck", "whole", 1, 0.8), utilization_reads=0)
    run("no-energy", "small", 1, 0.5).state["energy_gone"] = True
    run("no-energy-frozen", "small", 1, 0.5).state |= {"energy_gone": True, "exporter": "frozen"}
    run("spark", "spark", 1, 0.5)
    change(run("zeroed", "small", 1, 0.5), fields_read=0, exporter="frozen")
    for name, factor in {"zero": 0, "doubled": 2, "halved": 0.5, "doubled-briefly": 2}.items():
        change(run(f"power-{name}", "small", 1, 0.5), power_factor=factor)
    change(nodes["power-doubled-briefly"], ONSET + 15, power_factor=1)
    run("bursts", "small", 1, 0.9)
    for minute in range(ONSET, END - 5, 3):
        change(pods["bursts"], minute, activity=0.1)
        change(pods["bursts"], minute + 2, activity=0.9)
    change(run("instance-zero", "sliced", 1, 0.3), sm_activity_reads=0.0)
    change(run("instance-above-engine", "sliced", 1, 0.3), sm_activity_reads=0.6)
    run("instance-tiny-kernel", "sliced", 1, 0.008)
    pods["instance-tiny-kernel"].state["utilization"] = 1.0

    change(run("outsider", "whole", 1, 0.5).cards[1], outside_activity=0.8)
    change(run("outsider-beside-idle", "whole", 1, 0.0).cards[1], outside_activity=0.8)
    change(run("outsider-sliced", "sliced", 1, 0.5).cards[0], outside_activity=0.8)
    change(run("outsider-unnamed", "whole", 1, 0.5).cards[1], outside_activity=0.8)
    nodes["outsider-unnamed"].state["attributes_pods"] = False
    run("claim", "whole", 2, 0.0)
    pods["claim"].requests.clear()
    replicas = run("unnamed-replicas", "shared", 1, 0.5)
    start_pod(sim, "vision", "second", replicas, replicas.cards[1].units[:1], 0.5)
    replicas.state["attributes_pods"] = False
    split = run("unnamed-undeclared-replicas", "whole", 2, 0.5)
    split.state |= {"attributes_pods": False, "units_per_device": 5}
    (whole, _) = run("whole-beside-shared", "renamed", 1, 0.5).cards
    whole.units = [SimUnit("nvidia.com/gpu", pod=pods["whole-beside-shared"])]
    pods["whole-beside-shared"].requests = {"nvidia.com/gpu": 1}
    run("idle-and-withdrawn", "whole", 1, 0.0).cards[1].state["unhealthy"] = True
    run("draining", "whole", 2, 0.8)
    change(pods["draining"], phase="Succeeded", lingers=True, memory=0.9)
    change(pods["draining"], ONSET + 4, activity=0.0)
    for name, units in (("stale-name", 2), ("stale-name-reused", 1)):
        run(name, "whole", units, 0.5)
        change(pods[name], phase="Succeeded", still_named=True)
    reused = nodes["stale-name-reused"]
    change(reused.cards[0], outside_activity=0.5)  # the work of the next pod, which the exporter never names
    following = start_pod(sim, "vision", "next", reused, [], 0.5)
    following.requests["nvidia.com/gpu"] = 1
    run("scraped-thrice", "whole", 1, 0.5)
    start_pod(sim, "gpu-operator", "nvidia-dcgm-exporter-x", nodes["scraped-thrice"], [], 0)

    events = {
        minute: lambda due=due: [subject.state.update(state) for subject, state in due]
        for minute, due in changes.items()
    }
    series = simulate(result, sim, events, END)

    def overwrite(field, node, values):
        found = [name for name in series if name.startswith(f"{field}{{") and f'node="{node}"' in name]
        assert found
        series.update(dict.fromkeys(found, values))

    for node, watts in {"warm-and-idle": 28.7, "capped-and-idle": 85}.items():  # 28.7: a real T4 with a program loaded
        overwrite("DCGM_FI_DEV_POWER_USAGE", node, f"{watts}x{END}")
        overwrite("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", node, f"1000000+{watts * 60_000:.0f}x{END}")
    overwrite("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "capped-and-idle", f"150x{END}")
    overwrite("DCGM_FI_DEV_POWER_USAGE", "no-energy", f"38+0.001x{END}")
    return series | copies_of_other_monitors(series, "scraped-thrice")


def copies_of_other_monitors(series, node):
    """The node's series again: from a second exporter, without `node`, and with the exporter's pod on free cards."""
    own = {name: values for name, values in series.items() if name.startswith("DCGM_") and f'node="{node}"' in name}
    second = {name.replace('instance="', 'instance="second-'): values for name, values in own.items()}
    nodeless = {name.replace(f'node="{node}"', 'service="other"'): values for name, values in own.items()}
    exporter = '{namespace="gpu-operator", pod="nvidia-dcgm-exporter-x", '
    relabelled = {name.replace("{", exporter): values for name, values in own.items() if "pod=" not in name}
    assert len(second | nodeless | own) == 3 * len(own) > 0
    return second | nodeless | relabelled


QUANTITIES = ("busy", "stranded", "unmeasured", "unrequested")
FIRED = f'group by (alertname, node) (max_over_time(ALERTS{{alertstate="firing"}}[{END}m]))'
QUERIES = {
    **{quantity: (END, f"node:gpus_{quantity}:sum") for quantity in (*QUANTITIES, "reporting")},
    "early": (EARLY, "node:gpus_unrequested:sum"),
    "ever unrequested": (END, f"max_over_time(node:gpus_unrequested:sum[{END}m])"),
    "ever stranded": (END, f"max_over_time(node:gpus_stranded:sum[{END - ONSET - 1}m])"),
    "sm active": (END, "gpu:sm_active:ratio"),
    "utilization": (END, "gpu:utilization:ratio"),
    "power": (END, "node:gpu_power_watts:sum"),
    "fired": (END, FIRED),
    "firing in time": (ONSET + 45, f'ALERTS{{alertname="{STUCK}", alertstate="firing"}}'),
}


@pytest.fixture(scope="module")
def answers(promtool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    pools = {name: pool | {"nodes": {"min": 0, "max": 30}} for name, pool in POOLS.items()}
    result = compiled(folder, spec(pools, collection={"interval": "1m"}))
    asked = ask(promtool, folder, result, play(result), list(QUERIES.values()))
    return {name: asked[query] for name, query in QUERIES.items()}


def by_node(rows):
    return {labels.get("node"): value for labels, value in rows}


@pytest.mark.parametrize("node", RIGHT)
def test_each_situation_has_its_figures_and_only_its_own_alerts(answers, node):
    *figures, alerts = RIGHT[node]
    assert [by_node(answers[quantity]).get(node, 0) for quantity in QUANTITIES] == pytest.approx(figures, abs=1e-6)
    assert {labels["alertname"] for labels, _ in answers["fired"] if labels.get("node") == node} == alerts


def test_only_lasting_work_is_ever_unrequested_and_within_minutes(answers):
    right = {node: row[3] for node, row in RIGHT.items() if row[3]}
    assert by_node(answers["early"]) == pytest.approx(right)
    assert by_node(answers["ever unrequested"]) == pytest.approx(right)


def test_a_working_card_with_stuck_profiling_is_never_stranded(answers):
    ever = by_node(answers["ever stranded"])
    assert [ever[node] for node in ("stuck", "stuck-light", "stuck-pausing", "stuck-sliced", "frozen-low")] == [0] * 5
    assert set(by_node(answers["firing in time"])) == {node for node, row in RIGHT.items() if STUCK in row[4]}


def test_a_stuck_reading_is_left_out_and_its_sound_neighbour_is_kept(answers):
    sm_active, utilization = by_node(answers["sm active"]), by_node(answers["utilization"])
    assert not {"stuck", "stuck-sliced"} & set(sm_active)
    assert not {"utilization-stuck", "stuck-sliced"} & set(utilization)
    assert utilization["stuck"] == 1


def test_the_energy_counter_stands_in_only_for_a_power_reading_of_zero(answers):
    power, drawn = by_node(answers["power"]), 70 * (0.12 + 0.85 * 0.5)
    assert [power["power-zero"], power["power-doubled"]] == pytest.approx([drawn, 2 * drawn])
    assert "zeroed" not in power


def test_a_card_that_several_monitors_scrape_counts_once(answers):
    reporting = by_node(answers["reporting"])
    assert set(reporting) == set(RIGHT)
    assert reporting["scraped-thrice"] == 2


def test_losing_sight_of_the_busiest_cards_is_no_collapse(promtool, tmp_path):
    """Of 40 held GPUs, 8 are 80% busy and 32 are 5% busy. The busy share falls to a quarter when the 8 drop out."""
    result = compiled(tmp_path, spec(collection={"interval": "1m"}))
    (rule,) = (rule for rule in result.plan.clusters[0].rules if rule.name == "GPUUtilizationCollapse")

    def falls(unmeasured):
        steps = {
            "gpus_allocated:sum": (40, 40),
            "gpus_busy:sum": (8, 1.6),
            "gpus_measured:sum": (40, 40 - unmeasured),
            "gpus_unmeasured:sum": (0, unmeasured),
            "gpus_busy_of_measured:ratio": (8 / 40, 1.6 / (40 - unmeasured)),
        }
        return {
            f'given:{name}{{unmeasured="{unmeasured}"}}': f"{before}x5 {after}x30"
            for name, (before, after) in steps.items()
        }

    query = (32, rule.expr.replace("cluster:", "given:"))
    firing = ask(promtool, tmp_path, result, falls(8) | falls(0), [query])[query]
    assert [labels["unmeasured"] for labels, _ in firing] == ["0"]
