"""Runs a simulated fleet on a real Prometheus, with backfilled history and faults that can be started and ended."""

from __future__ import annotations

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from fleetgen.commands.simulate import alertmanager, backfill, grafana
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import PrometheusHarness, targets
from fleetgen.commands.simulate.scrapes import Data
from fleetgen.compiler import Compiled, compile_fleet
from fleetgen.durations import format_duration
from fleetgen.model import Source
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.problems import RefusedError
from fleetgen.process import programs, servers
from fleetgen.process.servers import Server, as_json
from fleetgen.promql.text import quote
from fleetgen.sim.injector import ActiveFault, FaultInjector
from fleetgen.spec.fleet import Range
from fleetgen.targets.prometheus.configuration import remote_write_config

MAX_CARDS = 4096
_MIN_SCRAPE_INTERVAL = 3  # seconds
_SAMPLES_PER_SECOND = 3000  # that one process can serve
_SHOWN_LABELS = ("node", "gpu", "pool", "namespace", "pod", "team", "rack", "workload", "device", "queue", "slo")


class ActiveAlert(NamedTuple):
    """An alert that is pending or firing."""

    name: str
    labels: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        labels = dict(self.labels)
        shown = (f"{name}={labels[name]}" for name in _SHOWN_LABELS if name in labels)
        return " ".join([self.name, f"({labels.get('severity')})", *shown])


@dataclass
class Simulation:
    """A simulated cluster, its faults, and the Prometheus that scrapes it."""

    harness: PrometheusHarness
    injector: FaultInjector
    start: int  # Unix time
    scrape_interval: int  # seconds
    say: Callable[[str], None]  # shows a line to the user
    extra_config: Data = field(default_factory=dict)  # more keys of Prometheus' configuration
    alertmanager: Server | None = None
    _loaded: dict[Source, Data] = field(default_factory=dict)  # the scrape configurations that Prometheus has
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def config(self) -> Data:
        """Prometheus' configuration. Remote writes go to the simulator, which discards them."""
        config = self.harness.config(self.scrape_interval) | self.extra_config
        config["global"] = {"external_labels": config["global"]["external_labels"] | {"simulated": "true"}}
        sink = {"url": f"http://{self.harness.exporter_server.address}/", "metadata_config": {"send": False}}
        writes = remote_writes(self.harness.compiled.plan, self.harness.cluster)
        config["remote_write"] = [remote_write_config(write) | sink for write in writes]
        return config

    def refresh(self) -> None:
        self.injector.advance(time.time() - self.start)
        self.harness.refresh()

    def reconfigure(self) -> None:
        """Reloads Prometheus if a fault has changed its scrape jobs.

        A job is removed only after its targets have gone, or Prometheus would show its last samples for five minutes.
        """
        wanted, context = self.harness.scrape_configs(), self.harness.cluster.context
        leaving = (f"up{{job={quote(source.job(context))}}}" for source in self._loaded.keys() - wanted.keys())
        if wanted != self._loaded and not any(map(self.harness.prometheus.client.query, leaving)):
            self.reload()

    def reload(self) -> None:
        self._loaded = self.harness.scrape_configs()
        (self.harness.folder / "prometheus.yml").write_bytes(as_json(self.config()))
        self.harness.prometheus.process.send_signal(signal.SIGHUP)

    def handle_command(self, command: str) -> str:
        """Carries out `break/FAULT` or `heal/FAULT`, and answers in JSON. `control.send_command` sends them."""
        verb, _, requested = command.partition("/")
        with self._lock:
            try:
                if verb == "heal":
                    lines = [f"Healed {fault}." for fault in self.injector.heal(requested)] or ["Nothing was broken."]
                else:
                    lines = [_started(self.injector.start(requested, time.time() - self.start))]
            except RefusedError as error:
                return json.dumps({"problems": [asdict(problem) for problem in error.problems]})
            self.refresh()
        return json.dumps({"lines": lines})

    def alerts(self) -> dict[ActiveAlert, str]:
        """Each active alert, with its state: `pending` or `firing`."""
        found = self.harness.prometheus.api("alerts")["alerts"]
        return {ActiveAlert(a["labels"]["alertname"], tuple(sorted(a["labels"].items()))): a["state"] for a in found}

    def watch(self) -> None:
        """Advances the simulation and reports alerts as they change, until it is interrupted.

        A pending alert is reported only if an active fault should raise it.
        """
        reported: dict[ActiveAlert, str] = {}
        due = 0.0
        while True:
            self.harness.prometheus.check()
            if self.alertmanager:
                self.alertmanager.check()
            with self._lock:
                if time.monotonic() > due:
                    self.refresh()
                    due = time.monotonic() + self.scrape_interval
                with suppress(PrometheusApiError):
                    self.reconfigure()
                awaited = {name for fault in self.injector.active for name in fault.info.alerts}
            alerts = self.alerts()
            now = {a: state for a, state in alerts.items() if state == "firing" or a.name in awaited or a in reported}
            changes = [(state, alert) for alert, state in now.items() if reported.get(alert) != state]
            for state, alert in sorted([*changes, *(("cleared", alert) for alert in reported.keys() - now.keys())]):
                self.say(f"{time.strftime('%H:%M:%S')} {state:7} {alert}")
            reported = now
            time.sleep(1)


def _started(fault: ActiveFault) -> str:
    alerts = f" Watch for {' or '.join(fault.info.alerts)}." if fault.info.alerts else ""
    return f"Started {fault}. {fault.info.fault.summary}{alerts}"


def scaled(compiled: Compiled, cluster: ClusterPlan) -> tuple[Compiled, ClusterPlan]:
    """Compiles a cluster that is too large for one process again, with fewer nodes in each pool."""
    context = cluster.context
    if context.cards <= MAX_CARDS:
        return compiled, cluster
    sizes = (max(1, pool.nodes.max * MAX_CARDS // context.cards) for pool in context.pools)
    pools = tuple(
        replace(pool, nodes=Range(min(pool.nodes.min, size), min(pool.nodes.max, size)))
        for pool, size in zip(context.pools, sizes, strict=True)
    )
    clusters = tuple(replace(c, pools=pools) if c is context.cluster else c for c in context.fleet.clusters)
    # Monitoring is a larger share of a smaller fleet's cost, which may be over the budget that the real one meets.
    smaller = compile_fleet(replace(context.fleet, clusters=clusters), tolerate="over budget")
    return smaller, smaller.plan.clusters[compiled.plan.clusters.index(cluster)]


@contextmanager
def simulating(
    compiled: Compiled,
    cluster: ClusterPlan,
    faults: Sequence[str] = (),
    *,
    port: int = 0,
    seed: int = 0,
    history: int | None = None,
    say: Callable[[str], None] = lambda line: None,
    program: str = "prometheus",
) -> Iterator[Simulation]:
    """Yields once the records have data, the faults' alerts fire, and each target has been scraped."""
    declared = cluster.context.cards
    compiled, cluster = scaled(compiled, cluster)
    context, injector = cluster.context, injector_for(cluster, seed)
    active = injector.start_before(faults)
    programs.require(program)
    with ExitStack() as stack:
        harness = stack.enter_context(targets(compiled, cluster, injector.sim, port))
        series = sum(len(response.samples or ()) for response in harness.exporters.restarted().scrape(injector.sim, 0))
        needed = max((fault.info.age + fault.info.lead for fault in active), default=0)
        extent = backfill.Extent.fitting(series, context.fleet.interval, context.fleet.window, needed, history)
        scrape_interval = min(context.fleet.interval, max(_MIN_SCRAPE_INTERVAL, series // _SAMPLES_PER_SECOND))
        scaling = f" (scaled down from {declared})" if declared != context.cards else ""
        say(
            f"Simulating {cluster.name}: {context.nodes} nodes, {context.cards} cards{scaling}, "
            f"{len(injector.sim.pods)} pods, seed {seed}. No real hardware is measured."
        )
        say(
            f"Writing {format_duration(extent.length)} of history at {format_duration(extent.step)} steps, then "
            f"scraping every {scrape_interval}s."
        )
        for fault in active:
            say(f"{_started(fault)} It began {format_duration(fault.info.age)} ago.")
        simulation = Simulation(harness, injector, int(time.time()), scrape_interval, say)
        receiving = (*backfill.FLAGS, "--web.enable-remote-write-receiver")
        with servers.prometheus({}, *receiving, program=program, folder=harness.folder) as writer:
            recorded = _write_history(writer, simulation, extent)
        if programs.find("alertmanager"):
            simulation.alertmanager = stack.enter_context(alertmanager.running(harness))
            say(f"Alertmanager: {simulation.alertmanager.url} (it sends nothing)")
            address = simulation.alertmanager.url.removeprefix("http://")
            simulation.extra_config = {"alerting": {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]}}
        _start_scraping(stack, simulation, program, recorded)
        firing = {alert.name for alert, state in simulation.alerts().items() if state == "firing"}
        for fault in (fault for fault in active if fault.info.alerts and firing.isdisjoint(fault.info.alerts)):
            say(f"{fault} raises no alert here: a window, another fault, the hardware or a threshold hides it.")
        _start_grafana(stack, simulation)
        harness.exporter_server.on_command = simulation.handle_command
        yield simulation


def _write_history(writer: Server, simulation: Simulation, extent: backfill.Extent) -> set[str]:
    """Backfills the history through `writer`, and returns the names of the records that now have data."""
    try:
        backfill.backfill(
            replace(writer.client, timeout=600), simulation.harness, simulation.injector, extent, simulation.start
        )
        present = writer.client.query('group by (__name__) ({__name__=~".+:.+"})', simulation.start)
    except PrometheusApiError as error:
        writer.check()
        cause = f"Prometheus did not take the simulated history. {error.cause}"
        raise RefusedError(servers.STOPPED(None, cause, "If it names a query, mend that rule of the spec.")) from None
    return {row.labels["__name__"] for row in present}


def _start_scraping(stack: ExitStack, simulation: Simulation, program: str, recorded: set[str]) -> None:
    """Starts the Prometheus that the user will see, on the backfilled data.

    Prometheus restores how long an alert has been pending only as it starts, and takes three evaluations to do so. So
    at first the alerts are evaluated each second, and so are the records that have no history, such as those of
    Prometheus' own metrics. The `recorded` ones are left out until then, since extra samples would add GPU-hours.
    """
    harness = simulation.harness
    simulation.refresh()
    harness.write_rules(every=1, without=recorded)
    flags = (*backfill.FLAGS, "--rules.alert.for-grace-period=0s", "--web.page-title=Simulated by fleetgen")
    harness.prometheus = stack.enter_context(
        servers.prometheus(simulation.config(), *flags, port=harness.port, program=program, folder=harness.folder)
    )
    harness.wait_for_rules(2)
    harness.wait_for_scrapes()
    harness.prometheus.until(
        lambda: harness.prometheus.client.query("rate(prometheus_build_info[5m])"), "a second scrape"
    )
    harness.wait_for_rules(1)
    harness.write_rules()
    simulation.reload()
    count = sum(len(group.rules) for group in harness.groups.values())
    harness.prometheus.until(
        lambda: sum(len(group["rules"]) for group in harness.prometheus.client.api("rules")["groups"]) == count,
        "the rules to load",
    )


def _start_grafana(stack: ExitStack, simulation: Simulation) -> None:
    provisioned = grafana.provision(simulation.harness)
    if not programs.find("grafana"):
        simulation.say(f"Grafana is not on PATH. This would serve the dashboards at {provisioned.url}:")
        simulation.say(f"  {provisioned.command_line}")
        return
    try:
        simulation.say(f"Grafana: {stack.enter_context(provisioned.running()).url}")
    except RefusedError as error:
        simulation.say(f"Going on without Grafana. {error.problems[0].cause}")
