"""The Helm releases of a cluster, and the commands that install and remove them."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from fleetgen import names
from fleetgen.model import ClusterContext
from fleetgen.spec.fleet import EXPORTER_CHART
from fleetgen.spec.raw import NO_VALUES, RawValues
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.artifacts import values_path

GRAFANA_CHART = "grafana"
_REPOSITORIES = {
    GRAFANA_CHART: ("grafana-community", "https://grafana-community.github.io/helm-charts"),
    names.STACK_CHART: ("prometheus-community", "https://prometheus-community.github.io/helm-charts"),
    names.OPERATOR_CHART: ("nvidia", "https://helm.ngc.nvidia.com/nvidia"),
    EXPORTER_CHART: ("gpu-helm-charts", "https://nvidia.github.io/dcgm-exporter/helm-charts"),
}


@dataclass(frozen=True)
class Release:
    context: ClusterContext
    name: str
    chart: str
    version: str | None
    namespace: str
    raw: RawValues = NO_VALUES
    theirs: bool = False  # it is installed already, with values that must not be lost
    values: str = ""  # what its Values give as their chart, where a cluster has several releases of one

    @property
    def files_key(self) -> str:
        """Where the spec names the user's own values files."""
        owner = {names.STACK_CHART: "stack", names.OPERATOR_CHART: "gpu_operator"}.get(self.chart, "exporter")
        return f"{owner}.values_files"

    @property
    def upstream(self) -> str:
        return _REPOSITORIES[self.chart][1]

    @property
    def advice(self) -> str:
        """What the capitals in its commands stand for."""
        if not self.theirs:
            return ""
        advice = "YOUR_VALUES.yaml stands for the values that you install it with."
        if self.raw.paths:
            advice = "SPEC_DIR stands for the spec's folder."
        return advice + " YOUR_VERSION is the chart version that `helm list` shows." * (not self.version)

    def install(self) -> tuple[str, ...]:
        alias, url = _REPOSITORIES[self.chart]
        repository = () if self._mirror else (f"helm repo add {alias} {url}",)
        values = f"-f {values_path(self.context.name, self.values or self.chart)}"
        if self.theirs:
            return *repository, f"{self._upgrade()} {values}"
        return *repository, (
            f"helm upgrade --install {self.name} {self._source} \\\n  --namespace {self.namespace} "
            f"--create-namespace {values}"
        )

    def undo(self) -> str:
        return self._upgrade() if self.theirs else f"helm uninstall {self.name} --namespace {self.namespace}"

    def _upgrade(self) -> str:
        files = [shlex.quote(path if path.startswith("/") else f"SPEC_DIR/{path}") for path in self.raw.paths]
        values = " ".join(f"-f {file}" for file in files or ["YOUR_VALUES.yaml"])
        return f"helm upgrade {self.name} {self._source} \\\n  --namespace {self.namespace} {values}"

    @property
    def _mirror(self) -> str:
        return deploy_settings(self.context.fleet, self.context.cluster).charts or ""

    @property
    def _source(self) -> str:
        chart = f"{self._mirror or _REPOSITORIES[self.chart][0]}/{self.chart}"
        if self._mirror.startswith("http"):
            chart = f"{self.chart} --repo {self._mirror}"
        version = self.version or ("YOUR_VERSION" if self.theirs else None)
        return f"{chart} --version {version}" if version else chart


def stack_release(context: ClusterContext) -> Release:
    stack = context.cluster.stack
    version = names.STACK_CHART_VERSION if stack.managed else None
    return Release(context, stack.release, names.STACK_CHART, version, stack.namespace, stack.raw, not stack.managed)


def exporter_release(context: ClusterContext) -> Release | None:
    """Beside an existing stack, the operator is taken to be there too; NVIDIA's chart is if its values are given."""
    exporter, existing = context.exporter, not context.cluster.stack.managed
    if exporter.install == "existing":
        return None
    chart, version = names.OPERATOR_CHART, exporter.operator_version
    if exporter.install == "chart":
        chart, version, existing = EXPORTER_CHART, exporter.chart_version, existing and bool(exporter.raw.paths)
    return Release(context, chart, chart, version, exporter.namespace, exporter.raw, existing)


def grafana_release(context: ClusterContext, namespace: str, values: str) -> Release:
    """A Grafana apart from the stack, of the version that is within it."""
    return Release(context, "grafana", GRAFANA_CHART, "12.11.1", namespace, values=values)
