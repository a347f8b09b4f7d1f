"""A running simulation: a drill on a rig, with a past, an Alertmanager, and a way to break it from outside."""

from __future__ import annotations

import json
import signal
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from fleetgen.commands.simulate import backfill, grafana, scrapes
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import PrometheusHarness, targets
from fleetgen.commands.simulate.scrapes import Data
from fleetgen.compiler import Compiled, compile_fleet
from fleetgen.durations import format_duration
from fleetgen.model import Source
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.process import programs, servers
from fleetgen.process.servers import Server, as_json
from fleetgen.promapi.client import Client
from fleetgen.promql.text import quote
from fleetgen.sim.injector import ActiveFault, FaultInjector
from fleetgen.spec.fleet import Range
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.prometheus.configuration import remote_write_config

NOT_RUNNING = Check("simulate/not-running", "`--break` and `--heal` act on a simulator that runs on this machine.")
MAX_CARDS = 4096
_FASTEST = 3  # seconds between scrapes
_SAMPLES_PER_SECOND = 3000
_SHOWN = ("node", "gpu", "pool", "namespace", "pod", "team", "rack", "workload", "device", "queue", "slo")


class Active(NamedTuple):
    """An alert that is pending or firing."""

    name: str
    labels: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        labels = dict(self.labels)
        return " ".join(
            [self.name, f"({labels.get('severity')})", *(f"{k}={labels[k]}" for k in _SHOWN if k in labels)]
        )


@dataclass
class Simulation:
    harness: PrometheusHarness
    injector: FaultInjector
    start: int  # Unix time
    scrape_interval: int  # seconds between scrapes
    say: Callable[[str], None]
    extra: Data = field(default_factory=dict)  # for Prometheus' configuration
    helpers: list[Server] = field(default_factory=list)
    _loaded: dict[Source, Data] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def config(self) -> Data:
        config = self.harness.config(self.scrape_interval) | self.extra
        config["global"] = {"external_labels": config["global"]["external_labels"] | {"simulated": "true"}}
        sink = {"url": f"http://{self.harness.pages.address}/", "metadata_config": {"send": False}}
        writes = remote_writes(self.harness.compiled.plan, self.harness.cluster)
        config["remote_write"] = [remote_write_config(write) | sink for write in writes]
        return config

    def refresh(self) -> None:
        self.injector.advance(time.time() - self.start)
        self.harness.refresh()

    def reconfigure(self) -> None:
        """A job goes only after its targets have, or Prometheus would show its last samples for five minutes."""
        wanted, context = self.harness.scrape_configs(), self.harness.cluster.context
        leaving = (f"up{{job={quote(source.job(context))}}}" for source in self._loaded.keys() - wanted.keys())
        if wanted != self._loaded and not any(map(self.harness.prometheus.client.query, leaving)):
            self.reload()

    def reload(self) -> None:
        self._loaded = self.harness.scrape_configs()
        (self.harness.folder / "prometheus.yml").write_bytes(as_json(self.config()))
        self.harness.prometheus.process.send_signal(signal.SIGHUP)

    def obey(self, command: str) -> str:
        """Answers `break/ORDER` or `heal/ORDER` in JSON."""
        verb, _, order = command.partition("/")
        with self._lock:
            try:
                if verb == "heal":
                    lines = [f"Healed {fault}." for fault in self.injector.heal(order)] or ["Nothing was broken."]
                else:
                    lines = [_broke(self.injector.start(order, time.time() - self.start))]
            except RefusedError as error:
                return json.dumps({"problems": [asdict(problem) for problem in error.problems]})
            self.refresh()
        return json.dumps({"lines": lines})

    def alerts(self) -> dict[Active, str]:
        """Each with its state."""
        found = self.harness.prometheus.client.api("alerts")["alerts"]
        return {Active(a["labels"]["alertname"], tuple(sorted(a["labels"].items()))): a["state"] for a in found}

    def watch(self) -> None:
        """Keeps the scene moving and tells of alerts, until it is interrupted. Pending ones only if a fault asks."""
        told: dict[Active, str] = {}
        due = 0.0
        while True:
            for server in (self.harness.prometheus, *self.helpers):
                server.check()
            with self._lock:
                if time.monotonic() > due:
                    self.refresh()
                    due = time.monotonic() + self.scrape_interval
                with suppress(PrometheusApiError):
                    self.reconfigure()
                awaited = {name for fault in self.injector.active for name in fault.known.alerts}
            alerts = self.harness.prometheus.until(lambda: [self.alerts()], "listing its alerts")[0]
            now = {a: state for a, state in alerts.items() if state == "firing" or a.name in awaited or a in told}
            changes = [(state, alert) for alert, state in now.items() if told.get(alert) != state]
            for state, alert in sorted([*changes, *(("cleared", alert) for alert in told.keys() - now.keys())]):
                self.say(f"{time.strftime('%H:%M:%S')} {state:7} {alert}")
            told = now
            time.sleep(1)


def _broke(fault: ActiveFault) -> str:
    alerts = f" Watch for {' or '.join(fault.known.alerts)}." if fault.known.alerts else ""
    return f"Started {fault}. {fault.known.fault.summary}{alerts}"


def scaled(compiled: Compiled, cluster: ClusterPlan) -> tuple[Compiled, ClusterPlan]:
    """A cluster that one process could not keep up with gets fewer nodes in each pool, and rules that expect so."""
    context = cluster.context
    if context.cards <= MAX_CARDS:
        return compiled, cluster
    sizes = (max(1, pool.nodes.max * MAX_CARDS // context.cards) for pool in context.pools)
    pools = tuple(
        replace(pool, nodes=Range(min(pool.nodes.min, size), min(pool.nodes.max, size)))
        for pool, size in zip(context.pools, sizes, strict=True)
    )
    clusters = tuple(replace(c, pools=pools) if c is context.cluster else c for c in context.fleet.clusters)
    smaller = compile_fleet(replace(context.fleet, clusters=clusters))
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
        series = sum(len(page.samples or ()) for page in replace(harness).simulation.scrape(injector.sim, 0))
        needed = max((fault.known.age + fault.known.lead for fault in active), default=0)
        extent = backfill.Extent.fitting(series, context.fleet.interval, context.fleet.window, needed, history)
        scrape_interval = min(context.fleet.interval, max(_FASTEST, series // _SAMPLES_PER_SECOND))
        say(
            f"Simulating {cluster.name}: {context.nodes} nodes, {context.cards} cards"
            + f" (scaled down from {declared})" * (declared != context.cards)
            + f", {len(injector.sim.pods)} pods, seed {seed}. No real hardware is measured."
        )
        say(
            f"Writing {format_duration(extent.length)} of history at {format_duration(extent.step)} steps, then "
            f"scraping every {scrape_interval}s."
        )
        for fault in active:
            say(f"{_broke(fault)} It began {format_duration(fault.known.age)} ago.")
        simulation = Simulation(harness, injector, int(time.time()), scrape_interval, say)
        receiving = (*backfill.FLAGS, "--web.enable-remote-write-receiver")
        with servers.prometheus({}, *receiving, program=program, folder=harness.folder) as writer:
            recorded = _filled(writer, simulation, extent)
        if programs.find("alertmanager"):
            alertmanager = stack.enter_context(_alertmanager(harness))
            simulation.helpers.append(alertmanager)
            address = alertmanager.url.removeprefix("http://")
            simulation.extra = {"alerting": {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]}}
        _resume(stack, simulation, program, recorded)
        firing = {alert.name for alert, state in simulation.alerts().items() if state == "firing"}
        for fault in (fault for fault in active if fault.known.alerts and firing.isdisjoint(fault.known.alerts)):
            say(f"{fault} raises no alert here: another fault hides it, or the hardware or a threshold does.")
        _with_grafana(stack, simulation)
        harness.pages.on_command = simulation.obey
        yield simulation


def _filled(writer: Server, simulation: Simulation, extent: backfill.Extent) -> set[str]:
    """Returns the records that now have data."""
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


def _resume(stack: ExitStack, simulation: Simulation, program: str, recorded: set[str]) -> None:
    """Prometheus takes up an alert's pending time only as it starts, and over three evaluations.

    So the alerts first run each second, and so do the records that have no past, such as those of Prometheus' own
    metrics. The others do not, since extra samples would add GPU-hours.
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
        "loading the rules",
    )


def _alertmanager(harness: PrometheusHarness) -> AbstractContextManager[Server]:
    """With the spec's routes and inhibitions, and receivers that have only their names, so that nobody is paged."""
    values = harness.compiled.deployment.values.get((harness.cluster.name, STACK_CHART), {})
    given = values.get("alertmanager", {}).get("config", {})
    config: Data = {"route": {"receiver": "null"}, "receivers": [{"name": "null"}]}
    if given.get("route", {}).get("receiver") and "receivers" in given:
        kept = ("route", "inhibit_rules", "time_intervals", "mute_time_intervals")
        config = {key: given[key] for key in kept if key in given}
        config["receivers"] = [{"name": receiver["name"]} for receiver in given["receivers"]]
    (harness.folder / "alertmanager.yml").write_bytes(as_json(config))
    address = f"{servers.HOST}:{servers.free_port()}"
    flags = ("--config.file=alertmanager.yml", "--storage.path=alertmanager", "--cluster.listen-address=")
    return servers.running(
        "alertmanager",
        *flags,
        f"--web.listen-address={address}",
        folder=harness.folder,
        client=Client(f"http://{address}"),
        ready="-/ready",
    )


def _with_grafana(stack: ExitStack, simulation: Simulation) -> None:
    provisioned = grafana.provision(simulation.harness)
    for helper in simulation.helpers:
        simulation.say(f"Alertmanager: {helper.url} (it sends nothing)")
    if not programs.find("grafana"):
        simulation.say(f"Grafana is not on PATH. This would serve the dashboards at {provisioned.url}:")
        simulation.say(f"  {provisioned.line}")
        return
    try:
        simulation.say(f"Grafana: {stack.enter_context(provisioned.running()).url}")
    except RefusedError as error:
        simulation.say(f"Going on without Grafana. {error.problems[0].cause}")


def command(port: int, verb: str, order: str) -> list[str]:
    """Has the simulator whose Prometheus is at `port` break or heal something. Its targets say where it listens."""
    try:
        found = Client(f"http://{servers.HOST}:{port}", timeout=30).api("targets", state="active")["activeTargets"]
        addresses = {target["discoveredLabels"].get(scrapes.CONTROL, "") for target in found}
        control = Client(f"http://{servers.HOST}:{int(max(addresses))}")
        answer = json.loads(control.request(urllib.parse.quote(f"{verb}/{order}", errors="replace"), method="PUT"))
    except (PrometheusApiError, LookupError, TypeError, ValueError):
        fix = "Start `fleetgen simulate SPEC`, wait for its `Prometheus:` line, and give the same `--port`."
        raise RefusedError(NOT_RUNNING(None, f"No simulator is ready at port {port}.", fix)) from None
    if problems := answer.get("problems"):
        raise RefusedError(*(Problem(**problem) for problem in problems))
    return list(answer["lines"])
