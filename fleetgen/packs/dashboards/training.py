"""The training dashboard: the ranks of each distributed job, side by side."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, NAMESPACE, TEAM, AlertLimit, Dashboard, Panel, Series, Variable
from fleetgen.packs.allocation.common import WORKLOAD
from fleetgen.packs.sources.training.keys import has_training

_FILTERS = "$cluster, $namespace, $workload"
_OF_CHOSEN_TEAMS = f"and on (cluster, namespace, workload) pod:gpu_workload:info{{{_FILTERS}, $team}}"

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
            audience="Research",
            annotations=f"ALERTS{{$firing, {_FILTERS}}}",
        ),
        Panel(
            "Jobs",
            "training",
            "table",
            "short",
            {
                "Pods": f'count by (cluster, {WORKLOAD}) (pod:gpu_workload:info{{{_FILTERS}, $team, kind!="pod"}})',
                "Whole cards": f"count by (cluster, {WORKLOAD}) (rank:gpu_card:info{{{_FILTERS}}})",
                "Highest draw": Series(f"workload:gpu_power_of_limit:max{{{_FILTERS}}}", "percentunit"),
            },
            shows="The jobs that hold GPUs, by their pods' labels.",
            good="Every job that you expect, with all its pods.",
            when_bad="Give a missing job's pods a label, and name it in `sources.training.job_label`.",
            columns={"cluster": "Cluster", "namespace": "Namespace", "workload": "Job"},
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
        ),
        Panel(
            "Utilization by rank",
            "training",
            "timeseries",
            "percentunit",
            {"{{pod}}": f"bottomk(40, rank:gpu_utilization:ratio{{{_FILTERS}}} {_OF_CHOSEN_TEAMS})"},
            shows="The share of the time in which each pod's cards ran any kernel, polling included.",
            good="The lines of a job move together.",
            when_bad="Follow the runbook of GPUJobRankLate.",
            width=8,
        ),
        Panel(
            "Slow cards",
            "training",
            "timeseries",
            "percentunit",
            {"{{node}} GPU {{gpu}}": f"rank:gpu_clock_of_median:ratio{{{_FILTERS}}} {_OF_CHOSEN_TEAMS}"},
            shows="Cards whose clock is under 95% of their job's median.",
            good="No card is listed, or none for long.",
            when_bad="Follow the runbook of GPUJobStraggler.",
            width=8,
            limits=AlertLimit("GPUJobStraggler", "clock_share", below=True),
            no_data="No card is known to be slow",
        ),
        Panel(
            "Highest draw",
            "training",
            "timeseries",
            "percentunit",
            {"{{workload}}": f"bottomk(20, workload:gpu_power_of_limit:max{{{_FILTERS}}} {_OF_CHOSEN_TEAMS})"},
            shows="The power draw of each job's busiest card, as a share of the card's limit.",
            good="Well above the line.",
            when_bad="Idle power at full utilization means that the job hangs: follow the runbook of GPUJobHung.",
            width=8,
            limits=AlertLimit("GPUJobHung", "power", below=True),
        ),
    ),
    enabled=has_training,
)
