"""One ledger and one set of alerts for a cluster that mixes every way of handing out GPUs, and both vendors."""

import pytest

from tests.rules.allocation.nodes import POOLS, SITUATIONS, AllocatedNode
from tests.rules.field_reports.written_series import LAST_MINUTE
from tests.support import ask, compiled, spec
from tests.support.dra import exporter_page, page_series

pytestmark = pytest.mark.long(seconds=15)

TERMS = ("installed", "allocated", "free", "unavailable", "busy", "stranded", "unmeasured")
FIRED = f'max_over_time(ALERTS{{alertstate="firing"}}[{LAST_MINUTE}m])'
TEAMS = {"vision": {"namespaces": ["shared-claim-*", "hami-sizes"]}, "speech": {"namespaces": "kai-fractions"}}
BLIND = range(4, 18)  # the minutes in which the DRA exporter cannot see the API server
DRA_NODES = 'node:gpu_allocation:info{allocation="dra"}'
each_situation = pytest.mark.parametrize("situation", SITUATIONS, ids=lambda situation: situation.node)


def dra_series(objects):
    """The exporter's series, with a second pod of it in the last minutes, as during a rollout."""
    series = {}
    for selector, value in page_series(exporter_page(objects)).items():
        name, _, labels = selector.removesuffix("}").partition("{")
        blind = "0" if name == "fleetgen_dra_synced" else "stale"
        values = [blind if minute in BLIND else repr(value) for minute in range(LAST_MINUTE + 1)]
        series[f'{name}{{job="fleetgen-dra",instance="old",{labels}}}'] = " ".join(values)
        series[f'{name}{{job="fleetgen-dra",instance="new",{labels}}}'] = f"_x{LAST_MINUTE - 3} {value!r}x3"
    return series


@pytest.fixture(scope="module")
def answers(promtool3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    result = compiled(folder, spec(POOLS, collection={"interval": "1m"}, teams=TEAMS))
    nodes = [AllocatedNode(situation.node) for situation in SITUATIONS]
    for situation, node in zip(SITUATIONS, nodes, strict=True):
        situation.write(node)
    series = {selector: values for node in nodes for selector, values in node.series.items()}
    series |= dra_series([entry for node in nodes for entry in node.objects])
    records = [f"{level}:gpus_{term}:sum" for level in ("node", "cluster", "fleet") for term in TERMS]
    records += ["pod:gpus_allocated:sum", "pod:gpus_pending:sum", "team:gpus_allocated:sum"]
    queries = [(LAST_MINUTE, query) for query in (FIRED, "team:gpu_cost_per_hour:sum", *records)]
    queries += [(minute, f"node:gpus_{term}:sum") for minute in (BLIND[0], BLIND[-1]) for term in TERMS]
    queries += [(LAST_MINUTE, DRA_NODES), (BLIND[-1], 'ALERTS{alertstate="firing"}')]
    return ask(promtool3, folder, result, series, queries)


def by(label, answers, query, minute=LAST_MINUTE, **matchers):
    sums = {}
    for labels, value in answers[minute, query]:
        if matchers.items() <= labels.items():
            sums[labels.get(label)] = sums.get(labels.get(label), 0) + value
    return sums


def right_terms(situation):
    allocated = sum(situation.pods.values())
    stated = {term: getattr(situation, term) for term in TERMS if hasattr(situation, term)}
    return {**stated, "allocated": allocated, "stranded": allocated - situation.busy - situation.unmeasured}


@each_situation
def test_a_node_has_the_figures_worked_out_for_it(answers, situation):
    right = right_terms(situation)
    assert right["installed"] == pytest.approx(right["allocated"] + right["free"] + right["unavailable"])
    found = {term: by("node", answers, f"node:gpus_{term}:sum").get(situation.node) for term in TERMS}
    assert found == pytest.approx(right, abs=1e-6)
    assert by("pod", answers, "pod:gpus_allocated:sum", node=situation.node) == pytest.approx(situation.pods)
    assert by("pod", answers, "pod:gpus_pending:sum", namespace=situation.node) == pytest.approx(situation.pending)


@each_situation
def test_a_node_raises_its_own_alerts_and_no_others(answers, situation):
    about_it = [
        labels for labels, _ in answers[LAST_MINUTE, FIRED] if situation.node in map(labels.get, ("node", "namespace"))
    ]
    assert {labels["alertname"] for labels in about_it} == situation.alerts


@pytest.mark.parametrize("level", ["cluster", "fleet"])
def test_both_identities_hold_for_the_whole(answers, level):
    gpus = {term: answers[LAST_MINUTE, f"{level}:gpus_{term}:sum"][0][1] for term in TERMS}
    assert gpus == pytest.approx({term: sum(right_terms(each)[term] for each in SITUATIONS) for term in TERMS})
    assert gpus["installed"] == pytest.approx(gpus["allocated"] + gpus["free"] + gpus["unavailable"])
    assert gpus["allocated"] == pytest.approx(gpus["busy"] + gpus["stranded"] + gpus["unmeasured"])


def test_teams_hold_and_pay_for_their_fractions(answers):
    held, cost = (by("team", answers, f"team:{name}:sum") for name in ("gpus_allocated", "gpu_cost_per_hour"))
    assert held["vision"] == pytest.approx(1 + 3 / 7 + 1.35)
    assert held["speech"] == pytest.approx(1.625)
    assert cost["vision"] == pytest.approx(7 + 3 + 1.35)


@pytest.mark.parametrize("minute", [BLIND[0], BLIND[-1]])
def test_a_blind_dra_exporter_leaves_its_nodes_without_figures_and_the_others_with_theirs(answers, minute):
    others = {situation.node for situation in SITUATIONS} - by("node", answers, DRA_NODES).keys()
    assert "bridged-request" not in others
    assert "hami-sizes" in others
    for term in TERMS:
        assert by("node", answers, f"node:gpus_{term}:sum", minute).keys() == others


def test_a_blind_dra_exporter_pages(answers):
    paging = by("alertname", answers, 'ALERTS{alertstate="firing"}', BLIND[-1], severity="critical")
    assert paging == {"GPUClaimInventoryAbsent": 1, "GPUMissing": 1}  # the second is the lost card's
