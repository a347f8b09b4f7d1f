"""A model of what dcgm-exporter 4.8.3 publishes for a node, given its counters file and its environment."""

from collections import Counter

from tests.conformance.errors import OutputError
from tests.conformance.facts import DCGM_FIELD_IDS

OPERATOR_VERSION = "v26.7.0"  # The gpu-operator release that installs this version of the exporter.

HEALTH_WATCHES = ("PCIE", "NVLINK", "PMU", "MCU", "MEM", "SM", "INFOROM", "THERMAL", "POWER", "DRIVER")
FATAL_XIDS = {48, 74, 79, 94, 95, 119, 120, 140}

# These numbers are DCGM's field ids, which tables/dcgm_fields.csv names.
POWER, GPU_UTIL, XID, FB_USED, NVLINK_BANDWIDTH = 155, 203, 230, 252, 449
PROFILING = range(1000, 1100)
MEASURED_PER_SLICE = {*range(250, 255), *range(1001, 1009)}
ABSENT_ON_SLICES = {GPU_UTIL, 204, 206, 207, 393, 394, 395, 396, 1009, 1010}


class DcgmExporter:
    def __init__(self, counters, env, sees_processes):
        self._metrics, self._label_fields = _parse_counters(counters)
        self._sees_processes = sees_processes
        self._reports_sliced_cards = env.get("DCGM_EXPORTER_DEVICES_STR") == "g+i"
        self._virtual_gpus = env.get("KUBERNETES_VIRTUAL_GPUS") == "true"
        self._resources = ["nvidia.com/gpu", *env.get("NVIDIA_RESOURCE_NAMES", "").split(",")]
        self._xid_window_ms = env.get("DCGM_EXPORTER_XID_COUNT_WINDOW_SIZE", "300000")

    def scrape(self, node, minute):
        """Yields the labels and the value of each sample that the node's exporter publishes at that minute."""
        for card in node.cards:
            if card.lost:
                continue
            if card.sliced:
                for mig_slice in card.units:
                    yield from self._device(node, card, mig_slice, minute)
            yield from self._device(node, card, None, minute)

    def _device(self, node, card, mig_slice, minute):
        """Yields the samples of one MIG slice or, where `mig_slice` is None, of the card itself."""
        identity = self._identity(node, card, mig_slice)
        holders = self._holders(card, mig_slice)
        gauges = _gauges(card, mig_slice, minute)
        for name in self._metrics:
            if not self._publishes(name, card, mig_slice):
                continue
            for extra, value in self._read(name, card, mig_slice, minute, gauges):
                labels = {"__name__": name, **identity, **extra}
                if self._virtual_gpus and DCGM_FIELD_IDS[name] in (GPU_UTIL, FB_USED):
                    # Each pod has a series of its own usage beside the device's. It reads 0 if processes are hidden.
                    for holder in holders:
                        yield labels | holder, value * (1 / len(holders)) if self._sees_processes else 0
                    yield labels, value
                else:
                    for holder in holders or [{}]:
                        yield labels | holder, value

    def _publishes(self, name, card, mig_slice):
        if name == "DCGM_EXP_GPU_HEALTH_STATUS":
            return not mig_slice
        field = DCGM_FIELD_IDS[name]
        if mig_slice:
            return field not in ABSENT_ON_SLICES
        if card.sliced:
            return self._reports_sliced_cards and field != GPU_UTIL
        return True

    def _identity(self, node, card, mig_slice):
        return {
            "gpu": str(card.index),
            "UUID": card.uuid,
            "pci_bus_id": f"00000000:{0x18 + card.index:X}:00.0",
            "device": f"nvidia{card.index}",
            "modelName": card.model.name,
            "hostname": node.name,
            **({"GPU_I_PROFILE": mig_slice.profile, "GPU_I_ID": str(mig_slice.index)} if mig_slice else {}),
            **dict.fromkeys(self._label_fields, "fixed"),
        }

    def _holders(self, card, mig_slice):
        """Lists the labels of the pods that the exporter names as the device's holders."""
        if card.holders_hidden or (card.sliced and not mig_slice):
            return []
        units = [mig_slice] if mig_slice else card.units
        holders = []
        for unit in units:
            if (pod := unit.holder) and (unit.resource in self._resources or "/mig-" in unit.resource):
                replica = {"vgpu": str(unit.index)} if self._virtual_gpus and len(units) > 1 else {}
                holders.append({"namespace": pod.namespace, "pod": pod.name, "container": pod.container, **replica})
        return holders if self._virtual_gpus else holders[-1:]

    def _read(self, name, card, mig_slice, minute, gauges):
        """Lists a field's samples on one device, each as its extra labels and its value."""
        xids = [] if mig_slice else card.xids  # An XID of the card is not filed under its slices.
        field = DCGM_FIELD_IDS[name]
        if field is None:
            return self._compute(name, card, xids, minute)
        if field == XID:
            return [({"err_code": str(code), "err_msg": f"code {code}"}, code) for _, code in xids[-1:]]
        if "NVLINK" in name and "ERR" in name:
            return [({}, card.totals["nvlink_errors"])] if card.model.nvlinks else []
        if field == NVLINK_BANDWIDTH and not card.model.nvlinks:
            return []
        return [({}, gauges.get(field, 0))]

    def _compute(self, name, card, xids, minute):
        """Lists the samples of a field that the exporter computes itself."""
        match name:
            case "DCGM_EXP_XID_ERRORS_COUNT":
                window = {"window_size_in_ms": self._xid_window_ms}
                recent = Counter(code for at, code in xids if (minute - at) * 60_000 < int(self._xid_window_ms))
                return [({**window, "xid": str(code)}, count) for code, count in recent.items()] or [(window, 0)]
            case "DCGM_EXP_XID_ERRORS_TOTAL":
                return [({"xid": str(code)}, count) for code, count in Counter(code for _, code in xids).items()]
            case "DCGM_EXP_CLOCK_EVENTS_COUNT":
                events = _clock_events(card).values()
                return [({"window_size_in_ms": "300000", "clock_event": event}, 5) for event in events]
            case "DCGM_EXP_CLOCK_EVENTS_TOTAL":
                return [({"clock_event": event}, 1) for event in _clock_events(card).values()]
            case "DCGM_EXP_GPU_HEALTH_STATUS":
                return [
                    ({"health_watch": watch, "health_error_code": "DCGM_FR_UNKNOWN" if level else "DCGM_FR_OK"}, level)
                    for watch, level in _health(card).items()
                ]
        return []


def _parse_counters(counters):
    """Splits the fields of a counters file into those that become metrics and those that become labels."""
    metrics, label_fields = [], []
    for line in counters.splitlines():
        if not line or line.startswith("#"):
            continue
        row = [cell.strip(" ") for cell in line.split(",")]
        if len(row) != 3 or '"' in line or row[1] not in ("gauge", "counter", "label"):
            raise OutputError(f"The exporter would crash-loop on this line of its counters file: {line!r}")
        name, kind, _ = row
        if name not in DCGM_FIELD_IDS:
            raise OutputError(
                f"The counters file asks for {name}, and the exporter crash-loops on a field that it does not know. "
                "If dcgm-exporter 4.8.3 knows this one, add it to tests/conformance/tables/dcgm_fields.csv."
            )
        (label_fields if kind == "label" else metrics).append(name)
    return metrics, label_fields


def _clock_events(card):
    """Names each reason why the card's clocks are lowered, by its bit in DCGM's mask."""
    if card.overheated:
        return {32: "sw_thermal"}
    if card.activity >= 0.8:
        return {4: "power_cap"}
    return {} if card.activity else {1: "gpu_idle"}


def _health(card):
    """Gives the result of each of DCGM's health watches: 0 is a pass, 10 a warning and 20 a failure."""
    return dict.fromkeys(HEALTH_WATCHES, 0) | {
        "MEM": 20 if card.double_bit_errors or card.remap_failed else 0,
        "THERMAL": 10 if card.overheated else 0,
        "NVLINK": 10 if card.nvlink_faulty else 0,
        "ALL": 20 if any(code in FATAL_XIDS for _, code in card.xids) else 0,
    }


def _gauges(card, mig_slice, minute):
    """Gives a device's readings by field id. A field that is left out reads 0."""
    readings = _readings(card, card.activity, minute)
    if mig_slice:
        own = _readings(card, mig_slice.activity, minute)
        readings |= {field: value for field, value in own.items() if field in MEASURED_PER_SLICE}
        readings[POWER] += mig_slice.index / 1000  # Each slice repeats the card's power, sampled a moment apart.
    if card.profiling_stuck:
        readings |= dict.fromkeys(PROFILING, 0)
    if card.impossible_readings:
        readings |= {GPU_UTIL: 2619, **dict.fromkeys(PROFILING, 9.223372036854776e18)}
    return readings


def _readings(card, activity, minute):
    utilization = min(1.0, activity * 1.25)
    used_mib = 60_000 if activity else 0
    temperature = (90 if card.overheated else round(32 + 45 * activity)) + minute % 2
    sm_clock = 1100 if card.overheated else 1980 if activity else 345
    return {
        100: sm_clock,
        101: 2619,  # memory clock
        112: sum(_clock_events(card)),
        113: 1980,  # highest SM clock
        140: temperature + 4,  # memory temperature
        150: temperature,
        151: 95,  # highest operating temperature of the memory
        152: 87,  # highest operating temperature of the GPU
        158: 89,  # slowdown temperature
        159: 95,  # shutdown temperature
        POWER: card.power + minute % 3 / 100,
        156: 10**9 + card.totals["millijoules"],
        157: card.power,
        **dict.fromkeys((160, 162, 163, 164), card.model.power_limit_watts),
        GPU_UTIL: round(100 * utilization),
        204: round(50 * activity),  # memory copy utilization
        **dict.fromkeys((235, 237), 5),  # PCIe generation, highest and current
        **dict.fromkeys((236, 238), 16),  # PCIe width, highest and current
        **dict.fromkeys((240, 1420), card.totals["power_cap_ns"]),
        **dict.fromkeys((241, 1422), card.totals["thermal_ns"]),
        250: 81_559,  # total memory
        251: 81_000 - used_mib,
        FB_USED: used_mib,
        253: 559,  # reserved memory
        254: used_mib / 81_000,
        **dict.fromkeys((311, 313), card.double_bit_errors),
        395: int(card.remap_failed),
        NVLINK_BANDWIDTH: 9_000 * activity,
        1001: (utilization + activity) / 2,  # graphics engine activity
        1002: activity,
        **dict.fromkeys((1003, 1004, 1005), activity / 2),  # SM occupancy, tensor and DRAM activity
        **dict.fromkeys((1009, 1010), 1e9 * activity),  # PCIe bytes
        **dict.fromkeys((1011, 1012), 9e9 * activity),  # NVLink bytes
    }
