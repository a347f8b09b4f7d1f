"""The least rights that `fleetgen remediate --apply` and `fleetgen diag` need. No install step applies them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen import names
from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.diagnostics import DIAGNOSTICS
from fleetgen.targets.artifacts import Artifact, Data, Note, OptionalObjects

_NAME = names.object_name("remediate")
_RBAC = "rbac.authorization.k8s.io"
_FILE = "optional/remediation-rights.yaml"


def _rule(group: str, resource: str, *verbs: str) -> Data:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


def _of_the_cluster() -> list[Data]:
    return [
        _rule("", "nodes", "get", "list", "patch"),
        _rule("", "pods", "list"),
        _rule("", "pods/eviction", "create"),
        _rule("resource.k8s.io", "resourceclaims", "get"),  # to see whether a claim holds a GPU
    ]


def _of_the_checks() -> list[Data]:
    return [
        _rule("batch", "jobs", "get", "create", "delete"),
        _rule("", "pods", "get"),
        _rule("", "pods/log", "get"),
        _rule("", "events", "list"),  # to see why a Job has no pod
        _rule("resource.k8s.io", "resourceclaimtemplates", "create"),
    ]


def artifacts(plan: Plan, usual_namespace: Callable[[Cluster], str | None]) -> Iterator[Artifact]:
    """`usual_namespace` is where a cluster's checks run unless the spec says otherwise, if it can have any."""
    for cluster in plan.fleet.clusters:
        rules = {"default": [_rule("", "events", "create")]}  # a node's Events are kept there
        if usual := usual_namespace(cluster):
            common = {"namespace": usual, **DIAGNOSTICS.of(plan.fleet), **DIAGNOSTICS.of(cluster)}
            for namespace in sorted({str({**common, **DIAGNOSTICS.of(pool)}["namespace"]) for pool in cluster.pools}):
                rules.setdefault(namespace, []).extend(_of_the_checks())
        account = {"kind": "ServiceAccount", "name": _NAME, "namespace": cluster.stack.namespace}
        objects = [_object("v1", "ServiceAccount", cluster.stack.namespace)]
        for scope, its_rules in [(None, _of_the_cluster()), *rules.items()]:
            kind = "Role" if scope else "ClusterRole"
            binding = {"roleRef": {"apiGroup": _RBAC, "kind": kind, "name": _NAME}, "subjects": [account]}
            objects.append(_object(f"{_RBAC}/v1", kind, scope) | {"rules": its_rules})
            objects.append(_object(f"{_RBAC}/v1", f"{kind}Binding", scope) | binding)
        yield OptionalObjects(f"{names.folder(cluster.name)}/{_FILE}", tuple(objects))
    folder = names.folder(plan.fleet.clusters[0].name if len(plan.fleet.clusters) == 1 else "CLUSTER")
    yield Note(
        "Rights for repairs",
        f"No step above installs these. The service account `{_NAME}` gets what `fleetgen remediate --apply` and "
        "`fleetgen diag` need: it can cordon any node, evict any pod, and start privileged Jobs in the checks' "
        f"namespace, so guard it as you guard the nodes. `kubectl delete -f` removes it again.\n\n"
        f"```sh\nkubectl apply --server-side -f {folder}/{_FILE}\n```",
    )


def _object(api_version: str, kind: str, namespace: str | None) -> Data:
    """It lacks the label of the installed objects, by which the README's pruning would delete it."""
    metadata = {"name": _NAME, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}
