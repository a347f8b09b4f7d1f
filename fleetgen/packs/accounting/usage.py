"""What each pod does with what it holds, with its team on every series.

A team's proxy puts the team into every selector, so its dashboard cannot join a pod to a card's series. These records
do that beforehand. `holder:` has a series for each pod on each card or MIG instance.
"""

from __future__ import annotations

from collections.abc import Callable

from fleetgen.model import ClusterContext, Field, Pack, Record, SimDevice
from fleetgen.promql.text import bracket, first_of, labelled, substitute
from fleetgen.spec.fleet import Pool

_WITH_TEAM = "* on (namespace) group_left (team) $teams"


def _traffic(field: str, what: str, most: float, of_card: Callable[[SimDevice], bool] = lambda device: True) -> Field:
    return Field(field, f"{what} (in bytes/s).", lambda device: round(most * device.load() * of_card(device)))


def _linked(device: SimDevice) -> bool:
    return device.card.model.nvlink


TENSOR = Field(
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "Share of time in which the tensor cores were active (0-1).",
    lambda device: round(device.load("tensor", 0.6), 6),
)
PCIE = (
    _traffic("DCGM_FI_PROF_PCIE_TX_BYTES", "Data sent over PCIe", 1e9),
    _traffic("DCGM_FI_PROF_PCIE_RX_BYTES", "Data received over PCIe", 4e9),
)
NVLINK = (
    _traffic("DCGM_FI_PROF_NVLINK_TX_BYTES", "Data sent over NVLink", 5e10, _linked),
    _traffic("DCGM_FI_PROF_NVLINK_RX_BYTES", "Data received over NVLink", 5e10, _linked),
)


def _profiled(pool: Pool) -> bool:
    return any(model.profiling for model in pool.models)


def _whole_and_profiled(pool: Pool) -> bool:
    return _profiled(pool) and not pool.mig


def _held(
    name: str, doc: str, value: str, has: Callable[[Pool], bool] = lambda pool: True, on: str = "$device"
) -> Record:
    return Record(
        f"holder:{name}",
        doc,
        f"holder:gpu_share:ratio ^ 0\n* on ({on}) group_left () {bracket(value)}",
        lambda context: sum(pool.units for pool in context.pools if has(pool)),
    )


def _ratio(field: str, matcher: str = "") -> str:
    sound = f"clamp_max(max by ($device) ({field}{{$exporter{matcher}}}) >= 0 <= 1.01, 1)"
    return f"{sound}\nunless on ($card) gpu:frozen:info"


def _own(field: str, of_card: str) -> str:
    """A MIG instance's own value: its card's would mix in the neighbours' work."""
    return first_of([_ratio(field, ', GPU_I_ID!=""'), of_card])


def _both_ways(fields: tuple[Field, Field]) -> str:
    sent, received = (f'max by ($device) ({field.name}{{$exporter, GPU_I_ID=""}})' for field in fields)
    return f"{sent}\n+ {received}\nunless on ($card) gpu:frozen:info"


def _requested() -> str:
    """Kubernetes gives the scheduler's reason only as an event, so it is worked out from the ledger."""
    free = "node:gpus_free:sum"
    reasons = {
        "held by a scheduling gate": 'and on (namespace, pod) kube_pod_status_reason{reason="SchedulingGated"} == 1',
        "not tried by a scheduler yet": "unless on (namespace, pod) kube_pod_status_unschedulable == 1",
        "larger than any present node": "> on () group_left () (max(node:gpus_installed:sum) + 0.001)",
        "too few GPUs are free": f"> on () group_left () (sum({free}) + 0.001)",
        "free GPUs are scattered over nodes": f"> on () group_left () (max({free}) + 0.001)",
        "no node with free GPUs suits it": "",
    }
    waiting = [labelled(f"pod:gpus_pending:sum {test}".strip(), "state", why) for why, test in reasons.items()]
    placed = labelled("pod:gpus_allocated:sum", "state", "placed")
    return f"{bracket(first_of([placed, *waiting], on='namespace, pod'))}\n{_WITH_TEAM}"


def _pods(context: ClusterContext) -> int:
    return context.pods


PODS = Pack(
    "usage",
    (
        Record(
            "pod:gpus_requested:sum",
            "The GPUs that a pod holds or awaits. `state` is `placed`, or says why it waits.",
            _requested(),
            _pods,
        ),
        Record(
            "pod:team_gpus_stranded:sum",
            "What a pod holds and does not use. A pod without telemetry has no series.",
            substitute(
                "(pod:gpus_stranded:sum and on ($pod) pod:gpu_activity:ratio)\n$with_team", with_team=_WITH_TEAM
            ),
            _pods,
        ),
    ),
    order=55,
)
# Two groups, which Prometheus evaluates side by side.
ACTIVITY = Pack(
    "usage-activity",
    (
        Record(
            "holder:gpu_share:ratio",
            "The share of a physical card that the pod holds here.",
            f"pod:gpu_share:ratio\n{_WITH_TEAM}",
            _pods,
        ),
        _held(
            "gpu_utilization:ratio",
            "The share of time in which any kernel ran on the pod's card or MIG instance.",
            _own("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "gpu:utilization:ratio"),
        ),
        _held(
            "gpu_sm_active:ratio", "Its SM activity.", _own("DCGM_FI_PROF_SM_ACTIVE", "gpu:sm_active:ratio"), _profiled
        ),
        _held(
            "gpu_sm_occupancy:ratio",
            "Its SM occupancy.",
            _own("DCGM_FI_PROF_SM_OCCUPANCY", "gpu:sm_occupancy:ratio"),
            _profiled,
        ),
        _held(
            "gpu_power_of_limit:ratio",
            "The whole card's power draw, of its limit.",
            "gpu:power_of_limit:ratio",
            on="$card",
        ),
    ),
    order=56,
)
DATA = Pack(
    "usage-data",
    (
        *(TENSOR, *PCIE),
        _held(
            "gpu_tensor_active:ratio",
            "The share of time in which its tensor cores worked.",
            _ratio(TENSOR.name),
            _profiled,
        ),
        _held("gpu_memory_used:ratio", "The share of its memory that is in use.", "device:gpu_memory_used:ratio"),
        _held(
            "gpu_pcie_bytes:rate",
            "Bytes a second over its PCIe link, both ways. MIG instances have none.",
            _both_ways(PCIE),
            _whole_and_profiled,
        ),
    ),
    order=57,
)
LINKED = Pack(
    "usage-nvlink",
    (
        *NVLINK,
        _held(
            "gpu_nvlink_bytes:rate",
            "Bytes a second over its NVLinks, both ways. MIG instances have none.",
            _both_ways(NVLINK),
            _whole_and_profiled,
        ),
    ),
    order=58,
    enabled=lambda context: any(model.nvlink for pool in context.pools if not pool.mig for model in pool.models),
)
