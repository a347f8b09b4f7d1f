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
    """The simulated targets, the files that point a Prometheus at them and, once it has started, that Prometheus."""

    compiled: Compiled
    cluster: ClusterPlan
    sim: SimCluster
    folder: Path
    exporter_server: exporters.ExporterServer
    port: int
    prometheus: Server = field(init=False)

    @cached_property
    def exporters(self) -> SimExporters:
        return SimExporters(self.cluster.context, self.cluster.scraped, self.cluster.allowlist)

    @cached_property
    def sources(self) -> list[Source]:
        """The sources that are scraped. The series that Prometheus adds to each target have no job of their own."""
        context = self.cluster.context
        read = dict.fromkeys([*context.exporters, *(metric.source for metric in self.cluster.scraped)])
        return [source for source in read if source.job(context)]

    @cached_property
    def groups(self) -> dict[str, RuleGroup]:
        """The rule groups by file, as the output has them: the cluster's, and the fleet's if they run beside those."""
        plan, name = self.compiled.plan, self.cluster.name
        with_fleet = name in plan.hosted or self.cluster.context.cluster in hub_clusters(plan.fleet)
        own, of_fleet = plan.hosted.get(name, self.cluster).groups, plan.emitted[None].groups if with_fleet else ()
        return {
            f"{names.folder(owner)}/rules/{index}-{group.file}": group
            for owner, groups in ((name, own), (None, of_fleet))
            for index, group in enumerate(groups)
        }

    def discovered(self, response: ScrapeResponse) -> dict[str, str]:
        """The labels that service discovery gives the target of this response."""
        if response.source is PROMETHEUS:  # the one target that is real
            control = {scrapes.CONTROL_PORT_LABEL: str(self.exporter_server.server_port)}
            return scrapes.discovered(response, f"{servers.HOST}:{self.port}", "/metrics") | control
        return scrapes.discovered(response, self.exporter_server.address, exporters.path(response))

    def refresh(self) -> None:
        """Serves the simulated cluster's present state, and rewrites the files that list the targets."""
        now = time.time()
        current = list(self.exporters.scrape(self.sim, now))
        self.exporter_server.publish(current, now)
        scraped = self.scrape_configs()
        for source in self.sources:
            found = (
                self.discovered(response) for response in current if response.source is source and source in scraped
            )
            targets = [{"targets": [labels.pop("__address__")], "labels": labels} for labels in found]
            (staged := self.folder / "targets.new").write_bytes(as_json(targets))
            staged.replace(self.folder / self._targets_file(source))

    def _targets_file(self, source: Source) -> str:
        return f"{source.job(self.cluster.context)}.json"

    def write_rules(self, every: int | None = None, *, without: Collection[str] = (), offsets: bool = True) -> None:
        """Writes the rule files. `every` replaces each group's interval, and the records in `without` are left out.

        With `offsets`, a hosted ruler's groups run as far behind each other as they do there. The ruler's own delay is
        left out, since no sample arrives late.
        """
        for path, group in self.groups.items():
            data: Data = group_data(group) | ({"interval": format_duration(every)} if every else {})
            data |= {"query_offset": format_duration(group.settle)} if offsets and group.settle else {}
            data["rules"] = [rule for rule in data["rules"] if rule.get("record") not in without]
            servers.unpack({path: as_json({"groups": [data]})}, self.folder)

    def scrape_configs(self) -> dict[Source, Data]:
        """The scrape configuration of each source. A fault may remove one, or change its relabeling."""
        configs = {}
        with self.sim.with_derived_states():
            for source in self.sources:
                status = self.sim.control.state.get(source.name)
                config = scrapes.scrape_config(self.cluster, source)
                if status and status.startswith("without "):
                    config = scrapes.without_metric(config, status.removeprefix("without "))
                if not (source.per_node and status == "absent"):
                    configs[source] = scrapes.with_stock_labels(config) if status == "exported" else config
        return configs

    def config(self, every: int | None = None) -> Data:
        """Prometheus' configuration. `every` replaces the interval of each scrape."""
        timing = dict.fromkeys(("scrape_interval", "scrape_timeout"), format_duration(every)) if every else {}
        external = scrapes.external_labels(self.cluster)
        return {
            "global": {"external_labels": external},
            "rule_files": list(self.groups),
            "scrape_configs": [
                config | timing | {"file_sd_configs": [{"files": [self._targets_file(source)]}]}
                for source, config in self.scrape_configs().items()
            ],
        }

    def wait_for_scrapes(self) -> None:
        def scraped() -> bool:
            targets = self.prometheus.client.api("targets", state="active")["activeTargets"]
            return bool(targets) and all(target["health"] != "unknown" for target in targets)

        self.prometheus.until(scraped, "a first scrape of each target")

    def wait_for_rules(self, rounds: int = 1) -> None:
        """Waits until each group has been evaluated `rounds` more times. A read across groups may lag one round."""

        def evaluated() -> dict[tuple[str, str], str]:
            groups = self.prometheus.api("rules")["groups"]
            return {(group["file"], group["name"]): group["lastEvaluation"] for group in groups}

        for _ in range(rounds + 1):  # the first may have begun already
            before = evaluated().items()
            self.prometheus.until(lambda: not before & evaluated().items(), "each rule group to run")  # noqa: B023


@contextmanager
def targets(compiled: Compiled, cluster: ClusterPlan, sim: SimCluster, port: int = 0) -> Iterator[PrometheusHarness]:
    """Serves the simulated targets, and yields a harness whose Prometheus, at `port`, is yet to be started."""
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
    """Runs a Prometheus on a simulated cluster, without history. Yields once each target has been scraped.

    `every` replaces each interval of scraping and evaluation, in seconds. `config` is merged into Prometheus' own.
    """
    with targets(compiled, cluster or compiled.plan.clusters[0], sim) as harness:
        harness.refresh()
        harness.write_rules(every, offsets=False)  # there is no past for them to read
        full_config = merged(harness.config(every), dict(config or {}))
        server = servers.prometheus(full_config, *flags, port=harness.port, program=program, folder=harness.folder)
        with server as harness.prometheus:
            harness.wait_for_scrapes()
            yield harness
