"""The steps that apply the manifests and check the result."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.targets.artifacts import Artifact, Step, manifests_folder
from fleetgen.targets.kubernetes import create_namespace
from fleetgen.targets.readme.check import check_step
from fleetgen.targets.readme.sources import sources_step


def artifacts(plan: Plan, cluster: ClusterPlan) -> Iterator[Artifact]:
    own = cluster.context.cluster
    yield from sources_step(cluster)
    text = "They give Prometheus the right to list pods and Services in every namespace"
    text += (
        "." if PLAIN.of(own).kube_state_metrics else ", and run kube-state-metrics with the flags that the rules need."
    )
    apply = f"kubectl apply --server-side --namespace {own.stack.namespace} -k {manifests_folder(cluster.name)}"
    yield Step(
        cluster.name,
        40,
        "Apply the manifests",
        text,
        (create_namespace(own.stack.namespace), apply),
        applies={manifests_folder(cluster.name): own.stack.namespace},
    )
    yield check_step(own, "in your Prometheus")
