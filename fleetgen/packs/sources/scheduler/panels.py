"""The queues' panels on the platform dashboard."""

from __future__ import annotations

from fleetgen.model.dashboards import Panel, Series

PANELS = (
    Panel(
        "Queues",
        "platform",
        "table",
        "short",
        {
            "GPUs in use": "queue:gpus_used:sum{$cluster}",
            "Quota": "queue:gpus_quota:sum{$cluster}",
            "Jobs waiting": "queue:jobs_pending:sum{$cluster}",
            "Recent wait": Series("queue:admission_wait_seconds:mean1h{$cluster}", "s"),
        },
        shows="Each queue's GPUs in use, quota and waiting jobs. The wait is the mean of the jobs admitted in "
        "the last hour.",
        good="Jobs wait only where the quota is in use.",
        when_bad="Follow the runbook of GPUQueueStalled.",
        section="Queues",
        width=24,
        columns={"cluster": "Cluster", "scheduler": "Scheduler", "queue": "Queue"},
    ),
    Panel(
        "Who is waiting",
        "platform",
        "table",
        "s",
        {"Waiting for": "pod:gpu_wait_seconds:max{$cluster}"},
        shows="Pods that wait for GPUs, the oldest first. A job that Kueue has suspended has no pods yet.",
        good="No pod waits for more than some minutes.",
        when_bad="Compare the GPUs in use in the pod's queue with that queue's quota.",
        section="Queues",
        width=24,
        columns={"cluster": "Cluster", "queue": "Queue", "team": "Team", "namespace": "Namespace", "pod": "Pod"},
        no_data="No pod is known to wait",
    ),
)
