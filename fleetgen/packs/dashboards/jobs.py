"""The tables of jobs and of their alerts, which lead the researcher's dashboard and each team's.

A team's proxy adds the team to every selector, so all these series have that label.
"""

from __future__ import annotations

from dataclasses import replace

from fleetgen.model.dashboards import CRITICAL, GOOD, HIDDEN, NEUTRAL, WARNING, Panel, Series
from fleetgen.model.pages import HIT, HIT_MEMORY, TEAM_NOTICE
from fleetgen.packs.accounting.idle import IDLE_ACTIVITY
from fleetgen.packs.dashboards.common import POD_COLUMNS, POD_FILTERS, SEVERITIES, alert_table, severity_of
from fleetgen.promql.text import bracket, combined, first_of, one_of

SHARED_CARDS = (
    "Use per pod cannot be seen on a shared card: pods that share one by time-slicing, a claim, HAMi or KAI all show "
    "the whole card's figures."
)

_JOB, _POD = "cluster, team, namespace, workload", "cluster, namespace, pod"
_PODS, _OF_JOBS = f"pod:gpu_workload:info{{{POD_FILTERS}}}", "$cluster, $team, $namespace"
# What to do about a job, with its colour. The most urgent is last, and a job shows only its most urgent.
_ADVICE = {
    "working": ("Nothing", GOOD),
    "unmeasured": ("Not known: its use is not measured", NEUTRAL),
    "queued": ("Wait: it has no GPUs yet", NEUTRAL),
    "underused": ("Low use: profile it, or ask for fewer GPUs", NEUTRAL),
    "near a fault": ("Low use, near a fault: ask the platform team", NEUTRAL),
    "quiet": ("Does nothing just now: stop it if you are done", NEUTRAL),
    "starved": ("Waits for data: check its loader and its storage", WARNING),
    "full": ("Memory is nearly full: lower the batch size", WARNING),
    "unsuited": ("No node suits it: check its request and selectors", WARNING),
    "slowed": ("Slowed by its hardware: move it to other nodes", WARNING),
    "idle": ("Holds idle GPUs: stop it, or ask for fewer", WARNING),
    "hung": ("Seems to hang: restart it from a checkpoint", CRITICAL),
    "broken": ("Hit by a hardware fault: restart it on other nodes", CRITICAL),
}
_LEVELS = {name: level for level, name in enumerate(_ADVICE)}
_SUSPECTS = {
    "underused": ("unexplained",),
    "starved": ("data loading", "storage"),
    "near a fault": ("network", "node hardware", "power or cooling"),
    "slowed": ("compute",),
}
_UNSUITED = one_of("state", ("larger than any present node", "no node with free GPUs suits it"))


def _levels(by: str, found: dict[str, str]) -> str:
    """The level of the most urgent advice whose query has a series, for each value of the labels `by`."""
    urgent_first = sorted(found, key=_LEVELS.__getitem__, reverse=True)
    return bracket(first_of([f"{_LEVELS[name]} * group by ({by}) ({found[name]})" for name in urgent_first]))


def _advice() -> str:
    def alert(name: str, matchers: str) -> str:
        return f'ALERTS{{alertstate="firing", alertname="{name}", {matchers}}}'

    of_pods = {
        "working": f"pod:team_gpus_stranded:sum{{{POD_FILTERS}}}",
        "quiet": f"pod:team_gpus_stranded:sum{{{POD_FILTERS}}}\n> on ({_POD}) group_left () "
        f'{1 - IDLE_ACTIVITY} * max by ({_POD}) (pod:gpus_requested:sum{{{POD_FILTERS}, state="placed"}})',
        "full": alert("GPUMemoryNearlyFull", POD_FILTERS),
        "idle": f"pod:team_gpus_idle:sum{{{POD_FILTERS}}}",
    }
    of_jobs = {
        name: f"workload:gpu_suspect:info{{{_OF_JOBS}, {one_of('domain', domains)}}}"
        for name, domains in _SUSPECTS.items()
    } | {"hung": alert("GPUJobHung", _OF_JOBS)}
    hit = {
        name: f'{HIT}{{{POD_FILTERS}, effect="{effect}"}}'
        for name, effect in (("slowed", "slows"), ("broken", "breaks"))
    }
    # A pod that waits is in no job yet, and has a row of its own.
    waiting = {
        name: f'label_replace(pod:gpus_requested:sum{{{POD_FILTERS}, {state}}}, "workload", "$1", "pod", "(.+)")'
        for name, state in (("queued", 'state!="placed"'), ("unsuited", _UNSUITED))
    }
    terms = [
        f"{_PODS} * on ({_POD}) group_left () {_levels(_POD, of_pods)}\nor {_LEVELS['unmeasured']} * {_PODS}",
        f"{_levels(_JOB, of_jobs)}\nand on ({_JOB}) {_PODS}",
        _levels(_JOB, hit | waiting),
    ]
    return combined("max", _JOB, terms)


def _by_job(aggregation: str, record: str, matcher: str = "") -> str:
    jobs = f"topk by ({_POD}) (1, {_PODS})"  # after a restart, a pod whose team has changed has two series
    return f"{aggregation} by ({_JOB}) ({record}{{{POD_FILTERS}{matcher}}} * on ({_POD}) group_left (workload) {jobs})"


def jobs_table(dashboard: str, height: int) -> Panel:
    return Panel(
        "Jobs, the most urgent first",
        dashboard,
        "table",
        "percentunit",
        {
            "What to do": Series(
                _advice(),
                "none",
                states=dict(enumerate(_ADVICE.values())),
                needs="pod:team_gpus_stranded:sum",
                states_without={_LEVELS["unmeasured"]: ("No alert: its use is not recorded", NEUTRAL)},
            ),
            "GPUs held": Series(_by_job("sum", "pod:gpus_requested:sum", ', state="placed"'), "short"),
            "SM activity": _by_job("avg", "holder:gpu_sm_active:ratio"),
            "Any kernel": _by_job("avg", "holder:gpu_utilization:ratio"),
            "Memory": _by_job("max", "holder:gpu_memory_used:ratio"),
        },
        shows="Up to 100 of the chosen jobs, now. A pod that is in no known job has a row of its own. SM activity is "
        "how much of the GPUs works, and Any kernel is what the driver calls utilization. Memory is that of the "
        f"fullest card. Idle GPUs have done next to nothing for 30 minutes. {SHARED_CARDS}",
        good="There is nothing to do.",
        when_bad="Do what the row says. The rows below have the charts, each pod and card, and why a pod waits.",
        columns={
            "cluster": "Cluster",
            "team": HIDDEN if dashboard == "team" else "Team",
            "namespace": "Namespace",
            "workload": "Job",
        },
        no_data="No chosen pod is known to hold or await a GPU",
        width=24,
        height=height,
    )


def job_alerts(dashboard: str, width: int, height: int) -> Panel:
    """The alerts about the chosen pods. The notice of a hardware fault names no pod, so it is found by those it hit."""
    # On a team's dashboard, an alert may be about the whole team.
    own = f"$firing, {POD_FILTERS}" + ("" if dashboard == "team" else ', namespace!=""')
    notices = bracket(severity_of(f'alertstate="firing", alertname="{TEAM_NOTICE}", {_OF_JOBS}'))
    hit = f"last_over_time({HIT}{{{POD_FILTERS}}}[{HIT_MEMORY}])"
    query = first_of([severity_of(own), f"{notices}\nand on (cluster, node, namespace) {hit}"])
    table = alert_table(dashboard, own, {**POD_COLUMNS, "node": "Node"})
    return replace(table, queries={"Severity": Series(query, states=SEVERITIES)}, width=width, height=height)
