"""The text of a first spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.commands.init import cloud_labels
from fleetgen.commands.init.grouping import UNSUPPORTED, NodeGroup, group_nodes, may_use_kai
from fleetgen.commands.init.node_hardware import Hardware, NodeReader, vendor_titles
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.commands.init.readers import READERS, STARTER_CLUSTER, STARTER_POOL
from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.render.yaml_text import inline
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.hardware import lookup_key
from fleetgen.spec.keys import vendor_key

NO_GPUS = Check(
    "init/no-gpus", "A spec needs at least one pool, and none of the nodes has a GPU that `init` can describe."
)

_HEAD = """\
# A GPU fleet. Compile it with: fleetgen build THIS_FILE -o monitoring
version: 1
name: my-fleet  # dashboard uids derive from it, so choose it before you install

clusters:
  main:  # the value of the `cluster` label
"""
_POOLS = """\
    # stack: {mode: existing, release: kps, namespace: monitoring}  # if kube-prometheus-stack runs here already
    pools:
"""
_KAI = "      # Nodes do not show KAI Scheduler's fractions. A pool whose pods use them needs `allocation: kai`.\n"
_USUAL_CARDS = 8  # the most that nearly any node has
_PRICE = "        # cost_per_gpu_hour: 2.50\n"
BUDGETS_HINT = "# budgets: {series: 3M}  # a spec that would store more is refused\n"  # a first spec's last line
_HINTS = """
# teams:  # who is billed for which namespaces
#   vision: {namespaces: [vision, vision-*], quota_gpus: 16}

# retention: {raw: 7d, 5m: 90d, 1h: 3y}  # without it, 15 days are kept
"""
_TAIL = _HINTS + BUDGETS_HINT


def starter() -> str:
    """A commented example spec, for a user who gives no nodes."""
    return _HEAD + STARTER_CLUSTER + _POOLS + STARTER_POOL + _PRICE + _TAIL


def from_nodes(nodes: Sequence[KubernetesNode], readers: Sequence[NodeReader] = READERS) -> tuple[str, list[Problem]]:
    """A spec that describes the nodes, and warnings of what it leaves out or guesses."""
    groups, warnings = group_nodes(nodes, readers)
    if not groups:
        fix = "Check the kubectl context, or start from plain `fleetgen init`."
        if {warning.id for warning in warnings} == {UNSUPPORTED.id}:
            cause = "every accelerator of these nodes is of a kind that is not supported"
            raise RefusedError(*warnings, NO_GPUS(None, cause, "No spec would collect anything from this cluster."))
        cause = f"no {vendor_titles(readers)} GPU was recognised on {len(nodes)} node(s)"
        raise RefusedError(*warnings, NO_GPUS(None, cause, fix))
    exporters = "".join(_exporter_lines(reader, groups) for reader in readers)
    pools = "".join(_pool(name, group) for name, group in _named(groups).items())
    if nodes[0].kai_pods is None and any(may_use_kai(group.hardware) for group in groups):
        pools = _KAI + pools
    return _HEAD + exporters + _POOLS + pools + _models(groups) + _TAIL, warnings


def _exporter_lines(reader: NodeReader, groups: Sequence[NodeGroup]) -> str:
    nodes = [node for group in groups if group.hardware.vendor is reader.vendor for node in group.nodes]
    return reader.exporter_lines({key for node in nodes for key in node.labels}) if nodes else ""


def _named(groups: Sequence[NodeGroup]) -> dict[str, NodeGroup]:
    """The groups by pool name: the model, then the card count and a number where those are needed to be unique."""
    stems = [_stem(group.hardware) for group in groups]
    named: dict[str, NodeGroup] = {}
    for stem, group in zip(stems, groups, strict=True):
        name = stem if stems.count(stem) == 1 or not group.hardware.cards else f"{stem}-x{group.hardware.cards}"
        named[name if name not in named else f"{name}-{len(named) + 1}"] = group
    return named


def _stem(hardware: Hardware) -> str:
    stem = (*hardware.model.aliases, lookup_key(hardware.product, hardware.vendor.brands))[0][:32].strip("-._") or "gpu"
    if hardware.mig_strategy:
        stem += "-mig"
    if hardware.partitions > 1:
        stem += "-split"
    if hardware.allocation is not DEVICE_PLUGIN:
        stem += f"-{hardware.allocation.name}"
    elif hardware.replicas > 1:
        stem += "-shared"
    return stem


def _pool(name: str, group: NodeGroup) -> str:
    return f"      {inline(name)}:\n" + "".join(f"        {line}\n" for line in _pool_lines(group)) + _PRICE


def _pool_lines(group: NodeGroup) -> Iterator[str]:
    hardware, count = group.hardware, len(group.nodes)
    yield from (f"# Check: {doubt}." for doubt in (*group.doubts, *group.disagreements))
    yield f"model: {inline(hardware.product)}"
    if all(cloud_labels.KARPENTER_POOL in node.labels for node in group.nodes):
        yield f"nodes: {{min: 0, max: {count}}}  # Karpenter scales it: raise `max` to its limit"
    else:
        yield f"nodes: {count}  # fewer raise an alert; under an autoscaler, write {{min: 0, max: {count}}}"
    yield f"gpus_per_node: {hardware.cards or f'{{max: {_USUAL_CARDS}}}'}  # physical cards"
    if hardware.allocation is not DEVICE_PLUGIN:
        yield f"allocation: {hardware.allocation.name}"
    if hardware.partitions > 1:
        yield f"partitions: {hardware.partitions}  # of each card"
    yield "selector:"
    for key, values in group.selector.items():
        yield f"  {inline(key)}: {inline(values[0] if len(values) == 1 else list(values))}"
    if hardware.mig_strategy:
        yield f"mig: {inline({'strategy': hardware.mig_strategy, 'profiles': dict(hardware.profiles)})}  # on each card"
    if hardware.replicas > 1:
        renamed = {"resource": hardware.resource} if hardware.resource != hardware.vendor.resource else {}
        yield f"sharing: {inline({'replicas': hardware.replicas, **renamed})}"


def _models(groups: Sequence[NodeGroup]) -> str:
    """The spec's `models` section, for the models that the catalogue lacks."""
    guessed = (group.hardware for group in groups if group.hardware.model not in group.hardware.vendor.models())
    lines = {
        hardware.product: f"  {inline(hardware.product)}: {inline(_facts(hardware))}"
        for hardware in sorted(guessed, key=lambda one: one.model.mig_slices)  # of two guesses, the one with MIG wins
    }
    return "\n".join(["", "models:  # guessed from node labels", *lines.values(), ""]) if lines else ""


def _facts(hardware: Hardware) -> dict[str, object]:
    model = hardware.model
    if hardware.vendor is not READERS[0].vendor:
        return {"vendor": vendor_key(hardware.vendor), "profiling": model.profiling}
    return {"profiling": model.profiling, "mig_slices": model.mig_slices, "row_remap": model.row_remap}
