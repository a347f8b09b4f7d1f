"""The spec keys `gpu_operator` and `exporter`, which say how dcgm-exporter runs in a cluster."""

from __future__ import annotations

from fleetgen.spec import schema as s
from fleetgen.spec.keys import labels, values_keys
from fleetgen.vendors.nvidia.exporter.settings import EXPORTER_CHART_VERSION, OPERATOR_CHART
from fleetgen.vendors.nvidia.exporter.versions import TESTED_OPERATORS

_EXPORTER = {
    "install": s.choice(
        "What installs it: the GPU Operator, NVIDIA's own chart, or somebody else, whose exporter is only scraped.",
        ("operator", "chart", "existing"),
        "operator",
    ),
    "version": s.text(
        f"With `chart` (default {EXPORTER_CHART_VERSION}) or `existing`: its version, or its image's tag.",
        pattern=r"^([0-9]{1,4}(\.[0-9]{1,4}){2}-)?[0-9]{1,4}(\.[0-9]{1,4}){2}(-[a-z][a-z0-9.-]*)?$",
        shape="a version such as `4.8.2`, or a tag such as `4.5.3-4.8.2-distroless`",
    ),
    "namespace": s.dns_label("With `chart` (default `dcgm-exporter`) or `existing` (the operator's): where it runs."),
    "selector": labels("With `existing`: its Service's labels. The default is `app: nvidia-dcgm-exporter`."),
    "port": s.text(
        "With `existing`: the name of that Service's port (default `gpu-metrics`), or the container's port number.",
        pattern=r"^([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|(?=.*[a-z])[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)$",
        shape="a port's name or number",
    )
    | {"type": ["string", "integer"]},
    "counters": s.line("The counters file that it runs with now, relative to the spec. The default is NVIDIA's."),
    "keep_fields": s.boolean(
        "Whether the fields that it publishes now stay, though no rule reads them. By default they do on an existing "
        "stack, and where you give counters of your own for the operator or the chart."
    ),
    "keep_exported_labels": s.boolean(
        "Whether a card's holder is also in `exported_namespace`, `exported_pod` and `exported_container`. By default "
        "it is on an existing stack, unless another monitor gives those."
    ),
    "scraped_elsewhere": s.boolean(
        "Whether a monitor of yours goes on scraping it into the same Prometheus. By default, only if both the "
        "exporter and the stack are `existing`."
    ),
    "virtual_gpus": s.boolean(
        "Whether it names every pod on a shared card (`KUBERNETES_VIRTUAL_GPUS`). By default it does where a pool "
        "has `sharing`, unless it is `existing`."
    ),
    "device_plugin": s.choice(
        "Whose device plugin hands out the cards. The default is `gke` if a pool selects a `cloud.google.com/` label "
        "and there is no GPU Operator, or its values switch its own plugin off.",
        ("nvidia", "gke"),
    ),
    **values_keys("NVIDIA's dcgm-exporter chart"),
}

CLUSTER_KEYS = {
    "gpu_operator": s.record(
        "NVIDIA's GPU Operator in this cluster.",
        {
            "version": s.text(
                f"Its exact version. Tested: {', '.join(TESTED_OPERATORS)}. Without it, the output suits all of those.",
                pattern=r"^v?[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]{1,4})?$",
                shape="a version, such as `v26.7.0`",
            ),
            "namespace": s.dns_label("Where it runs.", "gpu-operator"),
            **values_keys(OPERATOR_CHART),
        },
    ),
    "exporter": s.record("dcgm-exporter in this cluster.", _EXPORTER),
}
