"""Refuses the objects that are too large for Kubernetes and cannot be split. The plan has split the rules already."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable, Iterator

import yaml

from fleetgen.model import Panel, sizes
from fleetgen.model.pack import declared_by
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Data, Deployment, OutputFile
from fleetgen.targets.merge import value_at

DASHBOARD = Check("size/dashboard", "A dashboard is one file in a ConfigMap, which holds 1 MiB.")
ROUTES = Check("size/alertmanager", "The chart puts Alertmanager's configuration into one Secret, which holds 1 MiB.")
OBJECT = Check("size/object", "etcd stores an object of up to 1.5 MiB, unless its limit was raised.", warning=True)
RELEASE = Check("size/helm-release", "Helm keeps each release in one Secret, which holds 1 MiB.", warning=True)

_STACK_RELEASE = 408_000  # bytes of kube-prometheus-stack's release Secret with the default values
_PANEL_JSON = 8 * sizes.KIB  # more than any panel takes beside its own texts
_FEWER_ROUTES = "Have teams share receivers, or leave out `notify` where the top-level one will do."


def size_problems(plan: Plan, deployment: Deployment, rendered: Callable[[str], bytes]) -> Iterator[Problem]:
    """`rendered` gives a file of the output. It is slow, and called only if a dashboard may be too large."""
    yield from _dashboards(plan, deployment, rendered)
    for cluster in plan.clusters:
        for entry in deployment.objects_in(plan.fleet, cluster.context.cluster):
            if entry["kind"] != "PrometheusRule" and (size := len(_json(entry))) > sizes.OBJECT:
                cause = (
                    f"the {entry['kind']} `{entry['metadata']['name']}` takes {sizes.in_kib(size)}, and by default "
                    f"etcd refuses more than {sizes.in_kib(sizes.OBJECT)}"
                )
                fix = (
                    _FEWER_ROUTES if entry["kind"] == "AlertmanagerConfig" else "Shorten the spec's lists that it has."
                )
                yield OBJECT(cluster.context.cluster.at, cause, fix)
    for cluster in plan.clusters_on("managed"):
        yield from _stack(cluster, deployment.values[cluster.name, STACK_CHART])


def _json(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False, default=str).encode()


def _dashboards(plan: Plan, deployment: Deployment, rendered: Callable[[str], bytes]) -> Iterator[Problem]:
    declared = (panel for cluster in plan.clusters for panel in declared_by(cluster.context.packs, Panel) if panel.at)
    own = list({panel.at: panel for panel in declared}.values())
    if sum(_PANEL_JSON + 4 * len(repr(panel)) for panel in own) < sizes.DATA // 2:
        return
    held = (entry.get("data", {}) for manifest in deployment.manifests for entry in manifest.objects)
    paths = [value.path for data in held for value in data.values() if isinstance(value, OutputFile)]
    measured: set[str] = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        if "/" in folder and folder in measured:  # the teams' dashboards differ only by a name
            continue
        measured.add(folder)
        if len(text := rendered(path)) > sizes.DATA:
            on_it = [panel for panel in own if json.dumps(panel.title).encode() in text] or own
            cause = f"`{path}` takes {sizes.in_kib(len(text))}, and a ConfigMap holds {sizes.in_kib(sizes.DATA)}"
            yield DASHBOARD(on_it[-1].at, cause, "Move some of its panels to another `dashboard`.")


def _stack(cluster: ClusterPlan, values: Data) -> Iterator[Problem]:
    if len(given := _json(values)) < sizes.DATA // 4:
        return
    at, config = cluster.context.cluster.at, value_at(values, "alertmanager.config") or {}
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(json.loads(_json(config)), Dumper=dumper, allow_unicode=True, width=2**30).encode()
    if len(text) > sizes.DATA:
        cause = (
            f"Alertmanager's configuration in {cluster.name} takes {sizes.in_kib(len(text))}, and a Secret holds "
            f"{sizes.in_kib(sizes.DATA)}"
        )
        yield ROUTES(at, cause, _FEWER_ROUTES)
        return
    # The release has the values, and what they render to. Helm compresses it, and then encodes it in base64.
    rest = _json({key: value for key, value in values.items() if key != "alertmanager"})
    size = _STACK_RELEASE + len(zlib.compress(given + rest + base64.b64encode(text))) * 4 // 3
    if size > sizes.DATA:
        cause = (
            f"the stack's release in {cluster.name} takes about {sizes.in_kib(size)}, and Helm's Secret holds "
            f"{sizes.in_kib(sizes.DATA)}"
        )
        yield RELEASE(at, cause, "Apply the dashboards and rules of your own values as manifests instead.")
