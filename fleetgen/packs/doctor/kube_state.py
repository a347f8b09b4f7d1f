"""What doctor's checks of kube-state-metrics share: its job, and the causes of a label that it does not show."""

from __future__ import annotations

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.relabeling import absences

ESSENTIAL = (
    "kube_node_status_capacity",
    "kube_node_status_condition",
    "kube_pod_status_phase",
    "kube_pod_container_resource_requests",
)
# Every cluster has series of these too, and the other layers can be examined without them.
EXPECTED = ("kube_node_status_allocatable", "kube_node_spec_unschedulable", "kube_node_created", "kube_pod_created")
ARGUMENTS = "`kubectl get deployment -A -l app.kubernetes.io/name=kube-state-metrics -o yaml`"


def _not_allowed(kind: str, key: str) -> Candidate:
    return Candidate(
        f"The {kind} are not allow-listed.",
        f"`--metric-{kind}-allowlist` in {ARGUMENTS} then lacks them. Install the stack with the output's values, "
        f"after your own: Helm replaces lists, so a later file's `kube-state-metrics.{key}` replaces the "
        "generated one.",
    )


LABELS_NOT_ALLOWED = _not_allowed("labels", "metricLabelsAllowlist")
ANNOTATIONS_NOT_ALLOWED = _not_allowed("annotations", "metricAnnotationsAllowList")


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
