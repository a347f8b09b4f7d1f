"""Each fault of an AMD card raises its own alert in time, on series written out from upstream's facts."""

import pytest

from tests.support import compiled, spec
from tests.support.amd_series import Card, Cluster
from tests.support.promtool import ask_with_alerts

ONSET, END = 6, 36
DRIFT = "node:gpu_drift:ratio"
POOLS = {"amd": {"model": ["mi300x", "mi210"], "nodes": {"max": 20}, "gpus_per_node": 2}}


def from_onset(before, after):
    return lambda minute: before if minute < ONSET else after


def limited(limit, share):
    """The readings of a card that a limit slows for this share of its 60,000 cycles a minute."""
    name = f"gpu_violation_{limit}_residency"
    return {
        f"{name}_accumulated": lambda minute: 900 + 60_000 * share * max(0, minute - ONSET + 1),
        f"{name}_percentage": from_onset(0, 100 * share),
    }


def busy(mode="spx", pod="job", **more):
    return Card(mode, holders={0: (f"a/{pod}", 90)}, **more)


# Each node's second card.
CARDS = {
    "ecc": busy("dpx", "killed", holders_end=ONSET, readings={"gpu_ecc_uncorrect_total": from_onset(0, 1)}),
    "ecc-unhealthy": Card(readings={"gpu_ecc_uncorrect_total": from_onset(0, 2), "gpu_health": from_onset(1, 0)}),
    "old-ecc": busy(pod="ends", holders_end=ONSET, readings={"gpu_ecc_uncorrect_total": 3}),
    "unhealthy": Card("dpx", readings={"gpu_health": from_onset(1, 0)}),
    "hot": busy(pod="replaced", holders_end=ONSET + 4, readings=limited("socket_thermal", 0.4)),
    "hot-memory": Card("dpx", readings=limited("hbm_thermal", 0.2)),
    "hot-uncounted": Card(readings=limited("vr_thermal", 0.3) | {"gpu_violation_current_accumulated_counter": None}),
    "hot-mi210": Card("none", readings={"gpu_edge_temperature": from_onset(55, 101)}),
    "warm-mi210": Card("none", readings={"gpu_edge_temperature": 85}),
    "power-capped": busy(pod="capped", watts=750, readings=limited("ppt", 0.9)),
    "frozen": Card(readings={"gpu_energy_consumed": lambda minute: 1e12 + 12e9 * min(minute, ONSET)}),
    "lost": None,
}
# The one alert of each node, and the most minutes that it may take.
EXPECTED = {
    "ecc": ("GPUUncorrectableMemoryError", 5),
    "ecc-unhealthy": ("GPUUncorrectableMemoryError", 5),
    "unhealthy": ("GPUUnhealthy", 5),
    **dict.fromkeys(("hot", "hot-memory", "hot-uncounted", "hot-mi210"), ("GPUThermalThrottle", 20)),
    "frozen": ("GPUTelemetryStale", 30),
    "lost": ("GPUMissing", 15),
    "down": ("GPUExporterDown", 15),
    "absent": ("GPUExporterAbsent", 15),
}
FIRING, EVER = 'ALERTS{alertstate="firing", node!=""}', 'max_over_time(ALERTS{alertstate="firing", node!=""}[1h])'


@pytest.fixture(scope="module")
def answers(tmp_path_factory, promtool):
    folder = tmp_path_factory.mktemp("amd-alerts")
    result = compiled(folder, spec(POOLS, collection={"interval": "1m"}))
    cluster = Cluster(result, END)
    for node in (*CARDS, "down", "absent"):
        card = CARDS.get(node)
        mode = card.mode if card else "spx"
        product = "AMD_Instinct_MI210" if mode == "none" else "AMD_Instinct_MI300X_OAM"
        cluster.node(node, {"amd_com_gpu_product_name": product}, {"amd_com_gpu": 2 * Card(mode).parts})
        if node != "absent":
            cards = [Card(mode)] if node == "lost" else [Card(mode), card or Card()]
            versions = {"driver_version": "6.10.5" if node == "old-ecc" else "6.12.12", "vbios_version": "022.040"}
            cluster.exporter(node, cards, prefix="amd_", until=ONSET if node == "down" else None, asked=versions)
        if card and card.holders:
            cluster.request(card.holders[0][0], node, 1, minutes=range(card.holders_end or END + 1))
            if card.holders_end:
                cluster.request(f"a/after-{node}", node, 1, minutes=range(card.holders_end, END + 1))
    queries = [*((ONSET + minutes, FIRING) for minutes in (5, 10, 15, 20, 30)), (END, EVER)]
    pages = [(ONSET + 15, "GPUUncorrectableMemoryError")]
    return ask_with_alerts(promtool, folder, result, cluster.series, [*queries, (END, DRIFT)], pages)


def alerts(rows, node):
    """A node's alerts. The next pod on a freed card is never named by the exporter here, which has its own alert."""
    of_platform = (labels for labels, _ in rows if labels["owner"] == "platform")
    return {labels["alertname"] for labels in of_platform if labels["node"] == node} - {"GPUUsageUnmeasured"}


@pytest.mark.parametrize("node", EXPECTED)
def test_a_fault_raises_its_own_alert_in_time(answers, node):
    name, minutes = EXPECTED[node]
    assert alerts(answers[ONSET + minutes, FIRING], node) == {name}


@pytest.mark.parametrize("node", ["old-ecc", "warm-mi210", "power-capped"])
def test_old_errors_warmth_and_a_power_cap_raise_nothing(answers, node):
    assert alerts(answers[END, EVER], node) == set()


def test_an_alert_names_the_physical_card(answers):
    named = {(labels["node"], labels.get("gpu"), labels.get("UUID")) for labels, _ in answers[END, EVER]}
    assert {("ecc", "2", "ecc-sn1"), ("unhealthy", "2", "unhealthy-sn1"), ("hot", "1", "hot-sn1")} <= named


def test_a_card_that_a_memory_error_left_unhealthy_goes_on_alerting(answers):
    assert alerts(answers[ONSET + 10, FIRING], "ecc-unhealthy") == {"GPUUncorrectableMemoryError"}
    assert alerts(answers[END, FIRING], "ecc-unhealthy") == {"GPUUnhealthy"}
    assert alerts(answers[END, FIRING], "ecc") == set()


def test_a_page_names_the_job_that_died_on_a_partition_and_its_team_is_told(answers):
    pages = {
        labels["node"]: texts["description"] for labels, texts in answers[ONSET + 15, "GPUUncorrectableMemoryError"]
    }
    assert (
        "\nJobs on the card: a/killed (unassigned).\nA drain would also end a/after-ecc (unassigned)." in pages["ecc"]
    )
    assert {labels["node"] for labels, _ in answers[END, EVER] if labels["owner"] == "team"} == {"ecc", "hot"}


def test_a_node_with_another_driver_differs_from_its_pool(answers):
    differing = [(labels["node"], labels["setting"], labels["version"]) for labels, _ in answers[END, DRIFT]]
    assert differing == [("old-ecc", "driver", "6.10.5")]
