"""The parts of the output's README that are read off the finished deployment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Deployment, Note, listed
from fleetgen.targets.merge import leaves, value_at
from fleetgen.targets.placement import mirrored
from fleetgen.targets.releases import Chart, Release


def summary(plan: Plan, deployment: Deployment) -> Iterator[Note]:
    for cluster in plan.clusters:
        yield from (
            Note(f"What changes for current readers in `{cluster.name}`", text, read_first=True)
            for text in _changes(plan, cluster, deployment)
        )
    yield from (Note("What to mirror", text, read_first=True) for text in _to_mirror(plan, deployment))


def _changes(plan: Plan, cluster: ClusterPlan, deployment: Deployment) -> Iterator[str]:
    changes = [change.text for change in deployment.reader_changes if change.cluster == cluster.name]
    added: list[str] = []
    if cluster.context.cluster.stack.mode == "existing":
        changes, added = _on_existing_stack(plan, cluster, deployment, changes)
    if changes:
        yield "\n".join(f"- {change}" for change in changes)
    for release in deployment.releases(cluster.name):
        if release.existing and not cluster.context.cluster.stack.managed:
            yield _patched(release, list(leaves(deployment.values[cluster.name, release.values])))
    yield from added


def _on_existing_stack(
    plan: Plan, cluster: ClusterPlan, deployment: Deployment, of_exporters: list[str]
) -> tuple[list[str], list[str]]:
    """What changes in a kube-prometheus-stack that is installed already, and the paragraph on what is added to it."""
    kinds = Counter(entry["kind"] for entry in deployment.objects_in(plan.fleet, cluster.context.cluster))
    allowed = "; ".join(f"{resource}: {listed(list(keys))}" for resource, keys in cluster.allowlist.items())
    changes = [f"kube-state-metrics publishes these labels, so their `kube_*_labels` series start anew ({allowed})."]
    changes += of_exporters
    if value_at(deployment.values[cluster.name, STACK_CHART], "prometheus.prometheusSpec.externalLabels"):
        changes.append("**All that leaves Prometheus, alerts and remote writes too, gains the label `cluster`.**")
    if kinds["NetworkPolicy"]:
        changes.append("**NetworkPolicies limit who can reach Prometheus.** See that they admit your autoscalers.")
    added = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    return changes, [
        f"The manifests add these, and change no object of yours: {added}. The new "
        "alerts reach your Alertmanager; one that no route takes goes to its default receiver."
    ]


def _patched(release: Release, patch: list[tuple[str, Any]]) -> str:
    if not patch:
        return f"Your values for {release.chart.name} need no change."
    lists = "A list keeps the entries that your values have."
    if not release.raw.paths:
        lists = (
            f"**Helm replaces lists.** If you set one of these, name your file in `{release.chart.files_key}` first."
        )
    rows = (f"- `{path}` (a list)" if isinstance(value, list) else f"- `{path}`" for path, value in patch)
    return "\n".join(
        [
            f"The patch for {release.chart.name} sets only these values, and the pods that use them restart. {lists}",
            "",
            *rows,
        ]
    )


def _to_mirror(plan: Plan, deployment: Deployment) -> Iterator[str]:
    rows: set[str] = set()
    incomplete: dict[Chart, list[str]] = {}
    for cluster in plan.clusters:
        deploy = deploy_settings(plan.fleet, cluster.context.cluster)
        ours = [release for release in deployment.releases(cluster.name) if not release.existing]
        if deploy.charts:
            for release in ours:
                version = release.version or "(any from v25.3)"
                rows.add(f"| Chart | `{release.chart.name}` {version} from <{release.chart.url}> | `{deploy.charts}` |")
        if deploy.registry:
            named = {image for name, image in deployment.images if name == cluster.name}
            named.update(*(release.chart.images(release.version) for release in ours))
            rows |= {f"| Image | `{image}` | `{mirrored(image, deploy.registry)}` |" for image in named}
            for release in ours:
                incomplete.setdefault(release.chart, []).append(cluster.name)
    if rows:
        yield "\n".join(["| Kind | From | To |", "|---|---|---|", *sorted(rows)])
        yield "Your own values may add images, or change their tags."
    yield from (chart.mirror_note(listed(clusters)) for chart, clusters in incomplete.items() if chart.mirror_note)
