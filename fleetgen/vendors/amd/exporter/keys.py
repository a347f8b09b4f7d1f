"""The spec keys `amd_gpu_operator` and `amd_exporter`, which say how AMD's exporter runs in a cluster."""

from __future__ import annotations

from fleetgen.spec import schema as s
from fleetgen.spec.keys import labels, values_keys
from fleetgen.spec.schema import Schema
from fleetgen.vendors.amd.exporter.settings import DEFAULT_DEVICE_CONFIG, TESTED_VERSION


def _version(description: str) -> Schema:
    return s.text(
        description, pattern=r"^v?[0-9]{1,4}(\.[0-9]{1,4}){2,3}$", shape=f"a version, such as `{TESTED_VERSION}`"
    )


_OPERATOR = {
    "version": _version(f"The version of the operator's chart. A new install gets {TESTED_VERSION}, the tested one."),
    "namespace": s.dns_label("The namespace that the operator runs in.", "kube-amd-gpu"),
    "device_config": s.dns_label(
        "The name of the DeviceConfig that runs the exporter, if you made your own.", DEFAULT_DEVICE_CONFIG
    ),
    **values_keys("AMD's GPU Operator"),
}
_EXPORTER = {
    "install": s.choice(
        "What installs the exporter: AMD's GPU Operator, the exporter's own chart, or someone else. "
        "An `existing` exporter is only scraped.",
        ("operator", "chart", "existing"),
        "operator",
    ),
    "version": _version(f"With `chart`: the chart's version. The default is {TESTED_VERSION}."),
    "namespace": s.dns_label("With `chart` or `existing`: the exporter's namespace. The default is the operator's."),
    "selector": labels(
        "With `existing`: the labels of the exporter's Service. The default is those that the operator gives it."
    ),
    "port": s.text(
        "With `existing`: the name of the port on the exporter's Service, or the container's port number. "
        "The default is the operator's, `exporter-port`. The exporter's own chart calls it `http`.",
        pattern=r"^([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|(?=.*[a-z])[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)$",
        shape="a port's name or number",
    )
    | {"type": ["string", "integer"]},
    "config": s.line(
        "The `config.json` that the exporter runs with now, relative to the spec. "
        "The generated one keeps its prefix, fields, labels and health thresholds."
    ),
    **values_keys("the chart of AMD's exporter"),
}

CLUSTER_KEYS = {
    "amd_gpu_operator": s.record("AMD's GPU Operator in this cluster.", _OPERATOR),
    "amd_exporter": s.record("AMD's device-metrics-exporter in this cluster.", _EXPORTER),
}
