"""The spec keys `gpu_operator` and `exporter`, which say how dcgm-exporter runs in a cluster."""

from __future__ import annotations

from fleetgen.spec import schema as s
from fleetgen.spec.keys import labels, values_keys
from fleetgen.vendors.nvidia.exporter.settings import EXPORTER_CHART_VERSION, OPERATOR_CHART
from fleetgen.vendors.nvidia.exporter.versions import TESTED_OPERATORS

# The rules take every target of the job for an exporter, so a general job such as `kubernetes-pods` will not do.
JOB_PATTERN = r"^[A-Za-z0-9_./-]{0,60}dcgm[A-Za-z0-9_./-]{0,60}$"

_EXPORTER = {
    "install": s.choice(
        "What installs the exporter: the GPU Operator, NVIDIA's own chart, or someone else. "
        "An `existing` exporter is only scraped.",
        ("operator", "chart", "existing"),
        "operator",
    ),
    "version": s.text(
        f"With `chart` (default {EXPORTER_CHART_VERSION}) or `existing`: the exporter's version, or its image's tag.",
        pattern=r"^([0-9]{1,4}(\.[0-9]{1,4}){2}-)?[0-9]{1,4}(\.[0-9]{1,4}){2}(-[a-z][a-z0-9.-]*)?$",
        shape="a version such as `4.8.2`, or a tag such as `4.5.3-4.8.2-distroless`",
    ),
    "namespace": s.dns_label(
        "With `chart` (default `dcgm-exporter`) or `existing` (default: the operator's): the exporter's namespace."
    ),
    "selector": labels(
        "With `existing`: the labels of the exporter's Service. The default is `app: nvidia-dcgm-exporter` "
        "and, beside a `dra` pool, also `app: nvidia-dcgm-exporter-dra`."
    ),
    "port": s.text(
        "With `existing`: the name of the port on the exporter's Service (default `gpu-metrics`), "
        "or the container's port number.",
        pattern=r"^([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|(?=.*[a-z])[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)$",
        shape="a port's name or number",
    )
    | {"type": ["string", "integer"]},
    "counters": s.line(
        "The counters file that the exporter runs with now, relative to the spec. The default is NVIDIA's."
    ),
    "keep_fields": s.boolean(
        "Whether to keep the fields that the exporter publishes now, even if no generated rule reads them. "
        "By default they are kept on an existing stack, "
        "and where you give counters of your own for the operator or the chart."
    ),
    "extra_fields": s.one_or_more(
        "With `operator` or `chart`: more fields to publish and store, for queries that are not in the spec.",
        s.text(pattern=r"^[A-Za-z0-9_]+$", shape="a field's name, such as `DCGM_FI_DEV_MEMORY_TEMP`"),
    ),
    "job": s.text(
        "The `job` label of the generated scrape, if your queries select another than that of the monitor it replaces. "
        "No other scrape may have this job.",
        pattern=JOB_PATTERN,
        shape="a job's name that has `dcgm` in it",
    ),
    "keep_exported_labels": s.boolean(
        "Whether the pod that holds a card is also in `exported_namespace`, `exported_pod` and `exported_container`. "
        "By default it is on an existing stack, unless another monitor already gives those labels."
    ),
    "scraped_elsewhere": s.boolean(
        "Whether a monitor of yours also scrapes the exporter into the same Prometheus. "
        "By default, only if both the exporter and the stack are `existing`."
    ),
    "virtual_gpus": s.boolean(
        "Whether the exporter names every pod on a shared card (`KUBERNETES_VIRTUAL_GPUS`). "
        "By default it does where a pool has the device plugin's `sharing`, unless the exporter is `existing`."
    ),
    "device_plugin": s.choice(
        "Whose device plugin hands out the cards. "
        "The default is `gke` if a pool selects a `cloud.google.com/` label, "
        "and the GPU Operator is absent or has its own plugin switched off.",
        ("nvidia", "gke"),
    ),
    **values_keys("NVIDIA's dcgm-exporter chart"),
}

CLUSTER_KEYS = {
    "gpu_operator": s.record(
        "NVIDIA's GPU Operator in this cluster.",
        {
            "version": s.text(
                f"The operator's exact version. Tested: {', '.join(TESTED_OPERATORS)}. "
                "Without it, the output suits all of those.",
                pattern=r"^v?[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]{1,4})?$",
                shape="a version, such as `v26.7.0`",
            ),
            "namespace": s.dns_label("The namespace that the operator runs in.", "gpu-operator"),
            **values_keys(OPERATOR_CHART),
        },
    ),
    "exporter": s.record("dcgm-exporter in this cluster.", _EXPORTER),
}
