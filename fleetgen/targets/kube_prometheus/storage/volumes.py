"""The volumes that an output claims: which of them a fleet has outgrown, and the commands that grow them.

A claim template never follows the fleet's size. Kubernetes refuses a change to a StatefulSet's template, and resizes no
claim after one. So a volume grows by a change to its claim.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.budget.cost import ClusterCost, CostEstimate, estimate_cost
from fleetgen.budget.sizing import Sizing, with_room
from fleetgen.dataclass import dataclass
from fleetgen.model.storage import hub_clusters
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.budgets import BUDGETS, volume_key
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Artifact, Deployment, Note, Step, listed
from fleetgen.targets.kube_prometheus.scope import installs_fleet
from fleetgen.targets.merge import value_at

SMALL_CLAIM = Check(
    "budget/small-claim", "A claim does not grow with the fleet, and a server stops when it is full.", warning=True
)

HEADING = "Volumes"
GROW_STEP = "Grow the volumes"
REPLACE_STEP = "Make way for Thanos' StatefulSets"

_STORAGE = "prometheus.prometheusSpec.storageSpec"
_OF_PROMETHEUS = "operator.prometheus.io/name"
# The API server writes a size in its largest whole unit. A size in a unit that is not listed here is left alone.
_GROW = """\
grow() {{ # enlarges each claim that has the label $1 and is smaller than $2 GiB
  kubectl get pvc --namespace {namespace} --selector "$1" --no-headers \\
    -o custom-columns=NAME:.metadata.name,SIZE:.spec.resources.requests.storage |
    awk -v label="$1" -v gib="$2" '($2 ~ /Gi$/ && $2 + 0 < gib) || ($2 ~ /Ti$/ && $2 * 1024 < gib) {{ print $1 }}
      END {{ if (!NR) print "No claim has the label " label " yet. Run this again." | "cat >&2" }}' |
    xargs -r kubectl patch pvc --namespace {namespace} \\
      --patch '{{"spec": {{"resources": {{"requests": {{"storage": "'"$2"'Gi"}}}}}}}}'
}}"""
_TEMPLATES = (
    "A claim template has the size in `budgets.volumes_gib`, or else a default. It stays the same as the fleet grows, "
    "and a claim that exists keeps its size and storage class whatever the template says. To give a server a smaller "
    "claim or another class, apply the output, delete the claim with `--wait=false`, and delete its pod. That loses "
    "what the claim holds: nothing for Thanos' store and compactor, which work from the bucket, but history for the "
    "others. To keep that, restore a snapshot into a claim of the same name."
)


@dataclass(frozen=True)
class Volume:
    """The volume of one server in one cluster."""

    cluster: Cluster
    server: str  # the name of its Prometheus, ThanosRuler or StatefulSet
    selector: str  # a label of its claims, which the StatefulSet controller copies from its own selector
    sizing: Sizing
    by_operator: bool = True  # the operator makes its StatefulSet, and replaces that when the template changes

    @property
    def key(self) -> str:
        """The spec's key that sets its size."""
        return f"budgets.volumes_gib.{volume_key(self.sizing.tier)}"

    @property
    def outgrown(self) -> bool:
        """Whether a claim that is made from its template must be enlarged."""
        return self.sizing.volume_gib > self.sizing.claim_gib


def volumes(plan: Plan, estimate: CostEstimate, deployment: Deployment) -> list[Volume]:
    """The volumes that fleetgen sizes. One that the user's own values size or replace is not among them."""
    found: list[Volume] = []
    for cost in estimate.clusters:
        cluster = cost.plan.context.cluster
        found += _of_the_stack(cost, deployment)
        if installs_fleet(plan.fleet) and cluster in hub_clusters(plan.fleet):
            found += (_of_tier(cluster, estimate.largest(tier)) for tier, own in cost.tiers.items() if own.claim_gib)
    return found


def _of_the_stack(cost: ClusterCost, deployment: Deployment) -> Iterator[Volume]:
    cluster = cost.plan.context.cluster
    own = ("emptyDir", "ephemeral", "volumeClaimTemplate.spec.resources.requests.storage")
    if cluster.stack.managed and not any(cluster.stack.raw.last(f"{_STORAGE}.{key}") for key in own):
        short = value_at(deployment.values[cluster.name, STACK_CHART], "cleanPrometheusOperatorObjectNames")
        name = cluster.stack.service_prefix + ("" if short else "-prometheus")
        yield Volume(cluster, name, f"{_OF_PROMETHEUS}={name}", cost.raw)


def _of_tier(cluster: Cluster, sizing: Sizing) -> Volume:
    name = names.object_name(*sizing.tier.split())
    if sizing.tier == "thanos ruler":
        return Volume(cluster, name, f"thanos-ruler={name}", sizing)
    if sizing.tier.startswith("thanos"):
        return Volume(cluster, name, f"app.kubernetes.io/name={name}", sizing, by_operator=False)
    return Volume(cluster, name, f"{_OF_PROMETHEUS}={name}", sizing)


def review(plan: Plan, deployment: Deployment) -> Iterator[Artifact]:
    if not (every := volumes(plan, estimate_cost(plan), deployment)):
        return
    yield Note(HEADING, _TEMPLATES)
    given = BUDGETS.of(plan.fleet).volumes_gib
    for cluster in plan.fleet.clusters:
        if not (here := [volume for volume in every if volume.cluster is cluster]):
            continue
        yield Note(HEADING, _listing(cluster, here))
        yield from (_too_small(plan, v, every) for v in here if v.sizing.needed_gib > v.sizing.claim_gib)
        if own := [volume for volume in here if not volume.by_operator]:
            yield _replace_step(cluster, own)
        # A size in the spec may have been raised since the claim was made, and Prometheus' limit rises with it.
        if may_be_small := [volume for volume in here if volume.outgrown or volume.sizing.tier in given]:
            yield _grow_step(cluster, may_be_small)


def _grow_step(cluster: Cluster, chosen: Sequence[Volume]) -> Step:
    text = "A claim keeps the size that it was made with, so this enlarges each one that is too small for this spec."
    if outgrown := [volume.server for volume in chosen if volume.outgrown]:
        text += (
            f" **Even on a first install, {listed(outgrown)} would otherwise run out of disk**, unless you first set "
            "the sizes in `budgets.volumes_gib`."
        )
    else:
        text += " A first install has none."
    text += " The claims must be `Bound`, and their storage class must have `allowVolumeExpansion`."
    return Step(cluster.name, 55, GROW_STEP, text, _grow(cluster, chosen))


def _too_small(plan: Plan, volume: Volume, every: Sequence[Volume]) -> Problem:
    sizing, budgets = volume.sizing, BUDGETS.of(plan.fleet)
    most = max(other.sizing.needed_gib for other in every if other.key == volume.key)  # the key is for all clusters
    cause = (
        f"`{volume.server}` in {volume.cluster.name} needs a volume of about {sizing.needed_gib:,} GiB, "
        f"and its claim template has {sizing.claim_gib:,} GiB"
    )
    fix = (
        f"Set `{volume.key}: {with_room(most)}`, which leaves room to grow. A claim that exists keeps its size until "
        f'you run the step "{GROW_STEP}" of the output\'s README.'
    )
    return SMALL_CLAIM(budgets.at[sizing.tier] if sizing.tier in budgets.volumes_gib else volume.cluster.at, cause, fix)


def _grow(cluster: Cluster, chosen: Sequence[Volume]) -> tuple[str, ...]:
    calls = (f"grow {volume.selector} {volume.sizing.volume_gib}" for volume in chosen)
    return _GROW.format(namespace=cluster.stack.namespace), *calls


def _listing(cluster: Cluster, here: Sequence[Volume]) -> str:
    rows = (f"| `{v.server}` | {v.sizing.volume_gib:,} | {v.sizing.claim_gib:,} | `{v.key}` |" for v in here)
    return "\n".join(
        [
            f"| Server in `{cluster.name}` | Its claim must have (GiB) | Its template has (GiB) | Key |",
            "|---|---|---|---|",
            *rows,
            "",
            "After an update, this enlarges each claim that has become too small, and leaves the others alone:",
            "",
            "```sh",
            *_grow(cluster, here),
            "```",
        ]
    )


def _replace_step(cluster: Cluster, own: Sequence[Volume]) -> Step:
    namespace = f"--namespace {cluster.stack.namespace}"
    compactor = names.object_name("thanos-compact")
    text = (
        "The API server refuses a change to a StatefulSet's claim template, which follows `budgets.volumes_gib` and "
        "`deploy.storage_class`, and which an older fleetgen sized from the fleet. This deletes a StatefulSet only if "
        "that is so, and the next step makes it again. Its claim stays. The new pod has the old one's name, so it "
        "cannot start until that has ended.\n\n"
        "**If the hub was in another cluster or namespace, first stop the compactor there**, since two would damage "
        f"the bucket: `kubectl delete statefulset {compactor} --cascade=foreground --namespace OLD_NAMESPACE`."
    )
    commands = (
        f"if kubectl apply --server-side --dry-run=server {namespace} "
        f"-f fleet/manifests/{volume.sizing.tier.replace(' ', '-')}.yaml 2>&1 |\n"
        "  grep -Eq 'updates to statefulset spec|field is immutable'\n"
        f"then kubectl delete statefulset {volume.server} {namespace}; fi"
        for volume in own
    )
    return Step(cluster.name, 49, REPLACE_STEP, text, tuple(commands))
