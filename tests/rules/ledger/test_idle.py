"""Idle GPUs and coverage, on series written out as kube-state-metrics and dcgm-exporter publish them."""

import pytest

from tests.support import ask, compiled, spec

END = 48
POOL = {"model": "l4", "gpus_per_node": 1, "nodes": {"min": 0, "max": 20}, "selector": {"pool": "p"}}
ASLEEP, WORKING, GAP, GONE = 0.01, 0.75, "exporter away", "no pod"

# Each pod has a one-card node of its own name. By pod: what it does from each minute on, and the minutes it is idle.
PODS = {
    "forgotten": ({0: ASLEEP}, range(30, END + 1)),
    "well-fed": ({0: WORKING}, ()),
    "light": ({0: 0.05}, ()),
    "young": ({0: GONE, 15: ASLEEP}, range(45, END + 1)),
    "stops": ({0: WORKING, 10: ASLEEP}, range(40, END + 1)),
    "pauses": ({0: WORKING, 30: ASLEEP, 40: WORKING}, ()),
    "wakes": ({0: ASLEEP, 35: WORKING, 36: ASLEEP}, range(30, 35)),
    "short-gap": ({0: ASLEEP, 10: GAP, 12: ASLEEP}, range(30, END + 1)),
    "gap-while-idle": ({0: ASLEEP, 35: GAP, 37: ASLEEP}, (*range(30, 35), *range(37, END + 1))),
    "long-gap": ({0: ASLEEP, 5: GAP, 28: ASLEEP}, ()),
    "works-after-gap": ({0: ASLEEP, 8: GAP, 11: WORKING, 12: ASLEEP}, range(41, END + 1)),
    "recreated": ({0: ASLEEP, 32: GONE, 33: ASLEEP}, (30, 31)),
    "transcodes": ({0: ASLEEP}, ()),
}


def _values(states, value):
    return " ".join(str(value(states[max(m for m in states if m <= minute)], minute)) for minute in range(END + 1))


def _series(name, states):
    pod = f'node="{name}", namespace="ns", pod="{name}"'
    card = f'job="nvidia-dcgm-exporter", gpu="0", UUID="{name}", {pod}'

    def reading(value):
        return _values(states, lambda state, minute: "stale" if state in (GAP, GONE) else value(state, minute))

    return {
        f'kube_node_labels{{node="{name}", label_pool="p"}}': f"1x{END}",
        f'kube_node_status_capacity{{node="{name}", resource="nvidia_com_gpu"}}': f"1x{END}",
        f'kube_node_status_condition{{node="{name}", condition="Ready", status="true"}}': f"1x{END}",
        f'kube_pod_container_resource_requests{{{pod}, container="main", resource="nvidia_com_gpu"}}': _values(
            states, lambda state, minute: "stale" if state == GONE else 1
        ),
        f"DCGM_FI_DEV_POWER_USAGE{{{card}}}": reading(lambda state, minute: 15 + 50 * state + minute / 100),
        f"DCGM_FI_PROF_SM_ACTIVE{{{card}}}": reading(lambda state, minute: state),
        f"DCGM_FI_DEV_GPU_UTIL{{{card}}}": reading(lambda state, minute: 100 * state),
        f"DCGM_FI_DEV_DEC_UTIL{{{card}}}": reading(lambda state, minute: 60 * (name == "transcodes")),
    }


LEVELS = ("pod", "node", "pool", "namespace", "team", "cluster", "fleet")
EACH_MINUTE = [(minute, "pod:gpus_idle:sum > 0") for minute in range(END + 1)]
TOTALS = [(minute, f"sum({level}:gpus_idle:sum)") for minute in (20, END) for level in LEVELS]
COST = (END, "sum(team:gpu_idle_cost_per_hour:sum)")
NOT_A_PART = (END, "count_over_time((pod:gpus_stranded:sum unless pod:gpus_idle:sum <= pod:gpus_stranded:sum)[1h:1m])")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("idle"), spec({"p": POOL | {"cost_per_gpu_hour": 2}}))


@pytest.fixture(scope="module")
def answers(promtool3, tmp_path_factory, result):
    series = {
        selector: values for name, (states, _) in PODS.items() for selector, values in _series(name, states).items()
    }
    return ask(promtool3, tmp_path_factory.mktemp("asked"), result, series, [*EACH_MINUTE, *TOTALS, COST, NOT_A_PART])


@pytest.mark.parametrize("name", PODS)
def test_a_pod_is_idle_after_30_measured_minutes_without_work(answers, name):
    idle = [query[0] for query in EACH_MINUTE if any(labels["pod"] == name for labels, _ in answers[query])]
    assert idle == list(PODS[name][1])


def test_every_level_has_the_idle_gpus_and_zero_before_there_are_any(answers):
    assert [value for query in TOTALS for _, value in answers[query]] == pytest.approx([0] * 7 + [6 * 0.99] * 7)
    assert answers[COST] == [({}, pytest.approx(6 * 0.99 * 2))]


def test_idle_is_a_part_of_stranded_at_every_evaluation(answers):
    assert not answers[NOT_A_PART]


def test_coverage_is_the_share_of_gpu_nodes_in_the_ledger(promtool3, tmp_path):
    """Minutes 0-1 have only a CPU node, 2-4 four GPU nodes, of which one's claims nobody reports, and 5-6 no data."""
    claims = POOL | {"selector": {"pool": "claims"}, "allocation": "dra"}
    result = compiled(tmp_path, spec({"p": POOL, "claims": claims}))
    series = {}
    for name, pool in {"cpu": "", "a": "p", "b": "p", "c": "p", "d": "claims"}.items():
        values = "_ _ 1 1 1 stale" if pool else "1 1 1 1 1 stale"
        resource = "nvidia_com_gpu" if pool == "p" else "cpu"
        series |= {
            f'kube_node_labels{{node="{name}", label_pool="{pool or "none"}"}}': values,
            f'kube_node_status_capacity{{node="{name}", resource="{resource}"}}': values,
            f'kube_node_status_condition{{node="{name}", condition="Ready", status="true"}}': values,
        }
    queries = [(minute, "cluster:gpu_coverage:sum") for minute in (1, 4, 6)]
    answers = ask(promtool3, tmp_path, result, series, queries)
    assert [[value for _, value in answers[query]] for query in queries] == [[1], [0.75], []]
