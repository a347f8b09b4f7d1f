"""The last run of each active check on each node, from the node's labels, and its panels on the overview."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.dashboards import CRITICAL, GOOD, NEUTRAL, WARNING, Panel, Series
from fleetgen.packs.allocation.fractions import number_in
from fleetgen.packs.dashboards.common import ANY_IS_CRITICAL
from fleetgen.promql.text import bracket, constants, first_of, labelled, one_of, substitute

_CHECKS = ("diag", "nccl", "bench")
_VERDICTS = {"passed": 1, "could-not-run": 2, "failed": 3}
_STATES = {0: ("Never run", NEUTRAL), 1: ("Passed", GOOD), 2: ("Could not run", WARNING), 3: ("Failed", CRITICAL)}
_SECTION = "Active checks"


def _from_labels(check: str) -> str:
    verdict, time = map(names.state_label, names.check_labels(check))
    series = f"group by (node, {verdict}, {time}) (kube_node_labels{{{one_of(verdict, _VERDICTS)}}})"
    for label, source in (("verdict", verdict), ("time", time)):
        series = f'label_replace({series}, "{label}", "$1", "{source}", "(.*)")'
    return labelled(series, "check", check)


# While the labels change, or kube-state-metrics has two pods, a node has several series. The later run counts.
_TIME = f"topk by (node, check) (1, {bracket(number_in('node:gpu_check:info', 'time', 'node, check, verdict', 10))})"
_VERDICT = first_of(
    [
        "max by (node, check) "
        + bracket(first_of([f'{code} * {record}{{verdict="{word}"}}{one}' for word, code in _VERDICTS.items()]))
        for record, one in (("node:gpu_check_time_seconds:max", " ^ 0"), ("node:gpu_check:info", ""))
    ]
)

_OF_NODES = "node:gpu_check_verdict:max{$cluster, $node}"
_TIMES = "max by (cluster, node, check) (node:gpu_check_time_seconds:max{$cluster, $node})"
_GPU_NODES = "group by (cluster, node) (node:gpu_pool:info{$cluster, $node})"
# Without Kubernetes' data the table is empty, and does not say that no check has run.
_EACH_CHECK = f"({constants('check', dict.fromkeys(_CHECKS, 0))}) and on () {_GPU_NODES}"
_LAST_VERDICT = substitute(
    """
    max by (check) ($verdicts and on (cluster, node, check) topk by (check) (1, $times))
    or max by (check) ($verdicts)
    or ($each)
    """,
    verdicts=_OF_NODES,
    times=_TIMES,
    each=_EACH_CHECK,
)


def _count(context: ClusterContext) -> int:
    """Checks follow repairs, so like a fault's records these are not counted. The checks' guide gives their bound."""
    return 0


def _nodes_with(verdict: str) -> str:
    return f"count by (check) ({_OF_NODES} == {_VERDICTS[verdict]}) or ({_EACH_CHECK})"


PACK = Pack(
    "last-checks",
    (
        KubeLabels("nodes", lambda context: (label for check in _CHECKS for label in names.check_labels(check))),
        Record(
            "node:gpu_check:info",
            "1 for each `check` in a node's labels, with its `verdict` and `time`. No series until one has run.",
            f"group by (node, check, verdict, time) {bracket(first_of(list(map(_from_labels, _CHECKS))))}",
            _count,
        ),
        Record(
            "node:gpu_check_time_seconds:max",
            "The Unix time of the node's last run of each `check`, with its `verdict`.",
            _TIME,
            _count,
        ),
        Record(
            "node:gpu_check_verdict:max",
            "The verdict of the node's last run of each `check`: 1 passed, 2 could not run, and 3 failed.",
            _VERDICT,
            _count,
        ),
        Panel(
            "Last active checks",
            "overview",
            "table",
            "short",
            {
                "Last verdict": Series(_LAST_VERDICT, "none", states=_STATES),
                "Age": Series(f"time() - max by (check) ({_TIMES})", "s", decimals=0),
                "Failed nodes": Series(_nodes_with("failed"), limits=ANY_IS_CRITICAL),
            },
            shows="The latest run of each check on any chosen node, and how many nodes failed their own last run.",
            good="No node has failed, and each check could run.",
            when_bad=f"The row {_SECTION} names the nodes.",
            columns={"check": "Check"},
            no_data="No GPU node is known",
            width=8,
            height=6,
        ),
        Panel(
            "Last run of each check",
            "overview",
            "table",
            "short",
            {
                "Last verdict": Series(_LAST_VERDICT, "none", states=_STATES),
                "Age": Series(f"time() - max by (check) ({_TIMES})", "s"),
                "Nodes passed": _nodes_with("passed"),
                "Nodes failed": _nodes_with("failed"),
                "Could not run": _nodes_with("could-not-run"),
            },
            shows="The latest run on any chosen node, and how many nodes have each verdict from their own last run. "
            "`diag` is the cards' diagnostic, `nccl` their communication test, and `bench` the load sweep. "
            "A node's record goes when the node does.",
            good="No node has failed, and each check could run.",
            when_bad="The next table names the nodes. If a check has run and reads Never run, kube-state-metrics "
            "lacks the output's allow-list of labels.",
            columns={"check": "Check"},
            no_data="No GPU node is known",
            section=_SECTION,
            width=24,
            height=6,
        ),
        Panel(
            "Checked nodes, worst first",
            ("overview", "node"),
            "table",
            "none",
            {"Verdict": Series(_OF_NODES, states=_STATES), "Age": Series(f"time() - {_TIMES}", "s")},
            shows="The last run of each check on each node. A node that is not listed has never been checked.",
            good="Every row has passed.",
            when_bad="Keep a node that failed `diag` or `nccl`, or could not run them, out of service. Its annotation "
            "`fleetgen/last-check` says why. Mend that, and run `fleetgen diag` again.",
            columns={"cluster": "Cluster", "node": "Node", "check": "Check"},
            no_data="No check has run",
            section=_SECTION,
            width=24,
            height=8,
        ),
    ),
)
