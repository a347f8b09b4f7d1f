"""Finds the nodes whose driver, VBIOS or power limit differs from the rest of their pool's."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import DAY
from fleetgen.model import Alert, AlertTest, Fault, Pack, Record, Remedy, Runbook, TestContext, Threshold
from fleetgen.model.dashboards import Panel
from fleetgen.model.pages import asked
from fleetgen.packs.hardware.common import SETTINGS
from fleetgen.promql.text import quote, substitute

# Each threshold switches the comparison of one `setting` on or off.
_SWITCHES = {"driver": "driver", "vbios": "VBIOS", "power_limit": "power limit"}

# One driver serves every model, so it is compared across the whole pool. A node that reports two versions of a setting
# counts for both, so that a pool whose nodes all have the same mix of cards is in order.
_DRIFT = substitute(
    """
    $settings
    * on ($peers, version) group_left () (
      count by ($peers, version) ($settings)
      / on ($peers) group_left () count by ($peers) (group by ($peers, node) ($settings))
      <= 0.5
    )
    """,
    settings=f'{SETTINGS}{{pool!="{names.NO_POOL}"}}',
    peers="pool, modelName, setting",
)
# The range bridges a scrape gap or a restart, which would otherwise begin the day anew.
_DIFFERING = "\n".join(
    [
        "group by (node, pool, setting) (last_over_time(node:gpu_drift:ratio[20m]))",
        *(
            f'unless on (setting) label_replace(vector(${switch}) == 0, "setting", {quote(setting)}, "", "")'
            for switch, setting in _SWITCHES.items()
        ),
    ]
)
_OWN = "node:gpu_drift:ratio{node=%[1]q, setting=%[2]q}"
_OF_NODE, _OF_POOL = (
    asked(query, "node", "setting", order=("version",))
    for query in (
        f"group by (version) ({_OWN})",
        f"count by (version) ({SETTINGS} and on (pool, modelName, setting) {_OWN})",
    )
)
_DESCRIPTION = (
    f"{{{{ with {_OF_NODE} }}}}"
    "It has {{ range $i, $s := . }}{{ if $i }} and {{ end }}{{ $s.Labels.version }}{{ end }}. The pool has "
    f"{{{{ range $i, $s := {_OF_POOL} }}}}"
    "{{ if $i }}, {{ end }}"
    '{{ $s.Labels.version }} on {{ printf "%.0f" $s.Value }} node{{ if gt $s.Value 1.0 }}s{{ end }}{{ end }}.'
    "{{ else }}It differed within the last half hour, and now agrees or does not report.{{ end }}"
)


def _cases(test: TestContext) -> Iterator[AlertTest]:
    if not test.pool:
        return
    pool = quote(test.pool.name)

    def versions(*given: tuple[str, str]) -> dict[str, tuple[float | None, float | None]]:
        return {
            f'{SETTINGS}{{node="{node}", pool={pool}, setting="{setting}", version="{version}"}}': (None, 1)
            for node, version in given
        }

    if setting := next((setting for switch, setting in _SWITCHES.items() if test[switch]), None):
        odd = versions(("node-0", "1"), ("node-1", "2"), ("node-2", "2"))
        labels = {"node": "node-0", "setting": setting}
        yield AlertTest("one node of three differs", True, given=odd, labels=labels)
        yield AlertTest("the nodes agree", False, given=versions(("node-0", "2"), ("node-1", "2")))


DRIFT = Alert(
    "GPUNodeDrift",
    "A node's driver, VBIOS or power limit is not that of most nodes of its pool, and a rollout has had a day.",
    "warning",
    DAY,
    _DIFFERING,
    thresholds={
        switch: Threshold(1, f"1 to compare the nodes' {setting}, and 0 not to.", 0, 1)
        for switch, setting in _SWITCHES.items()
    },
    labels=("node", "pool", "setting"),
    summary="The {{ $labels.setting }} of {{ $labels.node }} differs from the rest of the pool {{ $labels.pool }}.",
    description=_DESCRIPTION,
    runbook=Runbook(
        means="A rollout has stalled, or the node came back from a repair with other software or settings. The VBIOS "
        "and the power limit are compared among cards of one model. If no version is on more than half of the nodes, "
        "as when the two nodes of a pool differ, they all alert.",
        affects="A distributed job runs at the pace of its slowest card, and may fail between unlike drivers.",
        confirm="The platform dashboard lists each pool's versions. `node:gpu_drift:ratio` lists the nodes that "
        "differ. To see whether this one is new, or was left out of an upgrade:\n\n"
        "```sh\nkubectl describe node NODE\n```",
        act="Finish the rollout, or give the node the pool's version. A driver and a VBIOS change only on a drained "
        "node, and a power limit while jobs run. If the node is meant to differ, give it a pool of its own. A cloud "
        "chooses its cards' VBIOS, so set the threshold `vbios` to 0 for a pool in which that varies.",
    ),
    cases=_cases,
    remedy=Remedy("configure", drain="if-confirmed", checks=("diag",)),
    dashboard="platform",
    slow=True,
)

_COLUMNS = {"pool": "Pool", "setting": "Setting", "version": "Version", "modelName": "Model"}
_BY = ", ".join(["cluster", *_COLUMNS])

PACK = Pack(
    "drift",
    (
        Fault(
            "driver-outdated", "node", {"outdated": "driver"}, "The node has an older driver: GPUNodeDrift, in a day."
        ),
        Fault("vbios-outdated", "node", {"outdated": "VBIOS"}, "The node has an older VBIOS: GPUNodeDrift, in a day."),
        Record(
            "node:gpu_drift:ratio",
            "For each `setting` of which the node has a `version` that no more than half of its pool's nodes have, "
            "the share that have it. No series while they agree.",
            _DRIFT,
            lambda context: 0,
            slow=True,
        ),
        DRIFT,
        Panel(
            "Drivers, VBIOS and power limits",
            "platform",
            "table",
            "short",
            {"Nodes": f"count by ({_BY}) ({SETTINGS}{{$cluster, $pool, $node}})"},
            shows="How many nodes have each version, as far as their exporter tells. One driver serves all models.",
            good="One row for each pool, setting and model.",
            when_bad="Finish the rollout. The next table names the nodes.",
            columns={"cluster": "Cluster", **_COLUMNS},
            no_data="No exporter tells a version",
            section="Versions",
            width=24,
            height=11,
        ),
        Panel(
            "Nodes that differ from their pool",
            "platform",
            "table",
            "percentunit",
            {"Nodes with this version": "node:gpu_drift:ratio{$cluster, $pool, $node}"},
            shows="The nodes with a version that no more than half of their pool's nodes have.",
            good="Empty, except during a rollout.",
            when_bad="Follow the runbook of GPUNodeDrift, which fires after a day.",
            columns={"cluster": "Cluster", "node": "Node", **_COLUMNS},
            lowest_first=True,
            no_data="No node is known to differ",
            section="Versions",
            width=24,
            height=6,
        ),
    ),
)
