"""Doctor's check for accelerators that no query sees: those of a vendor without a pool, or of an unsupported maker."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.packs.doctor.common import Findings, gpu_nodes
from fleetgen.promql.text import quote
from fleetgen.vendors import all_vendors
from fleetgen.vendors.unsupported import UNSUPPORTED_MAKERS


def _nodes(doctor: DoctorContext, resource_pattern: str, *label_matchers: str) -> list[str]:
    """The nodes that have such a resource or label. A label shows only if somebody has allow-listed it."""
    signs = [f"kube_node_status_capacity{{resource=~{quote(resource_pattern)}}} > 0"] if resource_pattern else []
    signs += [f"kube_node_labels{{{matcher}}}" for matcher in label_matchers]
    return sorted(doctor.by("node", f"group by (node) ({' or '.join(signs)})")) if signs else []


def _undeclared_vendors(doctor: DoctorContext) -> Findings:
    for vendor in all_vendors():
        if vendor in doctor.context.cluster.vendors:
            continue
        labels = (f'{names.state_label(vendor.present_label)}="true"', f'{names.state_label(vendor.product_label)}!=""')
        if nodes := _nodes(doctor, vendor.resource_pattern, *labels):
            evidence = f"These nodes have {vendor.title}'s GPUs, which are not counted, as the spec has no pool of them"
            fix = (
                f"Add a pool with their `model`, `nodes` and `gpus_per_node`: `kubectl get nodes -L "
                f"{vendor.product_label}` shows the model, and `fleetgen init` writes such pools from the nodes. Then "
                f"build again and follow the README, which installs {vendor.title}'s exporter."
            )
            yield Finding(evidence, fix, nodes)


def _only_undeclared_vendors(doctor: DoctorContext) -> Findings:
    """With no GPU node that the spec knows, the layer `spec` is skipped, and these nodes may be the reason."""
    if not gpu_nodes(doctor):
        yield from _undeclared_vendors(doctor)


def _unsupported(doctor: DoctorContext) -> Findings:
    for maker in UNSUPPORTED_MAKERS:
        if nodes := _nodes(doctor, maker.resource_pattern, *(f'{names.state_label(key)}!=""' for key in maker.labels)):
            evidence = f"These nodes have {maker.title} accelerators, which fleetgen does not support"
            fix = "No figure, alert or bill counts them. Leave them out of the spec, and monitor them by other means."
            yield Finding(evidence, fix, nodes, warning=True)


PACK = Pack(
    "doctor-uncounted",
    (
        DoctorCheck("inventory", 21, _only_undeclared_vendors),
        DoctorCheck("spec", 121, _undeclared_vendors),
        DoctorCheck("spec", 122, _unsupported),
    ),
)
