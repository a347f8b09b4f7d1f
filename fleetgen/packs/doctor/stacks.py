"""The causes and fixes that depend on a cluster's stack: how it is given its scrapes, rules and remote writes."""

from __future__ import annotations

from typing import TypeVar

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.model.plain import PROMETHEUS_FILE
from fleetgen.spec.sections.alloy import COLLECTOR

T = TypeVar("T")

OTHER_JOB = (
    f"This scrape is not the job in the output's `{PROMETHEUS_FILE}`, which gives its targets no `pod`. Use that one "
    "as it is, and remove the other."
)


def by_stack(doctor: DoctorContext, kube_prometheus: T, *, plain: T, alloy: T) -> T:
    """The one of the three that suits the cluster's stack."""
    return {"plain": plain, "alloy": alloy}.get(doctor.context.cluster.stack.mode, kube_prometheus)


def not_configured(job: str) -> Candidate:
    """Why a `plain` Prometheus does not have one of the output's jobs."""
    return Candidate(
        f"Prometheus does not run with the output's `{PROMETHEUS_FILE}`.",
        f"Its page Status > Configuration then lacks the job `{job}`. Give it that file, and send it a SIGHUP.",
    )


def may_not_discover(doctor: DoctorContext) -> Candidate:
    """Why a job of a `plain` Prometheus finds nothing, whatever runs."""
    return Candidate(
        "The API server refuses Prometheus' discovery.",
        "Prometheus' log then says `forbidden` or `Unauthorized`. Apply the output's manifests, and see that it runs "
        f"as the service account in `{doctor.context.cluster.stack.namespace}` that they bind.",
    )


def not_collected(doctor: DoctorContext) -> Candidate:
    """Why nothing of a target reaches the store of an `alloy` cluster."""
    pods = f"-n {doctor.context.cluster.stack.namespace} -l app.kubernetes.io/name={COLLECTOR}"
    return Candidate(
        "Alloy does not scrape it, or cannot send.",
        f"`kubectl logs {pods}` then says why. Install the output's values, and apply its manifests.",
    )


def why_no_target(doctor: DoctorContext, job: str, unselected: Candidate) -> list[Candidate]:
    """Why a source that runs is no target. `unselected` is the cause where the Prometheus operator runs."""
    plain = [not_configured(job), may_not_discover(doctor)]
    return by_stack(doctor, [unselected], plain=plain, alloy=[not_collected(doctor)])
