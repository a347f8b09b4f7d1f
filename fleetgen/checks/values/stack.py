"""A cluster's values for kube-prometheus-stack, read as the chart and the Prometheus operator read them."""

from __future__ import annotations

from functools import cached_property

from fleetgen.checks.values.settings import Setting
from fleetgen.dataclass import dataclass
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.stack import Stack

SPEC = "prometheus.prometheusSpec"


@dataclass(frozen=True)
class StackValues:
    plan: Plan
    cluster: ClusterPlan

    @property
    def stack(self) -> Stack:
        return self.cluster.context.cluster.stack

    def __getitem__(self, path: str) -> Setting:
        return Setting.root(self.stack.raw)[path]

    @cached_property
    def _appended(self) -> tuple[Setting, Setting]:
        return self[f"{SPEC}.additionalConfigString"].parsed(), self[f"{SPEC}.additionalConfig"]

    def appended(self, field: str) -> Setting:
        """A field that the chart writes after all others in the Prometheus object, and so in the place of the first."""
        text, mapping = self._appended
        return text[field] or mapping[field]

    def field(self, name: str, key: str = "") -> Setting:
        """A field of the Prometheus object. `key` is the chart's name for it, if that differs."""
        return self.appended(name) or self[f"{SPEC}.{key or name}"]

    def flag(self, name: str) -> Setting:
        """A flag that the values add to Prometheus."""
        entry = self.field("additionalArgs").entry(name)
        return Setting(entry.name, entry.value["value"])

    @property
    def container(self) -> Setting:
        """The patch for Prometheus' own container."""
        return self.field("containers").entry("prometheus")
