"""The least versions of the monitoring stack's components. Each is from that component's own CHANGELOG.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext
from fleetgen.model.storage import STORE_JOB
from fleetgen.packs.doctor.common import detail
from fleetgen.packs.doctor.components import (
    Component,
    LeastVersion,
    Sighting,
    examine_versions,
    from_build_info,
    from_images,
    numbers,
)
from fleetgen.packs.doctor.stacks import by_stack
from fleetgen.promql.text import quote

_UPGRADE = "Upgrade it. The version of kube-prometheus-stack in the output's README brings one that is new enough."
_PLAIN_FILE = LeastVersion(
    "2.53.0",
    "the output's `prometheus.yml` is not tested, and Prometheus may refuse its keys.",
    lambda doctor: doctor.context.cluster.stack.mode == "plain",
)


def _reads(text: str) -> Callable[[DoctorContext], bool]:
    return lambda doctor: any(text in rule.expr for rules in doctor.groups.values() for rule in rules)


def _prometheus(doctor: DoctorContext) -> Iterator[Sighting]:
    yield from (scraped := list(from_build_info(doctor, "prometheus_build_info", f"job!={quote(STORE_JOB)}")))
    version = detail(doctor.server_version)
    if version and numbers(version) and all(sighting.version != version for sighting in scraped):
        yield Sighting(version, "its own API", "")


def _kube_state_metrics(doctor: DoctorContext) -> list[Sighting]:
    """Its build information is on a second port, which the stack does not scrape by default."""
    if built := list(from_build_info(doctor, "kube_state_metrics_build_info")):
        return built
    # A cloud provider or a cost tool may run another copy. Series of nodes name the pod that they were scraped from.
    rows = doctor.ask('group by (namespace, pod) (kube_node_status_capacity{pod!=""})')
    scraped = {f"{row.labels.get('namespace', '')}/{row.labels.get('pod', '')}" for row in rows}
    images = from_images(doctor, "[^/]*kube-state-metrics")
    if tagged := [sighting for sighting in images if not scraped or sighting.subject in scraped]:
        return tagged
    # Before v2.20.0, every pod has a series for each reason that kube-state-metrics knows, mostly at 0.
    listed = doctor.ask("group(kube_pod_status_reason == 0)")
    if listed and not doctor.ask('group(kube_pod_status_reason{reason="SchedulingGated"})'):
        return [Sighting("v2.19.0", "the reasons that `kube_pod_status_reason` lists", "", below=True)]
    return []


COMPONENTS = (
    Component(
        "Prometheus",
        _prometheus,
        (
            LeastVersion("2.42.0", "it does not know `keep_firing_for`, which the alerts use so as not to flap."),
            _PLAIN_FILE,
        ),
        _UPGRADE,
    ),
    Component(
        "prometheus-operator",
        lambda doctor: from_build_info(doctor, "prometheus_operator_build_info"),
        (
            LeastVersion("0.66.0", "a PrometheusRule has no `keep_firing_for`, so the API server refuses the alerts."),
            LeastVersion(
                "0.73.0",
                "a scrape class has no `relabelings`, so the stack's own series lack the label `cluster`.",
                lambda doctor: doctor.context.cluster.stack.managed,
            ),
        ),
        _UPGRADE,
    ),
    Component(
        "kube-state-metrics",
        _kube_state_metrics,
        (
            LeastVersion(
                "v2.0.0",
                "it has no `--metric-labels-allowlist`, and does not give init containers' requests, so their GPUs "
                "are not counted.",
            ),
            LeastVersion(
                "v2.19.0",
                "`kube_pod_status_reason` has no reason `SchedulingGated`, so a pod that waits in a queue behind a "
                "scheduling gate looks like one that fits on no node, and may raise `GPUPodUnschedulable`.",
                _reads("SchedulingGated"),
            ),
        ),
        _UPGRADE,
    ),
)


def _of_the_stack(doctor: DoctorContext) -> Sequence[Component]:
    """The components that the cluster's stack has."""
    prometheus, _, state_metrics = (replace(component, upgrade="Upgrade it.") for component in COMPONENTS)
    return by_stack(doctor, [*COMPONENTS], plain=[prometheus, state_metrics], alloy=[state_metrics])


PACK = Pack(
    "doctor-versions", (DoctorCheck("versions", 45, lambda doctor: examine_versions(doctor, _of_the_stack(doctor))),)
)
