"""The ledger and its alerts where the spec, a node's labels, its capacity and the exporter disagree.

Each node is one situation, written out as the series that its sources publish, with the figures that are really true.
The simulator has no part in them.
"""

from dataclasses import dataclass, field

import pytest

from tests.support import ask, compiled, spec

END = 46
GPU, SHARED, SMALL, LARGE = (
    "nvidia_com_gpu",
    "nvidia_com_gpu_shared",
    "nvidia_com_mig_1g_10gb",
    "nvidia_com_mig_3g_40gb",
)
A100, T4 = "NVIDIA-A100-SXM4-80GB", "Tesla-T4"
NOT_ALLOCATABLE, MISMATCH, MISSING = "GPUNotAllocatable", "GPUInventoryMismatch", "GPUMissing"
JUDGED = (NOT_ALLOCATABLE, MISMATCH, MISSING, "GPUExporterAbsent")
POOLS = {
    "whole": {"model": "a100-80gb", "gpus_per_node": 4},
    "pair": {"model": "t4", "gpus_per_node": 2},
    "split": {"model": "t4", "gpus_per_node": 2, "sharing": {"replicas": 10}, "cost_per_gpu_hour": 1},
    "elastic": {"model": "a100-80gb", "gpus_per_node": {"max": 8}},
    "mixed": {"model": "a100-80gb", "gpus_per_node": 2, "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}}},
    "single": {"model": "a100-80gb", "gpus_per_node": 2, "mig": {"strategy": "single", "profiles": {"1g.10gb": 7}}},
}


def changes(before, minute, after, until=END + 1):
    """A value for each minute: `after` from `minute` to `until`, and otherwise `before`. None is no sample."""
    return [after if minute <= now < until else before for now in range(END + 1)]


@dataclass
class Node:
    pool: str
    right: tuple  # installed, allocated, free
    alerts: tuple = ()
    cards: object = None  # how many the exporter reports; without any, there is no exporter
    profiles: tuple = ()  # the MIG instances of each card
    count: int | None = None
    replicas: int | None = 1
    product: str | None = A100
    labels: dict = field(default_factory=dict)
    capacity: dict = field(default_factory=dict)
    allocatable: dict = field(default_factory=dict)  # where it is not the capacity
    pods: tuple = ()  # the resource and the count that each requests
    created: object = -86400
    cordoned: int = 0
    named: bool = False  # whether the exporter names on each card the pod of the same index


def four(right, *alerts, **differences):
    """A node with four whole cards, one of which is held."""
    facts = {"pool": "whole", "cards": 4, "count": 4, "capacity": {GPU: 4}, "pods": ((GPU, 1),)}
    return Node(right=right, alerts=alerts, **facts | differences)


def two(pool, right, *alerts, **differences):
    return Node(pool, right, alerts, **{"cards": 2, "count": 2, "product": T4} | differences)


def carved(pool, right, *alerts, **differences):
    return two(pool, right, *alerts, **{"product": A100} | differences)


FIVE = ((GPU, 1),) * 5
NO_LABELS = {"count": None, "replicas": None, "product": None}
NO_GPUS = {"cards": None, "capacity": {}, "pods": (), **NO_LABELS}
NODES = {
    "healthy": four((4, 1, 3)),
    # What the node offers
    "withdrawn": four((4, 3, 0), NOT_ALLOCATABLE, allocatable={GPU: 3}, pods=((GPU, 3),)),
    "withdrawn-and-a-gap": four((4, 1, 2), NOT_ALLOCATABLE, allocatable={GPU: 3}, cards=changes(4, 19, 0, 21)),
    "plugin-gone": four((4, 1, 0), NOT_ALLOCATABLE, capacity={GPU: changes(4, 5, 0)}),
    "never-advertised": four((4, 0, 0), NOT_ALLOCATABLE, capacity={}, pods=()),
    "plugin-restart": four((4, 1, 3), capacity={GPU: changes(4, 15, 0, 22)}, allocatable={GPU: changes(4, 10, 0, 22)}),
    "new": four((4, 0, 4), created=0, capacity={GPU: changes(None, 25, 4)}, pods=()),
    "cordoned": four((4, 1, 0), cordoned=1),
    "no-exporter": four((4, 1, 3), "GPUExporterAbsent", cards=None),
    "no-allocatable-metric": four((4, 1, 3), allocatable={GPU: None, "cpu": None}),
    # Lost cards
    "lost": four((4, 1, 2), MISSING, cards=changes(4, 5, 3), allocatable={GPU: changes(4, 5, 3)}),
    **{
        f"lost-and-forgotten-{pool}": four(
            (4, 1, 2), MISSING, pool=pool, cards=changes(4, 5, 3), count=3, capacity={GPU: changes(4, 5, 3)}
        )
        for pool in ("whole", "elastic")
    },
    "lost-long-ago": four((4, 1, 2), MISSING, pool="elastic", cards=3, allocatable={GPU: 3}, **NO_LABELS),
    "half-lost-long-ago": four((4, 1, 1), MISSING, pool="elastic", cards=2, allocatable={GPU: 2}, **NO_LABELS),
    "name-reused": four(
        (2, 1, 1),
        pool="elastic",
        cards=changes(4, 5, 2),
        count=2,
        capacity={GPU: changes(4, 5, 2)},
        created=changes(-86400, 5, 300),
    ),
    # One wrong count
    "count-high": four((4, 1, 3), count=28),
    "count-high-elastic": four((4, 1, 3), pool="elastic", count=8),
    "count-low": four((4, 1, 3), count=1),
    "no-labels": four((4, 1, 3), pool="elastic", **NO_LABELS),
    "spec-high": two("whole", (2, 1, 1), MISSING, capacity={GPU: 2}, pods=((GPU, 1),)),
    "spec-low": four((4, 1, 3), pool="pair"),
    "capacity-high": four((4, 1, 3), MISMATCH, capacity={GPU: 8}, allocatable={GPU: 4}),
    "capacity-odd": four((4, 1, 3), MISMATCH, capacity={GPU: 5}),
    "requests-high": four((4, 4, 0), MISMATCH, pods=((GPU, 4), (GPU, 4))),
    # Sharing
    "label-says-unshared": two("split", (2, 0.5, 1.5), capacity={GPU: 20}, pods=FIVE),
    "label-says-four": two("split", (2, 0.5, 1.5), replicas=4, capacity={GPU: 20}, pods=FIVE),
    "label-alone-says-shared": two("pair", (2, 1.25, 0.75), replicas=4, capacity={GPU: 8}, pods=FIVE),
    "nobody-says-shared": two("pair", (2, 0.5, 1.5), MISMATCH, capacity={GPU: 20}, pods=FIVE),
    "nobody-says-anything": two("elastic", (2, 1.25, 0.75), MISMATCH, capacity={GPU: 8}, pods=FIVE, **NO_LABELS),
    "spec-counts-replicas": two("whole", (2, 0.5, 1.5), MISMATCH, MISSING, capacity={GPU: 4}, pods=((GPU, 1),)),
    "sharing-ended": two("split", (2, 1, 1), replicas=10, capacity={GPU: 2}, pods=((GPU, 1),)),
    "shared-plugin-gone": two("split", (2, 0.5, 0), NOT_ALLOCATABLE, capacity={GPU: changes(20, 5, 0)}, pods=FIVE),
    "shared-plugin-long-gone": two("split", (2, 0.5, 0), NOT_ALLOCATABLE, capacity={GPU: 0}, pods=FIVE),
    "shared-card-lost": two(
        "split", (2, 0.5, 0.5), MISSING, cards=changes(2, 5, 1), capacity={GPU: changes(20, 5, 10)}, pods=FIVE
    ),
    "renamed": two(
        "pair",
        (2, 1.25, 0.75),
        replicas=4,
        capacity={GPU: 2, SHARED: 8},
        allocatable={GPU: 0},
        pods=((GPU, 1), (SHARED, 1)),
    ),
    "one-card-shared": two("pair", (2, 0.25, 1.75), replicas=4, capacity={GPU: 1, SHARED: 4}, pods=((SHARED, 1),)),
    "advertised-twice": two("pair", (2, 1, 1), MISMATCH, replicas=4, capacity={GPU: 2, SHARED: 8}, pods=((GPU, 1),)),
    # MIG
    "uncarved": carved(
        "mixed", (2, 3 / 7, 9 / 7), profiles=(3, 3), replicas=0, capacity={GPU: 0, LARGE: 4}, pods=((LARGE, 1),)
    ),
    "slices-shared-unsaid": carved(
        "mixed", (2, 3 / 28, 45 / 28), MISMATCH, profiles=(3, 3), replicas=0, capacity={LARGE: 16}, pods=((LARGE, 1),)
    ),
    "former-layout": carved(
        "mixed", (2, 0, 12 / 7), profiles=(3, 3), capacity={SMALL: 14, LARGE: 4}, allocatable={SMALL: 0}
    ),
    "slice-withdrawn": carved(
        "mixed", (2, 0, 6 / 7), NOT_ALLOCATABLE, profiles=(3, 3), capacity={LARGE: 4}, allocatable={LARGE: 2}
    ),
    "sliced-card-lost": carved(
        "mixed", (2, 0, 6 / 7), MISSING, cards=1, profiles=(3, 3), capacity={LARGE: 4}, allocatable={LARGE: 2}
    ),
    "relayout": carved(
        "mixed",
        (2, 0, 12 / 7),
        profiles=(3, 3),
        capacity={SMALL: changes(14, 15, 0), LARGE: changes(None, 22, 4)},
        allocatable={SMALL: changes(14, 10, 0)},
    ),
    "labels-say-whole": carved("pair", (2, 5 / 7, 9 / 7), profiles=(1,) * 7, capacity={GPU: 14}, pods=FIVE),
    "labels-say-sliced": carved(
        "single", (2, 1, 1), product=f"{A100}-MIG-1g.10gb", count=14, capacity={GPU: 2}, pods=((GPU, 1),)
    ),
    "labels-say-smaller": carved(
        "single",
        (2, 3 / 7, 9 / 7),
        profiles=(3, 3),
        product=f"{A100}-MIG-1g.10gb",
        count=14,
        capacity={GPU: 4},
        pods=((GPU, 1),),
    ),
    # No exporter by design
    "passthrough": four((4, 0, 0), labels={"workload_config": "vm-passthrough"}, **NO_GPUS),
    "vgpu": four((4, 0, 0), labels={"workload_config": "vm-vgpu"}, cards=None, pods=()),
    "sandbox-by-default": four((4, 0, 0), labels={"deploy_sandbox_validator": "true"}, **NO_GPUS),
    "no-operands": four((4, 0, 0), labels={"deploy_operands": "false"}, **NO_GPUS),
    "exporter-off": four((4, 1, 3), labels={"deploy_dcgm_exporter": "false"}, cards=None),
    "sandboxes-not-enabled": four((4, 1, 3), labels={"workload_config": "vm-passthrough"}),
    # Init containers, which `init_containers` adds
    "sidecar": four((4, 2, 2)),
    "sidecar-on-old-metrics": four((4, 2, 2)),
    "init-container": four((4, 3, 1)),
}


def series(name, **labels):
    return name + "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items() if value is not None) + "}"


def by_minute(value):
    return value if isinstance(value, list) else [value] * (END + 1)


def notation(value):
    values = by_minute(value)
    gaps = ("stale" if before is not None else "_" for before in [None, *values])
    return " ".join(gap if now is None else str(now) for now, gap in zip(values, gaps, strict=False))


def pod_of(node, index=0):
    return {"namespace": "a", "pod": f"{node}-{index}", "uid": f"{node}-{index}"}


def kubernetes_series(name, node):
    labels = {"present": "true", "count": node.count, "replicas": node.replicas, "product": node.product} | node.labels
    labels = {f"label_nvidia_com_gpu_{key}": value for key, value in labels.items()}
    yield series("kube_node_labels", node=name, label_pool=node.pool, **labels), 1
    yield series("kube_node_status_condition", node=name, condition="Ready", status="true"), 1
    yield series("kube_node_spec_unschedulable", node=name), node.cordoned
    yield series("kube_node_created", node=name), node.created
    for resource, units in {"cpu": 8, **node.capacity}.items():
        yield series("kube_node_status_capacity", node=name, resource=resource), units
        yield (
            series("kube_node_status_allocatable", node=name, resource=resource),
            node.allocatable.get(resource, units),
        )
    for index, (resource, units) in enumerate(node.pods):
        request = {**pod_of(name, index), "node": name, "container": "main", "resource": resource}
        yield series("kube_pod_container_resource_requests", **request), units
        yield series("kube_pod_status_phase", **pod_of(name, index), phase="Running"), 1


def exporter_series(name, node):
    if node.cards is None:
        return
    target, cards = {"job": "nvidia-dcgm-exporter", "node": name}, by_minute(node.cards)
    yield series("up", **target), 1
    instances = [{"GPU_I_ID": index + 1, "GPU_I_PROFILE": f"{size}g.x"} for index, size in enumerate(node.profiles)]
    for gpu in range(max(cards)):
        for device in instances or [{}]:
            watts = [50 if gpu < reporting else None for reporting in cards]
            card = {**target, "gpu": gpu, "UUID": f"{name}-{gpu}", **device}
            if node.named:
                card |= {"namespace": "a", "pod": f"{name}-{gpu}"}
            yield series("DCGM_FI_DEV_POWER_USAGE", **card), watts


def init_containers():
    """Beside a container with one GPU: a sidecar with one, or an ordinary init container with three that has ended."""
    for node, units, policy, running in (
        ("sidecar", 1, "Always", 0),  # it is between two restarts
        ("sidecar-on-old-metrics", 1, None, 1),
        ("init-container", 3, None, 0),
    ):
        container = {**pod_of(node), "container": "init"}
        yield series("kube_pod_init_container_resource_requests", **container, node=node, resource=GPU), units
        yield series("kube_pod_init_container_info", **container, restart_policy=policy), 1
        yield series("kube_pod_init_container_status_running", **container), running


def inputs(nodes, more):
    found = [
        pair
        for name, node in nodes.items()
        for source in (kubernetes_series, exporter_series)
        for pair in source(name, node)
    ]
    return {selector: notation(value) for selector, value in (*found, *more) if value is not None}


def build(folder, pools, cluster=None):
    pools = {name: pool | {"nodes": {"min": 0, "max": 40}, "selector": {"pool": name}} for name, pool in pools.items()}
    return compiled(folder, spec(pools, cluster))


LEDGER = '{__name__=~"node:(gpus_(installed|allocated|free|unavailable)|gpu_cost_per_hour):sum"}'
FIRING = f'ALERTS{{alertstate="firing", alertname=~"{"|".join(JUDGED)}"}}'
EVER_FIRED = f"max_over_time({FIRING}[1h])"
WORST_IMBALANCE = """max(max_over_time(
  abs(node:gpus_installed:sum - node:gpus_allocated:sum - node:gpus_free:sum - node:gpus_unavailable:sum)[1h:1m]
))""".replace("\n", " ")
INSTALLED_RANGE = "max_over_time(node:gpus_installed:sum[1h]) - min_over_time(node:gpus_installed:sum[1h]) > 0"
WATCHED = "node:gpu_watched:info"


@pytest.fixture(scope="module")
def answers(promtool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("disagreements")
    queries = [(END, query) for query in (LEDGER, EVER_FIRED, WORST_IMBALANCE, INSTALLED_RANGE, WATCHED)]
    return ask(promtool, folder, build(folder, POOLS), inputs(NODES, init_containers()), [*queries, (40, FIRING)])


def figures(answers, node):
    rows = answers[END, LEDGER]
    return {labels["__name__"].split(":")[1]: value for labels, value in rows if labels["node"] == node}


def alerts(rows):
    return {(labels["node"], labels["alertname"]) for labels, _ in rows}


def test_each_node_has_its_true_figures(answers):
    quantities = ("installed", "allocated", "free", "unavailable")
    wrong = {}
    for name, node in NODES.items():
        installed, allocated, free = node.right
        found = [figures(answers, name)[f"gpus_{quantity}"] for quantity in quantities]
        if found != pytest.approx([installed, allocated, free, installed - allocated - free], abs=1e-6):
            wrong[name] = found
    assert wrong == {}


def test_replicas_are_priced_at_their_share(answers):
    assert figures(answers, "label-says-unshared")["gpu_cost_per_hour"] == pytest.approx(0.5)


def test_each_node_raises_its_own_alerts_in_time_and_never_another(answers):
    right = {(name, alert) for name, node in NODES.items() for alert in node.alerts}
    assert alerts(answers[40, FIRING]) == right
    assert alerts(answers[END, EVER_FIRED]) == right


def test_the_parts_add_up_and_no_card_comes_or_goes_at_any_minute(answers):
    ((_, imbalance),) = answers[END, WORST_IMBALANCE]
    assert imbalance < 1e-6
    assert [labels["node"] for labels, _ in answers[END, INSTALLED_RANGE]] == ["name-reused"]


def test_a_node_without_an_exporter_by_design_is_outside_the_objectives(answers):
    unwatched = set(NODES) - {labels["node"] for labels, _ in answers[END, WATCHED]}
    assert unwatched == {"passthrough", "vgpu", "sandbox-by-default", "no-operands", "exporter-off"}


def test_a_waiting_pod_counts_at_the_largest_share_that_it_could_get(promtool, tmp_path):
    """The one shared node has 12 replicas, not 24. An unshared node joins at minute 2, and both leave at minute 4."""
    pools = {
        "split": POOLS["split"] | {"sharing": {"replicas": 24}},
        "mixed": POOLS["mixed"],
    }
    nodes = {
        "shared": two("split", (), replicas=12, capacity={GPU: 24}),
        "sliced": carved("mixed", (), profiles=(3, 3), capacity={GPU: 0, LARGE: 4}),
    }
    request = series("kube_pod_container_resource_requests", **pod_of("waits"), container="main", resource=GPU)
    stray = [(name, changes(None, 2, value, 4)) for name, value in kubernetes_series("stray", four((), pool="none"))]
    given = inputs(nodes, [(request, 4), *stray])
    given |= {name: notation(changes(value, 4, None)) for name, value in kubernetes_series("shared", nodes["shared"])}
    queries = [(minute, "cluster:gpus_pending:sum") for minute in (1, 3, 5)]
    found = ask(promtool, tmp_path, build(tmp_path, pools), given, queries)
    assert [found[query][0][1] for query in queries] == pytest.approx([4 / 12, 4, 4 / 24])


def test_a_waiting_pod_keeps_its_size_while_a_node_boots_for_it(promtool, tmp_path):
    """The pool of whole cards gets its first node at minute 2, which advertises its GPUs from minute 4."""
    nodes = {"shared": two("split", (), replicas=10, capacity={GPU: 20})}
    request = series("kube_pod_container_resource_requests", **pod_of("waits"), container="main", resource=GPU)
    booting = [
        (name, changes(None, 4 if GPU in name and "kube_node_status" in name else 2, value))
        for name, value in kubernetes_series("booting", four((), pods=()))
    ]
    result = build(tmp_path, {name: POOLS[name] for name in ("whole", "split")})
    queries = [(minute, "cluster:gpus_pending:sum") for minute in (1, 3, 5)]
    found = ask(promtool, tmp_path, result, inputs(nodes, [(request, 4), *booting]), queries)
    assert [found[query][0][1] for query in queries] == [4, 4, 4]


def test_an_exporter_that_hides_free_cards_pages_only_on_evidence_of_a_loss(promtool, tmp_path):
    held = {"cards": 1, "named": True}
    nodes = {
        "healthy": four((4, 1, 3), **held),
        "uncounted": four((4, 1, 3), pool="elastic", **held, **NO_LABELS),
        "withdrawn": four((4, 1, 2), NOT_ALLOCATABLE, **held, allocatable={GPU: 3}),
        "ended-and-still-named": four((4, 0, 4), **held, pods=()),
        "fewer-than-the-spec": four((3, 1, 2), MISSING, **held, count=3, capacity={GPU: 3}),
        "held-replica-lost": two(
            "split", (2, 0.2, 0.8), MISSING, **held, capacity={GPU: 20}, allocatable={GPU: 10}, pods=FIVE[:2]
        ),
    }
    pools = {name: POOLS[name] for name in ("whole", "elastic", "split")}
    result = build(tmp_path, pools, {"gpu_operator": {"version": "v25.3.4"}})
    found = ask(promtool, tmp_path, result, inputs(nodes, ()), [(END, LEDGER), (END, EVER_FIRED)])
    for name, node in nodes.items():
        shown = [figures(found, name)[f"gpus_{part}"] for part in ("installed", "allocated", "free")]
        assert shown == pytest.approx(node.right), name
    assert alerts(found[END, EVER_FIRED]) == {(name, alert) for name, node in nodes.items() for alert in node.alerts}


def test_a_gap_in_kube_state_metrics_shows_no_wrong_figure_while_rule_groups_lag(promtool, tmp_path):
    """Three of four cards are held throughout, and kube-state-metrics is away in minutes 4 and 5."""
    node = four((), pods=((GPU, 3),))
    given = inputs({}, [(name, changes(value, 4, None, 6)) for name, value in kubernetes_series("n", node)])
    totals = '{__name__=~"cluster:gpus_(installed|allocated|free|unavailable|pending):sum"}'
    queries = [(minute, totals) for minute in range(10)]
    found = ask(promtool, tmp_path, build(tmp_path, {"whole": POOLS["whole"]}), given, queries, lagging=True)
    shown = [{labels["__name__"].split(":")[1]: value for labels, value in found[query]} for query in queries]
    right = {"gpus_installed": 4, "gpus_allocated": 3, "gpus_free": 1, "gpus_unavailable": 0, "gpus_pending": 0}
    assert [figure for figure in shown if figure not in ({}, right)] == []
    assert shown[3] == shown[9] == right
