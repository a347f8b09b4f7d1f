"""A simulated cluster on a real Prometheus, which scrapes and evaluates as the output tells it to."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fleetgen import names
from fleetgen.commands.simulate import exporters, scrapes
from fleetgen.commands.simulate.scrapes import Data
from fleetgen.compiler import Compiled
from fleetgen.durations import format_duration
from fleetgen.model import SimCluster, Source
from fleetgen.model.queries import PROMETHEUS
from fleetgen.model.storage import hub_clusters
from fleetgen.plan.model import ClusterPlan, RuleGroup
from fleetgen.plan.rule_format import group_data
from fleetgen.process import servers
from fleetgen.process.servers import Server, as_json
from fleetgen.sim.core import ScrapeResponse, SimExporters
from fleetgen.targets.merge import merged


@dataclass
class PrometheusHarness:
    """The simulated targets, and the files that point a Prometheus at them."""

    compiled: Compiled
    cluster: ClusterPlan
    sim: SimCluster
    folder: Path
    pages: exporters.ExporterServer
    port: int
    prometheus: Server = field(init=False)

    @cached_property
    def simulation(self) -> SimExporters:
        return SimExporters(self.cluster.context, self.cluster.scraped, self.cluster.allowlist)

    @cached_property
    def sources(self) -> list[Source]:
        """The sources that are scraped. The series that Prometheus adds to each target have no job of their own."""
        context = self.cluster.context
        read = dict.fromkeys([*context.exporters, *(metric.source for metric in self.cluster.scraped)])
        return [source for source in read if source.job(context)]

    @cached_property
    def groups(self) -> dict[str, RuleGroup]:
        """By file: the cluster's rules, and the fleet's where they are evaluated here."""
        plan = self.compiled.plan
        of_fleet = plan.hub.groups if self.cluster.context.cluster in hub_clusters(plan.fleet) else ()
        return {
            f"{names.folder(owner)}/rules/{index}-{group.file}": group
            for owner, groups in ((self.cluster.name, self.cluster.groups), (None, of_fleet))
            for index, group in enumerate(groups)
        }

    def discovered(self, page: ScrapeResponse) -> dict[str, str]:
        if page.source is PROMETHEUS:  # the one target that is real
            control = {scrapes.CONTROL: str(self.pages.server_port)}
            return scrapes.discovered(page, f"{servers.HOST}:{self.port}", "/metrics") | control
        return scrapes.discovered(page, self.pages.address, exporters.path(page))

    def refresh(self) -> None:
        """Shows what has changed in the scene."""
        now = time.time()
        current = list(self.simulation.scrape(self.sim, now))
        self.pages.publish(current, now)
        scraped = self.scrape_configs()
        for source in self.sources:
            found = (self.discovered(page) for page in current if page.source is source and source in scraped)
            targets = [{"targets": [labels.pop("__address__")], "labels": labels} for labels in found]
            (staged := self.folder / "targets.new").write_bytes(as_json(targets))
            staged.replace(self.folder / self._targets_file(source))

    def _targets_file(self, source: Source) -> str:
        return f"{source.job(self.cluster.context)}.json"

    def write_rules(self, every: int | None = None, *, without: Collection[str] = ()) -> None:
        """`every` replaces the interval of each group, and the records in `without` are left out."""
        for path, group in self.groups.items():
            data: Data = group_data(group) | ({"interval": format_duration(every)} if every else {})
            data["rules"] = [rule for rule in data["rules"] if rule.get("record") not in without]
            servers.unpack({path: as_json({"groups": [data]})}, self.folder)

    def scrape_configs(self) -> dict[Source, Data]:
        """The cluster's state may say that Prometheus ignores a source's monitor, or that the monitor is another."""
        configs = {}
        with self.sim.with_derived_states():
            for source in self.sources:
                status = self.sim.control.state.get(source.name)
                config = scrapes.scrape_config(self.cluster, source)
                if not (source.per_node and status == "absent"):
                    configs[source] = scrapes.with_stock_labels(config) if status == "exported" else config
        return configs

    def config(self, every: int | None = None) -> Data:
        """`every` replaces the interval of each scrape."""
        pace = {"scrape_interval": format_duration(every), "scrape_timeout": format_duration(every)} if every else {}
        external = scrapes.external_labels(self.cluster)
        return {
            "global": {"external_labels": external},
            "rule_files": list(self.groups),
            "scrape_configs": [
                config | pace | {"file_sd_configs": [{"files": [self._targets_file(source)]}]}
                for source, config in self.scrape_configs().items()
            ],
        }

    def wait_for_scrapes(self) -> None:
        def scraped() -> bool:
            targets = self.prometheus.client.api("targets", state="active")["activeTargets"]
            return bool(targets) and all(target["health"] != "unknown" for target in targets)

        self.prometheus.until(scraped, "scraping each target once")

    def wait_for_rules(self, rounds: int = 1) -> None:
        """Until each group has been evaluated that many times from now on. A read across groups may take a round."""

        def evaluated() -> dict[tuple[str, str], str]:
            groups = self.prometheus.client.api("rules")["groups"]
            return {(group["file"], group["name"]): group["lastEvaluation"] for group in groups}

        for _ in range(rounds + 1):  # the first may have begun already
            before = evaluated().items()
            self.prometheus.until(lambda: not before & evaluated().items(), "evaluating each rule group")  # noqa: B023


@contextmanager
def targets(compiled: Compiled, cluster: ClusterPlan, sim: SimCluster, port: int = 0) -> Iterator[PrometheusHarness]:
    """A rig whose Prometheus, at `port`, is yet to be started."""
    with servers.scratch() as folder, exporters.served() as served:
        yield PrometheusHarness(compiled, cluster, sim, folder, served, servers.free_port(port))


@contextmanager
def serving(
    compiled: Compiled,
    sim: SimCluster,
    cluster: ClusterPlan | None = None,
    *,
    every: int | None = None,
    config: Mapping[str, Any] | None = None,
    flags: Sequence[str] = (),
    program: str = "prometheus",
) -> Iterator[PrometheusHarness]:
    """Yields once each target has been scraped.

    `every` replaces each interval of scraping and evaluation, in seconds. `config` is merged into Prometheus' own.
    """
    with targets(compiled, cluster or compiled.plan.clusters[0], sim) as harness:
        harness.refresh()
        harness.write_rules(every)
        whole = merged(harness.config(every), dict(config or {}))
        with servers.prometheus(
            whole, *flags, port=harness.port, program=program, folder=harness.folder
        ) as harness.prometheus:
            harness.wait_for_scrapes()
            yield harness
