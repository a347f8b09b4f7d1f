"""What doctor's checks of kube-state-metrics share: its job, and the causes of a label that it does not show."""

from __future__ import annotations

from typing import Literal

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.model.plain import STATE_METRICS
from fleetgen.packs.doctor.relabeling import absences
from fleetgen.packs.doctor.stacks import by_stack
from fleetgen.spec.sections.plain import plain_settings

ESSENTIAL = (
    "kube_node_status_capacity",
    "kube_node_status_condition",
    "kube_pod_status_phase",
    "kube_pod_container_resource_requests",
)
# Every cluster has series of these too, and the other layers can be examined without them.
EXPECTED = ("kube_node_status_allocatable", "kube_node_spec_unschedulable", "kube_node_created", "kube_pod_created")


def selector(doctor: DoctorContext) -> str:
    """The arguments with which `kubectl` finds kube-state-metrics."""
    plain = plain_settings(doctor.context.cluster)
    name = STATE_METRICS if plain and not plain.kube_state_metrics else "kube-state-metrics"
    return f"-A -l app.kubernetes.io/name={name}"


def arguments(doctor: DoctorContext) -> str:
    """The command that shows kube-state-metrics' flags."""
    return f"`kubectl get deployment {selector(doctor)} -o yaml`"


def not_allowed(doctor: DoctorContext, kind: Literal["labels", "annotations"]) -> Candidate:
    def by_helm(chart_key: str) -> str:
        key = "metricLabelsAllowlist" if kind == "labels" else "metricAnnotationsAllowList"
        return (
            "Install the stack with the output's values, after your own: Helm replaces lists, so a later file's "
            f"`{chart_key}.{key}` replaces the generated one."
        )

    fix = by_stack(
        doctor,
        by_helm("kube-state-metrics"),
        plain="Build again, and follow the README's step on kube-state-metrics or on the manifests.",
        alloy=by_helm("telemetryServices.kube-state-metrics"),
    )
    return Candidate(
        f"The {kind} are not allow-listed.",
        f"`--metric-{kind}-allowlist` in {arguments(doctor)} then lacks them. {fix}",
    )


def scrape_job(doctor: DoctorContext) -> str:
    """The job that scrapes kube-state-metrics, which someone else's stack may call anything."""
    queries = (*ESSENTIAL, *EXPECTED, 'up{job=~".*kube-state-metrics.*"}')
    return next((min(jobs) for query in queries if (jobs := doctor.by("job", f"group by (job) ({query})"))), "")


def perhaps_dropped(doctor: DoctorContext, metric: str) -> list[Candidate]:
    """A relabeling, as a cause, if a metric of labels or annotations has no series and the scrape loses samples.

    Such a metric is described even while nothing is allow-listed, so only the counts of samples can tell.
    """
    if doctor.ask(f"group({metric})"):
        return []
    absence = next(absences(doctor, scrape_job(doctor), [metric]))
    return [] if absence.dropped is False else absence.causes(())
