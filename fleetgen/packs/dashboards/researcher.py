"""The researcher's dashboard. Its panels are also on each team's dashboard, so every selector has `$team`."""

from __future__ import annotations

from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, HIDDEN, NAMESPACE, POD, TEAM, AlertLimit, Dashboard, Panel, Series
from fleetgen.packs.dashboards.common import (
    ANY_IS_BAD,
    BUSY_MEANS,
    HELD,
    POD_COLUMNS,
    POD_FILTERS,
    POD_SECTIONS,
    by_use,
)
from fleetgen.packs.dashboards.jobs import SHARED_CARDS, job_alerts, jobs_table

_MAX_LINES = 20
_BY_POD = ", ".join(POD_COLUMNS)
_IDLE, _FULL = AlertLimit("GPUAllocatedButIdle", "activity", below=True), AlertLimit("GPUMemoryNearlyFull", "share")
# The four meanings of utilization, by title: the `holder:` record's quantity, and the limits that colour it.
_MEANINGS: dict[str, tuple[str, AlertLimit | tuple[()]]] = {
    "Any kernel running": ("gpu_utilization", ()),
    "SM activity": ("gpu_sm_active", _IDLE),
    "SM occupancy": ("gpu_sm_occupancy", ()),
    "Power, of its limit": ("gpu_power_of_limit", ()),
}

_panel = partial(Panel, dashboard=("researcher", "team"))


def _of_chosen_pods(record: str) -> str:
    return f"holder:{record}{{{POD_FILTERS}}}"


def _spread(quantity: str) -> dict[str, str]:
    """The highest, mean and lowest of the chosen cards, however many they are. A straggler shows in the lowest."""
    return {
        name: f"{aggregation}({_of_chosen_pods(f'{quantity}:ratio')})"
        for name, aggregation in (("Highest", "max"), ("Mean", "avg"), ("Lowest", "min"))
    }


def _by_pod(aggregation: str, record: str) -> dict[str, str]:
    return {"{{namespace}}/{{pod}}": f"topk({_MAX_LINES}, {aggregation} by ({_BY_POD}) ({_of_chosen_pods(record)}))"}


def _columns(by: str) -> dict[str, Series]:
    def column(aggregation: str, record: str) -> str:
        return f"{aggregation} by ({by}) ({_of_chosen_pods(record)})"

    return {
        **{
            name: Series(column("avg", f"{quantity}:ratio"), limits=limits)
            for name, (quantity, limits) in _MEANINGS.items()
        },
        "Tensor": Series(column("avg", "gpu_tensor_active:ratio")),
        "Memory": Series(column("max", "gpu_memory_used:ratio"), limits=_FULL),
    }


def _utilization_chart(title: str, shows: str, good: str, when_bad: str) -> Panel:
    quantity, limits = _MEANINGS[title]
    return _panel(
        title,
        kind="timeseries",
        unit="percentunit",
        queries=_spread(quantity),
        shows=f"{shows} The lines are the highest, mean and lowest over the chosen pods' cards and MIG instances. "
        + SHARED_CARDS,
        good=good,
        when_bad=when_bad,
        limits=limits,
        section="The four meanings of utilization",
        width=6,
    )


_UTILIZATION = (
    _utilization_chart(
        "Any kernel running",
        "The share of time in which any kernel ran, however small: what the driver calls utilization.",
        "Near 100% while training. That alone proves little.",
        "The GPU is waiting for work. Look at data loading, checkpoints and synchronisation.",
    ),
    _utilization_chart(
        "SM activity",
        "The share of the SMs, and of the time, that had work. Cards without profiling have none.",
        "Above 80% for training, and alike on every card.",
        "If it is far below Any kernel running, the kernels are too small: raise the batch size, "
        "or ask for a MIG slice.",
    ),
    _utilization_chart(
        "SM occupancy",
        "The warps that were resident on the SMs, as a share of the most that fit. Cards without profiling have none.",
        "It depends on the kernels: efficient matrix code often stays under 50%.",
        "Only if SM activity is high and the job is slow, profile its kernels with Nsight Compute.",
    ),
    _utilization_chart(
        "Power, of its limit",
        "The whole card's power draw as a share of its limit, which is high only under real work. "
        "On a shared or sliced card it includes the neighbours' work.",
        "Above 70% for training.",
        "Low power with kernels always running means that the job spins, often in a stuck collective: restart it.",
    ),
)
_TENSOR_MEMORY_AND_LINKS = (
    _panel(
        "Tensor activity",
        kind="timeseries",
        unit="percentunit",
        queries=_spread("gpu_tensor_active"),
        shows="The share of time in which the tensor cores worked. Cards without profiling have none.",
        good="Well above zero for deep learning.",
        when_bad="Switch on mixed precision (bf16 or fp16) or TF32, and keep matrix sizes multiples of 8.",
        section="Tensor cores, memory and links",
    ),
    _panel(
        "Memory in use",
        kind="timeseries",
        unit="percentunit",
        queries=_by_pod("max", "gpu_memory_used:ratio"),
        shows=f"The share of memory in use on each pod's fullest card or MIG instance, for the {_MAX_LINES} fullest "
        "pods. On a shared card it includes the other pods' memory.",
        good="Steady, and under the line.",
        when_bad="Lower the batch size or sequence length. A steady climb is a leak.",
        limits=_FULL,
        section="Tensor cores, memory and links",
    ),
    _panel(
        "PCIe traffic",
        kind="timeseries",
        unit="Bps",
        queries=_by_pod("sum", "gpu_pcie_bytes:rate"),
        shows=f"Data between host and cards, both ways, for the {_MAX_LINES} busiest pods. MIG instances have none.",
        good="Well under the link's capacity: about 32 GB/s each way for a card on PCIe 4 x16.",
        when_bad="Keep data on the card, use pinned memory, and check that cards talk to each other over NVLink.",
        section="Tensor cores, memory and links",
    ),
    _panel(
        "NVLink traffic",
        kind="timeseries",
        unit="Bps",
        queries=_by_pod("sum", "gpu_nvlink_bytes:rate"),
        shows=f"Data between cards, both ways, for the {_MAX_LINES} busiest pods.",
        good="Above zero for a job on several cards that have NVLink.",
        when_bad="Run with `NCCL_DEBUG=INFO` to see which transport NCCL chose.",
        section="Tensor cores, memory and links",
    ),
)
_DEVICE_COLUMNS = {**POD_COLUMNS, "namespace": HIDDEN, "node": "Node", "UUID": "UUID", "GPU_I_ID": "MIG or partition"}
_TABLES = (
    _panel(
        "GPUs held over time",
        kind="timeseries",
        unit="short",
        queries=by_use(lambda use: f"sum(namespace:gpus_{use}:sum{{$cluster, $team, $namespace}})", HELD),
        shows="The GPUs that all the pods of the chosen namespaces hold, in physical cards. "
        f"{BUSY_MEANS} Unmeasured GPUs have no telemetry.",
        good="Mostly busy.",
        when_bad="Stop or shrink the jobs that are idle or have low use.",
        stacked=True,
        section="Pods and cards",
        width=24,
        height=6,
    ),
    _panel(
        "Pods",
        kind="table",
        unit="percentunit",
        queries={
            "GPUs held": Series(f'pod:gpus_requested:sum{{{POD_FILTERS}, state="placed"}}', "short"),
            "Stranded": Series(f"pod:team_gpus_stranded:sum{{{POD_FILTERS}}}", "short"),
            **_columns(_BY_POD),
            "PCIe": Series(f"sum by ({_BY_POD}) ({_of_chosen_pods('gpu_pcie_bytes:rate')})", "Bps"),
            "NVLink": Series(f"sum by ({_BY_POD}) ({_of_chosen_pods('gpu_nvlink_bytes:rate')})", "Bps"),
        },
        shows=f"The 100 largest of the chosen pods, now. Stranded is what a pod holds and does not use. {BUSY_MEANS} "
        + SHARED_CARDS,
        good="Little is stranded.",
        when_bad="Click a pod to see its charts alone. A row without data is unmeasured, not idle. That is "
        "usual for a virtual machine, and for a part of a card that no source locates. "
        "Otherwise tell the platform team.",
        columns=POD_COLUMNS,
        section="Pods and cards",
        width=24,
    ),
    _panel(
        "Cards of these pods",
        kind="table",
        unit="percentunit",
        queries=_columns(", ".join(_DEVICE_COLUMNS)),
        shows=f"The 100 least used cards, MIG instances and partitions of the chosen pods, now. {SHARED_CARDS}",
        good="The cards of one job are alike.",
        when_bad="If one card is unlike the others, the work is split unevenly or the card is slow: give its UUID to "
        "the platform team.",
        columns=_DEVICE_COLUMNS,
        lowest_first=True,
        section="Pods and cards",
        width=24,
    ),
    _panel(
        "Why pods are pending",
        kind="table",
        unit="short",
        queries={"GPUs asked for": f'pod:gpus_requested:sum{{{POD_FILTERS}, state!="placed"}}'},
        shows="The pods that await GPUs. The reason is worked out from the free GPUs of the whole cluster, "
        "whatever their model.",
        good="Empty.",
        when_bad="`kubectl describe pod` has the scheduler's own words. If no node suits the pod, check its GPU "
        "resource, node selector, tolerations, CPU and memory.",
        columns={**POD_COLUMNS, "state": "Why"},
        no_data="No pod is known to wait",
        section="Pods and cards",
        width=24,
        height=6,
    ),
)
_REQUESTED = f"pod:gpus_requested:sum{{{POD_FILTERS}"
_NOW = Panel(
    "GPUs now",
    "researcher",
    "stat",
    "short",
    {
        "Held": f'sum({_REQUESTED}, state="placed"}}) or 0 * sum({_REQUESTED}, state!="placed"}})',
        "Idle": Series(
            f"sum(pod:team_gpus_idle:sum{{{POD_FILTERS}}}) or 0 * sum(pod:team_gpus_stranded:sum{{{POD_FILTERS}}})",
            limits=ANY_IS_BAD,
            needs="pod:team_gpus_stranded:sum",
        ),
        "Awaited": f'sum({_REQUESTED}, state!="placed"}}) or 0 * sum({_REQUESTED}, state="placed"}})',
    },
    shows="The GPUs that the chosen pods hold, those of them that have done next to nothing for 30 minutes, and those "
    "that they wait for.",
    good="None is idle.",
    when_bad="Stop the jobs that the table calls idle.",
    no_data="No pod is known",
    width=6,
    height=6,
)

PACK = Pack(
    "researcher-dashboard",
    (
        Dashboard(
            "researcher",
            "GPU jobs",
            "Is my job using what it holds?",
            variables=(CLUSTER, TEAM, NAMESPACE, POD),
            sections=POD_SECTIONS,
            open_sections=(),
            audience="Research",
            annotations=f'ALERTS{{$firing, {POD_FILTERS}, namespace!=""}}',
            explains=("namespace", "pod"),
        ),
        jobs_table("researcher", height=9),
        _NOW,
        job_alerts("researcher", width=18, height=6),
        *(*_UTILIZATION, *_TENSOR_MEMORY_AND_LINKS, *_TABLES),
    ),
)
