"""The text of a first spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.commands.init import cloud_labels
from fleetgen.commands.init.grouping import NodeGroup, group_nodes
from fleetgen.commands.init.node_hardware import Hardware
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.render.yaml_text import inline
from fleetgen.vendors.nvidia.exporter.versions import TESTED_OPERATORS
from fleetgen.vendors.nvidia.hardware.models import catalogue, model_key
from fleetgen.vendors.nvidia.labels import DEPLOY_EXPORTER_LABEL, GPU_RESOURCE, PRODUCT_LABEL

NO_GPUS = Check("init/no-gpus", "A spec needs a pool, and no node describes one.")

_HEAD = """\
# A GPU fleet. Compile it with: fleetgen build THIS_FILE -o monitoring
version: 1
name: my-fleet  # dashboard uids derive from it, so choose it before you install

clusters:
  main:  # the value of the `cluster` label
"""
_OPERATOR = f"""\
    # With its exact version, the exporter reports all that it can. `helm list -A` shows it.
    # gpu_operator: {{version: {TESTED_OPERATORS[-1]}}}
"""
_CHART = """\
    exporter: {install: chart}  # no node has the GPU Operator's labels, so NVIDIA's exporter chart is used
"""
_POOLS = """\
    # stack: {mode: existing, release: kps, namespace: monitoring}  # if kube-prometheus-stack runs here already
    pools:
"""
_STARTER_POOL = """\
      train:
        model: h100  # the nvidia.com/gpu.product label, or a short alias
        nodes: 2  # or {min: 0, max: 20} under an autoscaler
        gpus_per_node: 8  # physical cards
        # selector: {pool: train}  # node labels; the default selects by model
"""
_PRICE = "        # cost_per_gpu_hour: 2.50\n"
_TAIL = """
# teams:  # who is billed for which namespaces
#   vision: {namespaces: [vision, vision-*], quota_gpus: 16}

# retention: {raw: 7d, 5m: 90d, 1h: 3y}  # without it, 15 days are kept
# budgets: {series: 3M}  # a spec that would store more is refused
"""


def starter() -> str:
    return _HEAD + _OPERATOR + _POOLS + _STARTER_POOL + _PRICE + _TAIL


def from_nodes(nodes: Sequence[KubernetesNode]) -> tuple[str, list[Problem]]:
    """The spec, and warnings of what it leaves out or guesses."""
    groups, warnings = group_nodes(nodes)
    if not groups:
        fix = "Check the kubectl context, or start from plain `fleetgen init`."
        raise RefusedError(*warnings, NO_GPUS(None, f"no NVIDIA GPU was recognised on {len(nodes)} node(s)", fix))
    labels = {key for group in groups for node in group.nodes for key in node.labels}
    exporter = _OPERATOR if labels & {PRODUCT_LABEL, DEPLOY_EXPORTER_LABEL} else _CHART
    pools = "".join(_pool(name, group) for name, group in _named(groups).items())
    return _HEAD + exporter + _POOLS + pools + _models(groups) + _TAIL, warnings


def _named(groups: Sequence[NodeGroup]) -> dict[str, NodeGroup]:
    stems = [_stem(group.hardware) for group in groups]
    named: dict[str, NodeGroup] = {}
    for stem, group in zip(stems, groups, strict=True):
        name = stem if stems.count(stem) == 1 else f"{stem}-x{group.hardware.cards}"
        named[name if name not in named else f"{name}-{len(named) + 1}"] = group
    return named


def _stem(hardware: Hardware) -> str:
    short = (*hardware.model.aliases, model_key(hardware.product))[0][:36].strip("-._") or "gpu"
    return short + "-mig" * bool(hardware.strategy) + "-shared" * (hardware.replicas > 1)


def _pool(name: str, group: NodeGroup) -> str:
    return f"      {inline(name)}:\n" + "".join(f"        {line}\n" for line in _pool_lines(group)) + _PRICE


def _pool_lines(group: NodeGroup) -> Iterator[str]:
    hardware, count = group.hardware, len(group.nodes)
    yield from (f"# Check: {doubt}." for doubt in hardware.doubts)
    yield f"model: {inline(hardware.product)}"
    if all(cloud_labels.KARPENTER_POOL in node.labels for node in group.nodes):
        yield f"nodes: {{min: 0, max: {count}}}  # Karpenter scales it: raise `max` to its limit"
    else:
        yield f"nodes: {count}  # fewer raise an alert; under an autoscaler, write {{min: 0, max: {count}}}"
    yield f"gpus_per_node: {hardware.cards}  # physical cards"
    yield "selector:"
    for key, values in group.selector.items():
        yield f"  {inline(key)}: {inline(values[0] if len(values) == 1 else list(values))}"
    if hardware.strategy:
        yield f"mig: {inline({'strategy': hardware.strategy, 'profiles': dict(hardware.profiles)})}  # on each card"
    if hardware.replicas > 1:
        renamed = {"resource": hardware.resource} if hardware.resource != GPU_RESOURCE else {}
        yield f"sharing: {inline({'replicas': hardware.replicas, **renamed})}"


def _models(groups: Sequence[NodeGroup]) -> str:
    models = sorted((group.hardware.model for group in groups), key=lambda model: model.mig_slices)
    lines = {
        model.product: f"  {inline(model.product)}: "
        + inline({"profiling": model.profiling, "mig_slices": model.mig_slices, "row_remap": model.row_remap})
        for model in models
        if model not in catalogue()
    }
    return "\n".join(["", "models:  # guessed from node labels", *lines.values(), ""]) if lines else ""
