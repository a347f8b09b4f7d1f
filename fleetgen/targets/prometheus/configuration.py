"""Renders planned scrapes and remote writes as a Prometheus' own configuration has them.

Service discovery, addresses and credentials are left to the caller.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fleetgen.durations import format_duration
from fleetgen.model.scrapes import Pods, Relabel, Services
from fleetgen.plan.remote_write import RemoteWrite
from fleetgen.plan.scrapes import PlannedScrape

# What Kubernetes' service discovery calls the labels that a source may want on its targets.
DISCOVERED = {
    "namespace": "__meta_kubernetes_namespace",
    "service": "__meta_kubernetes_service_name",
    "pod": "__meta_kubernetes_pod_name",
    "container": "__meta_kubernetes_pod_container_name",
}


def scrape_config(scrape: PlannedScrape) -> dict[str, Any]:
    wanted = scrape.source.target_labels if isinstance(scrape.declared.discovery, Services | Pods) else ()
    copies = (Relabel.copy(discovered, label) for label, discovered in DISCOVERED.items() if label in wanted)
    return {
        "job_name": scrape.object_name,
        "honor_labels": False,
        "scrape_interval": format_duration(scrape.interval),
        "scrape_timeout": format_duration(scrape.timeout),
        "sample_limit": scrape.declared.sample_limit,
        "relabel_configs": relabel_configs([*copies, *scrape.relabelings]),
        "metric_relabel_configs": relabel_configs(scrape.metric_relabelings),
    }


def remote_write_config(write: RemoteWrite) -> dict[str, Any]:
    return {"name": write.name, "write_relabel_configs": relabel_configs(write.relabelings)}


def relabel_configs(steps: Iterable[Relabel]) -> list[dict[str, Any]]:
    return [step.settings() for step in steps]
