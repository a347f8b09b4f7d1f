"""Generated names, labels and paths. Users' repositories and queries rely on them, so they never change."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from functools import lru_cache

NO_TEAM = "unassigned"
NO_POOL = "undeclared"
UID_LENGTH = 40  # the longest uid that Grafana takes
REMEDIATION_LABEL = "fleetgen/remediation"  # on a node that is under remediation; its value is the next step
RETURNED_LABEL = "fleetgen/returned-time"  # when a remediation last returned the node, in Unix seconds
POD_ANNOTATIONS_METRIC = "kube_pod_annotations"
OUT_OF_SERVICE = "node:gpu_out_of_service:info"
CONDITIONS = "node:gpu_fault_delay_seconds:max"  # the conditions of all alerts that have a remedy
FAULT_GROUP = "node-faults"  # the pack and the rule group of that record
CHECK_PREFIX = "fleetgen-check-"  # how the names of fleetgen's own Jobs and their pods start

# The released rule groups, by the number that their file names start with. Any other group gets 50. The numbers only
# keep those names stable: they do not decide the order of evaluation.
_GROUPS_BY_NUMBER = {
    10: "inventory",
    15: "energy",
    20: "cards",
    22: "capacity",
    25: "holders",
    30: "ledger",
    35: "jobs topology",
    40: "availability",
    45: "slos unmeasured",
    48: "telemetry",
    50: "slo-burn workloads",
    55: "bmc costs fabric faults host inference lustre nfs power scheduler training usage vast",
    56: "usage-activity",
    57: "usage-data",
    58: "usage-nvlink",
    60: FAULT_GROUP,
    70: "custom",
    72: "cooling",
    75: "diagnosis",
    80: "rollups-5m",
    90: "rollups-1h",
    95: "rollup-health",
}
RULE_FILE_NUMBERS = {group: number for number, groups in _GROUPS_BY_NUMBER.items() for group in groups.split()}


def digest(text: str) -> str:
    """A short hash of the text, for use in a name."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@lru_cache(maxsize=1024)
def slug(text: str, limit: int = 63) -> str:
    """The text as a valid name for a file, a uid or a Kubernetes object. If that changes it, a hash is appended."""
    ascii_only = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    plain = re.sub(r"[^a-z0-9]+", "-", ascii_only.lower()).strip("-")
    if plain == text and len(plain) <= limit:
        return plain
    return f"{plain[: limit - 9].rstrip('-')}-{digest(text)}".lstrip("-")


def object_name(*parts: str) -> str:
    """The name of a generated Kubernetes object: `fleetgen-` and the parts."""
    return slug("-".join(("fleetgen", *parts)))


def check_labels(check: str) -> tuple[str, str]:
    """The node labels that hold the verdict, and the Unix time, of an active check's last run."""
    return f"fleetgen/{check}-verdict", f"fleetgen/{check}-time"


def group_name(group: str) -> str:
    return f"fleetgen.{group}"


def group_of(name: str) -> str:
    """The pack's name for the rule group of this name, which may be the fleet's."""
    return name.removeprefix(group_name("")).removesuffix(".fleet")


def slow_group(group: str) -> str:
    """The name of the group for the slow rules of one that also has others."""
    return f"{group}-slow"


def rule_file(group: str) -> str:
    """The name of a rule group's file under `rules/`. A group's slow part comes just after it."""
    whole = group.removesuffix(slow_group(""))
    return f"{RULE_FILE_NUMBERS.get(whole, 50) + (whole != group)}-{group}.yaml"


def dashboard_uid(fleet: str, dashboard: str) -> str:
    return slug(f"{fleet}-{dashboard.replace('/', '-')}", limit=UID_LENGTH)


def folder(cluster: str | None) -> str:
    """The output folder for a cluster's files or, given None, for the files of the whole fleet."""
    return f"clusters/{cluster}" if cluster else "fleet"


@lru_cache(maxsize=1024)
def condition_record(alert: str) -> str:
    """The record that holds the query of an alert with a remedy, such as `condition:gpu_missing:value`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^GPU)", "_", alert)
    return f"condition:{words.lower()}:value"


def runbook_path(alert: str) -> str:
    return f"runbooks/{alert}.md"


@lru_cache(maxsize=1024)
def sanitized(name: str) -> str:
    """A resource or label name as Prometheus exporters write it, with `_` for each special character."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


@lru_cache(maxsize=1024)
def state_label(key: str) -> str:
    """The label under which kube-state-metrics publishes a Kubernetes label."""
    return "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", sanitized(key)).lower()


def state_annotation(key: str) -> str:
    """The label under which kube-state-metrics publishes a Kubernetes annotation."""
    return "annotation_" + state_label(key).removeprefix("label_")


def labels_metric(resource: str) -> str:
    """The metric on which kube-state-metrics publishes the labels of `nodes`, `namespaces` or `pods`."""
    return f"kube_{resource.removesuffix('s')}_labels"


def level_of(record: str) -> str:
    """The first part of a record's `level:metric:operation` name, such as `team`."""
    return record.partition(":")[0]
