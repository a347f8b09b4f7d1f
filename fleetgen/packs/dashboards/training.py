"""The training dashboard: the ranks of each distributed job, side by side."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import (
    CLUSTER,
    CRITICAL,
    GOOD,
    NAMESPACE,
    NEUTRAL,
    TEAM,
    WARNING,
    AlertLimit,
    Dashboard,
    Panel,
    Series,
    Variable,
)
from fleetgen.model.pages import HIT
from fleetgen.packs.allocation.common import WORKLOAD
from fleetgen.packs.sources.training.keys import has_training
from fleetgen.promql.text import first_of

_FILTERS = "$cluster, $namespace, $workload"
_OF_CHOSEN_TEAMS = "and on (cluster, namespace) namespace:gpu_team:info{$cluster, $team, $namespace}"
_JOB, _PODS = f"cluster, {WORKLOAD}", f'pod:gpu_workload:info{{{_FILTERS}, $team, kind!="pod"}}'
_POINTS = 200


def _alert(name: str) -> str:
    return f'ALERTS{{alertstate="firing", alertname="{name}", {_FILTERS}, $team}}'


def _hit(effect: str) -> str:
    return f'{HIT}{{{_FILTERS}, $team, effect="{effect}"}} and on ({_JOB}) {_PODS}'


# Each finding's words and colour, and a query for the jobs that have it. A job shows the last that it has.
_FINDINGS = {
    ("Nothing found", GOOD): _PODS,
    ("A rank is not measured", NEUTRAL): f"{_PODS} unless on ({_JOB}, pod) rank:gpu_utilization:ratio{{{_FILTERS}}}",
    ("A rank is late", WARNING): _alert("GPUJobRankLate"),
    ("Slowed by its hardware", WARNING): _hit("slows"),
    ("A slow card holds it back", WARNING): _alert("GPUJobStraggler"),
    ("It seems to hang", CRITICAL): _alert("GPUJobHung"),
    ("Hit by a hardware fault", CRITICAL): _hit("breaks"),
}


def _finding() -> str:
    levels = [f"{level} * group by ({_JOB}) ({jobs})" for level, jobs in enumerate(_FINDINGS.values())]
    return first_of(levels[::-1])


PACK = Pack(
    "training-dashboard",
    (
        Dashboard(
            "training",
            "Training jobs",
            "Does one rank hold a job back, or does the job hang?",
            variables=(
                CLUSTER,
                TEAM,
                NAMESPACE,
                Variable(
                    "workload", "workload", "Job", 'pod:gpu_workload:info{$cluster, $team, $namespace, kind!="pod"}'
                ),
            ),
            open_sections=(),
            audience="Research",
            annotations=f'ALERTS{{$firing, {_FILTERS}, $team, workload!=""}}',
        ),
        Panel(
            "Jobs, the worst first",
            "training",
            "table",
            "percentunit",
            {
                "Finding": Series(_finding(), "none", states=dict(enumerate(_FINDINGS))),
                "Pods": Series(f"count by ({_JOB}) ({_PODS})", "short"),
                "Whole cards": Series(f"count by ({_JOB}) (rank:gpu_card:info{{{_FILTERS}}})", "short"),
                "Least utilized rank": f"min by ({_JOB}) (rank:gpu_utilization:ratio{{{_FILTERS}}})",
                "Power, of its limit": f"workload:gpu_power_of_limit:max{{{_FILTERS}}}",
            },
            shows="The jobs that hold GPUs, by their pods' labels, with the worst that is known of each. The power is "
            "that of the job's busiest card: idle power at full utilization means that a job hangs. A rank is measured "
            "only on whole cards that report.",
            good="Every job that you expect is there, with all its pods, and nothing is found.",
            when_bad="The row Ranks names the pod that the others wait for. Give a missing job's pods a label, and "
            "name it in `sources.training.job_label`.",
            columns={"cluster": "Cluster", "namespace": "Namespace", "workload": "Job"},
            no_data="No pod that holds GPUs is known to be in a job",
            width=24,
            height=7,
        ),
        Panel(
            "Ranks",
            "training",
            "table",
            "percentunit",
            {"Utilization": f"rank:gpu_utilization:ratio{{{_FILTERS}}} {_OF_CHOSEN_TEAMS}"},
            shows="Each job's pods and their nodes, the least utilized first.",
            good="Alike within a job.",
            when_bad="The least utilized pod is the one that the others wait for.",
            columns={"cluster": "Cluster", "namespace": "Namespace", "workload": "Job", "pod": "Pod", "node": "Node"},
            lowest_first=True,
            section="Ranks",
            width=24,
        ),
        Panel(
            "Utilization by rank",
            "training",
            "timeseries",
            "percentunit",
            {"{{pod}}": f"bottomk(10, rank:gpu_utilization:ratio{{{_FILTERS}}} {_OF_CHOSEN_TEAMS})"},
            shows="The share of the time in which each pod's cards ran any kernel, polling included, for the 10 least "
            "utilized pods.",
            good="The lines of a job move together.",
            when_bad="Follow the runbook of GPUJobRankLate.",
            width=8,
            points=_POINTS,
        ),
        Panel(
            "Slow cards: clock, of the job's median",
            "training",
            "timeseries",
            "percentunit",
            {"{{node}} GPU {{gpu}}": f"bottomk(10, rank:gpu_clock_of_median:ratio{{{_FILTERS}}} {_OF_CHOSEN_TEAMS})"},
            shows="Up to 10 cards whose clock is under 95% of their job's median.",
            good="No card is listed, or none for long.",
            when_bad="Follow the runbook of GPUJobStraggler.",
            width=8,
            points=_POINTS,
            limits=AlertLimit("GPUJobStraggler", "clock_share", below=True),
            no_data="No card is known to be slow",
        ),
        Panel(
            "Busiest card: power, of its limit",
            "training",
            "timeseries",
            "percentunit",
            {"{{workload}}": f"bottomk(10, workload:gpu_power_of_limit:max{{{_FILTERS}}} {_OF_CHOSEN_TEAMS})"},
            shows="The power draw of each job's busiest card, as a share of its limit, for the 10 lowest jobs.",
            good="Well above the line.",
            when_bad="Idle power at full utilization means that the job hangs: follow the runbook of GPUJobHung.",
            width=8,
            points=_POINTS,
            limits=AlertLimit("GPUJobHung", "power", below=True),
        ),
    ),
    enabled=has_training,
)
