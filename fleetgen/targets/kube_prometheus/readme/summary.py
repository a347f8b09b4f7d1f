"""The parts of the output's README that are read off the finished deployment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fleetgen import names
from fleetgen.plan.counters import counters_file, renamed_fields
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.artifacts import Deployment, Note
from fleetgen.targets.kube_prometheus.helm.images import chart_images
from fleetgen.targets.kube_prometheus.helm.releases import Release
from fleetgen.targets.kube_prometheus.selectors import objects_in
from fleetgen.targets.merge import at, leaves
from fleetgen.targets.placement import mirrored


def summary(plan: Plan, deployment: Deployment) -> Iterator[Note]:
    for cluster in plan.clusters:
        if not cluster.context.cluster.stack.managed:
            yield from (
                Note(f"What changes for current readers in `{cluster.name}`", text, read_first=True)
                for text in _changes(plan, cluster, deployment)
            )
    yield from (Note("What to mirror", text, read_first=True) for text in _to_mirror(plan, deployment))


def _listed(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _changes(plan: Plan, cluster: ClusterPlan, deployment: Deployment) -> Iterator[str]:
    kinds = Counter(item["kind"] for item in objects_in(cluster.context.cluster, plan, deployment))
    changes = list(_series_changes(cluster))
    if at(deployment.values[cluster.name, names.STACK_CHART], "prometheus.prometheusSpec.externalLabels"):
        changes.append("**All that leaves Prometheus, alerts and remote writes too, gains the label `cluster`.**")
    if kinds["NetworkPolicy"]:
        changes.append("**NetworkPolicies limit who can reach Prometheus.** See that they admit your autoscalers.")
    yield "\n".join(f"- {change}" for change in changes)
    for release in deployment.releases(cluster.name):
        if release.theirs:
            yield _patched(release, list(leaves(deployment.values[cluster.name, release.chart])))
    added = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    yield (
        f"The manifests add these, and any dashboards' ConfigMaps, and change no object of yours: {added}. The new "
        "alerts reach your Alertmanager; one that no route takes goes to its default receiver."
    )


def _patched(release: Release, patch: list[tuple[str, Any]]) -> str:
    if not patch:
        return f"Your values for {release.chart} need no change."
    lists = "A list keeps the entries that your values have."
    if not release.raw.paths:
        lists = f"**Helm replaces lists.** If you set one of these, name your file in `{release.files_key}` first."
    rows = (f"- `{path}`" + " (a list)" * isinstance(value, list) for path, value in patch)
    return "\n".join(
        [
            f"The patch for {release.chart} sets only these values, and the pods that use them restart. {lists}",
            "",
            *rows,
        ]
    )


def _series_changes(cluster: ClusterPlan) -> Iterator[str]:
    exporter = cluster.context.exporter
    allowed = "; ".join(f"{resource}: {_listed(list(keys))}" for resource, keys in cluster.allowlist.items())
    yield f"kube-state-metrics publishes these labels, so their `kube_*_labels` series start anew ({allowed})."
    if exporter.scraped_elsewhere:
        yield (
            f'Your own scrape of the exporter stays as it is. Ours is a second one, with `job="{exporter.job}"` and no '
            "`exported_*` labels, so a query on `exported_pod` or on your own `job` keeps its answer. **A `DCGM_*` "
            f'query with neither now sees these fields twice**, and needs `job!="{exporter.job}"`: '
            f"{_listed([field.name for field in cluster.fields])}."
        )
    else:
        yield from _replaced_scrape(cluster)
    if exporter.install != "existing":
        yield from _exporter_changes(cluster)


def _replaced_scrape(cluster: ClusterPlan) -> Iterator[str]:
    exporter = cluster.context.exporter
    yield (
        f'Our ServiceMonitor takes the place of the exporter\'s own, as `job="{exporter.job}"`, and any relabelings of '
        "that one end. **If anything else scrapes the exporter into this Prometheus, sums would double**: remove it, "
        "or "
        "set `exporter.scraped_elsewhere: true` and build again."
    )
    exported = "stay" if exporter.exported_labels else "**go**"
    yield (
        f"On `DCGM_*` series, `exported_namespace`, `exported_pod` and `exported_container` {exported}. `namespace`, "
        "`pod` and `container` now name the card's holder, and no longer the exporter. `instance` is the node's name, "
        "`node` and `cluster` are new, and `service` and `endpoint` go. So each series starts anew, once."
    )
    for theirs, ours in renamed_fields(cluster).items():
        yield f"**`{theirs}` is stored as `{ours}`**, another name of the same field."
    read = {field.name for field in cluster.fields} | renamed_fields(cluster).keys()
    if exporter.install == "existing" and not exporter.keeps_fields:
        gone = [row.name for row in exporter.counters if row.name not in read and row.kind != "label"]
        yield f"**These are no longer stored:** {_listed(gone)}."


def _exporter_changes(cluster: ClusterPlan) -> Iterator[str]:
    exporter = cluster.context.exporter
    before, after = [row.name for row in exporter.counters], [row.name for row in counters_file(cluster)]
    if gone := [name for name in before if name not in after]:
        yield f"**The exporter stops publishing** {_listed(gone)}."
    else:
        yield (
            f"The {len(before)} rows of the exporter's counters stay. If it does not run with NVIDIA's default list or "
            "one in your values, name its file in `exporter.counters` and build again."
        )
    if added := [name for name in after if name not in before]:
        yield f"It also publishes {_listed(added)}."
    yield f"It samples every {cluster.context.fleet.interval} seconds, unless your values have it do so more often."
    if exporter.virtual_gpus:
        yield (
            "**A shared card has series for each of its pods**, where by default it names only one, so a plain sum "
            "counts "
            "the card several times. `exporter.virtual_gpus: false` avoids that, and leaves the other pods unmeasured."
        )
    if exporter.needs_host_pids:
        yield (
            "From exporter 4.8.2, a pod's `DCGM_FI_DEV_GPU_UTIL` and `DCGM_FI_DEV_FB_USED` are then its own use and "
            "not "
            "its card's, on unshared cards too. They would read 0 without `hostPID` and `enablePodUID`, which are set."
        )
    if exporter.sliced_cards:
        yield "A MIG card has series of its own, with no pod, beside those of its instances."
    if exporter.gke_plugin:
        yield "It finds a card's pod by the device's name, as GKE's device plugin needs."


def _to_mirror(plan: Plan, deployment: Deployment) -> Iterator[str]:
    rows: set[str] = set()
    operators = []
    for cluster in plan.clusters:
        settings = deploy_settings(plan.fleet, cluster.context.cluster)
        ours = [release for release in deployment.releases(cluster.name) if not release.theirs]
        for release in ours if settings.charts else ():
            version = release.version or "(any from v25.3)"
            rows.add(f"| Chart | `{release.chart}` {version} from <{release.upstream}> | `{settings.charts}` |")
        if settings.registry:
            named = {image for name, image in deployment.images if name == cluster.name}
            named.update(*map(chart_images, ours))
            rows |= {f"| Image | `{image}` | `{mirrored(image, settings.registry)}` |" for image in named}
            operators += [cluster.name for release in ours if release.chart == names.OPERATOR_CHART]
    if rows:
        yield "\n".join(["| Kind | From | To |", "|---|---|---|", *sorted(rows)])
        yield "Your own values may add images, or change their tags."
    if operators:
        yield (
            "The GPU Operator's other images depend on the driver and the nodes' system, which are yours to choose. In "
            f"{_listed(operators)}, mirror those too, and set each part's `repository` in `gpu_operator.values`."
        )
