"""Times the core alerts from fault to firing, in real time, on Prometheus' own scrapes and rule groups.

promtool evaluates every group at each step, so only this shows what the slow groups add. Each setting gets a simulated
cluster and a server, which run healthy for ten minutes and then get every fault at once, each on a node of its own.
The faults of a whole cluster are left out, because they would hide the others, and their alerts have no slow rule.

The exit status is 1 if one of the alerts is late, or fires before its fault.
"""

from __future__ import annotations

import argparse
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks._fleets import compiled, conditions, h100_cluster
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import PrometheusHarness, serving
from fleetgen.durations import MINUTE
from fleetgen.sim.injector import FaultInjector

SETTINGS = {"30s": {}, "1m": {"interval": "1m"}, "lean": {"detail": "lean"}}
# Each alert's fault, and the most minutes that it may take. Those that need a certain kind of node come first.
LIMITS = {
    "GPUNodeStranded": ("idle-pod", 75),
    "GPUAllocatedButIdle": ("idle-pod", 75),
    "GPUUsedWithoutRequest": ("used-without-request", 75),
    "GPUProfilingStuck": ("profiling-stuck", 45),
    "GPUInventoryMismatch": ("capacity-inflated", 45),
    "GPUNotAllocatable": ("card-unhealthy", 40),
    "GPUTelemetryStale": ("exporter-frozen", 30),
    "GPUThermalThrottle": ("thermal-throttle-uncounted", 20),
    "GPUNVLinkDegraded": ("nvlink-degraded", 20),
    "GPUNodeNotReady": ("node-not-ready", 20),
    "GPUPodUnschedulable": ("unschedulable-pod", 20),
    "GPUExporterAbsent": ("exporter-absent", 15),
    "GPUExporterDown": ("exporter-down", 15),
    "GPUMissing": ("card-lost", 15),
    "GPURowRemapFailure": ("row-remap-failure", 10),
    "GPUUncorrectableMemoryError": ("double-bit-error", 5),
    "GPUXidHardware": ("xid-hardware", 4),
    "GPUXidApplication": ("xid-application", 4),
}
_HEALTHY, _POLL = 10 * MINUTE, 10


@dataclass
class Trial:
    harness: PrometheusHarness
    injector: FaultInjector
    fired: dict[str, float] = field(default_factory=dict)  # the minutes from the faults' start, by alert

    def advance(self, second: float) -> None:
        """Moves the simulated cluster to this second since the faults' start, and notes the alerts that fire."""
        self.injector.advance(second)
        self.harness.refresh()
        for alert in self.harness.prometheus.client.api("alerts")["alerts"]:
            if alert["state"] == "firing":
                self.fired.setdefault(alert["labels"]["alertname"], second / MINUTE)


def _started(stack: ExitStack, collection: dict[str, str]) -> Trial:
    result = compiled(h100_cluster(24, teams=3, collection=collection))
    injector = injector_for(result.plan.clusters[0])
    largest = max(injector.sim.pods, key=lambda pod: sum(pod.requests.values()))
    for fault in dict.fromkeys(fault for fault, _ in LIMITS.values()):
        injector.start(f"{fault}@{largest.name}" if fault == "idle-pod" else fault, 0)
    injector.advance(-_HEALTHY)
    return Trial(stack.enter_context(serving(result, injector.sim)), injector)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=int, default=75, help="leave out the alerts with a longer limit")
    longest = parser.parse_args().minutes
    limits = {alert: minutes for alert, (_, minutes) in LIMITS.items() if minutes <= longest}
    with ExitStack() as stack:
        trials = {name: _started(stack, collection) for name, collection in SETTINGS.items()}
        start = time.time() + _HEALTHY
        while (second := time.time() - start) < longest * MINUTE:
            for trial in trials.values():
                trial.advance(second)
            if all(limits.keys() <= trial.fired.keys() for trial in trials.values()):
                break
            time.sleep(_POLL)
        print(f"Minutes from fault to firing. {conditions(trials['lean'].harness.prometheus)}.")
    print(f"{'alert':30}{'limit':>7}", *(f"{name:>7}" for name in trials))
    good = True
    for alert, limit in limits.items():
        times = [trial.fired.get(alert, float("inf")) for trial in trials.values()]
        print(f"{alert:30}{limit:7}", *(f"{minutes:7.1f}" for minutes in times))
        good &= all(0 <= minutes <= limit for minutes in times)
    return 0 if good else 1


if __name__ == "__main__":
    raise SystemExit(main())
