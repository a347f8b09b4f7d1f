"""The conformance cases in which the exporter disagrees with itself or with Kubernetes."""

from tests.conformance.case import Case, alert, ledger
from tests.conformance.cases import workday, workday_ledger


def use_cards_without_requests(cluster):
    """Puts a host process on train-1's free card, and a pod with no GPU request on a slice of sliced-0."""
    cluster.card("train-1", 3).outside_activity = 0.8
    cluster.card("train-1", 2).holders_hidden = True  # The work of sandbox/toy, which has a request, is no fault.
    cluster.start("speech/claim", "sliced-0", 1, 0.9, profile="3g.40gb")
    cluster.pod("speech/claim").resource = "cpu"


def stick_profiling(cluster):
    for node in ("train-0", "train-2"):
        for card in cluster.nodes[node].cards:
            card.profiling_stuck = True


CASES = [
    Case(
        "exporter-disagrees",
        minutes=70,
        events={0: workday, 10: use_cards_without_requests, 35: stick_profiling},
        # The 8 stuck cards were 3.2 + 2.4 busy, and the card whose holder is hidden was 0.4 busy.
        values=workday_ledger(free=-10 / 7, unavailable=10 / 7, busy=-6, stranded=-3, unmeasured=9)
        | ledger("node", 'node="train-1"', unrequested=1, free=0)
        | ledger("node", 'node="sliced-0"', unrequested=3 / 7),
        firing=[
            *(alert(70, "GPUProfilingStuck", node=node) for node in ("train-0", "train-2")),
            *(alert(70, "GPUUsedWithoutRequest", node=node) for node in ("train-1", "sliced-0")),
        ],
        quiet=[
            *(alert(70, "GPUUsedWithoutRequest", node=node) for node in ("train-0", "shared-0")),
            alert(70, "GPUProfilingStuck", node="train-1"),
            alert(70, "GPUUsageUnmeasured", node="train-0"),
        ],
    ),
]
