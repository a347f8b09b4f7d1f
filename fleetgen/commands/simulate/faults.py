"""The faults that a cluster's simulation can inject, with the alerts that each raises."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.compiler import all_packs
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, TestContext
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.rule_tests.builder import case_parameters
from fleetgen.sim.core import SimExporters
from fleetgen.sim.injector import FaultInfo, FaultInjector

_USUAL_AGE = 20 * MINUTE  # how long ago a fault that raises no alert began
_MARGIN = 5 * MINUTE  # two of the history's coarsest steps, and a little more


def all_faults() -> list[Fault]:
    """The faults that the packs declare without a spec. Which alerts they raise depends on the spec."""
    return [declaration for pack in all_packs() for declaration in pack.declarations if isinstance(declaration, Fault)]


def catalogue(cluster: ClusterPlan) -> dict[str, FaultInfo]:
    """The cluster's faults by name. A fault raises the alerts whose firing tests end with it."""
    cases = list(_firing_cases(cluster))
    faults = {}
    for fault in cluster.declared(Fault):
        own = [
            (alert, case, for_)
            for alert, case, for_ in cases
            if any(other.name == fault.name or other.sets == fault.sets for other in case.faults[-1:])
        ]
        window = 0 if fault.lasts else cluster.context.fleet.window  # an event shows at once, and is soon forgotten
        age = max((case.grace + for_ + case.settle + window + _MARGIN for _, case, for_ in own), default=_USUAL_AGE)
        alerts = tuple(dict.fromkeys(alert.name for alert, _, _ in own))
        faults[fault.name] = FaultInfo(fault, alerts, age, max((case.lead for _, case, _ in own), default=0))
    return dict(sorted(faults.items()))


def _firing_cases(cluster: ClusterPlan) -> Iterator[tuple[Alert, AlertTest, int]]:
    for alert in dict.fromkeys(rule.declared for rule in cluster.rules if isinstance(rule.declared, Alert)):
        for settings in cluster.alert_settings[alert.name]:
            if not settings.enabled:
                continue
            for pool in cluster.context.pools:
                test = TestContext(cluster.context, pool, None, case_parameters(settings, cluster))
                yield from ((alert, case, settings.for_) for case in alert.cases(test) if case.fires)


def injector_for(cluster: ClusterPlan, seed: int = 0) -> FaultInjector:
    """A fault injector for the cluster's nodes, with simulated workloads on them."""
    return FaultInjector(SimExporters(cluster.context, cluster.scraped, cluster.allowlist), catalogue(cluster), seed)
