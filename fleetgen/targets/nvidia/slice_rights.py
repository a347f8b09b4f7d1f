"""The right to read ResourceSlices, which the GPU Operator gives its exporter only in DRA mode."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import Artifact, Manifest, Step, manifests_folder
from fleetgen.targets.kubernetes import kube_object
from fleetgen.vendors.nvidia.exporter.claims import OPERATOR_APP
from fleetgen.vendors.nvidia.vendor import dcgm_settings

_RBAC = "rbac.authorization.k8s.io"
_FILE = "dcgm-exporter-rights.yaml"


def slice_rights(cluster: ClusterPlan) -> Iterator[Artifact]:
    exporter = dcgm_settings(cluster.context.cluster)
    if exporter.install != "operator" or exporter.dra_mode or not exporter.names_claim_holders:
        return
    name = names.object_name("dcgm-exporter-resourceslices")
    rule = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceslices"], "verbs": ["get", "list", "watch"]}
    role = kube_object(f"{_RBAC}/v1", "ClusterRole", name, None, {}, rules=[rule])
    binding = kube_object(
        f"{_RBAC}/v1",
        "ClusterRoleBinding",
        name,
        None,
        {},
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": OPERATOR_APP, "namespace": exporter.namespace}],
    )
    yield Manifest(cluster.name, _FILE, (role, binding))
    yield Step(
        cluster.name,
        29,
        "Let dcgm-exporter read ResourceSlices",
        "Do this before the next step, whose values have the exporter name the pods of claims. Without this right, "
        "the exporter would not start on any node.",
        (f"kubectl apply -f {names.folder(cluster.name)}/manifests/{_FILE}",),
        applies={manifests_folder(cluster.name): cluster.context.cluster.stack.namespace},
    )
