"""Compares the budget's base stack with real programs, scraped through kube-prometheus-stack's own drop rules."""

from __future__ import annotations

import argparse
import json
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks._control_plane import Data, control_plane, populate
from benchmarks._host import node_exporter
from fleetgen.budget import base_stack
from fleetgen.budget.base_stack import Counts, Unit, times
from fleetgen.budget.unread_metrics import UNREAD
from fleetgen.process import servers
from fleetgen.targets.kube_prometheus.helm.drops import MONITORS
from fleetgen.targets.merge import value_at


class Size(NamedTuple):
    nodes: int
    cards: int  # this and the next three are of each node
    cpus: int
    nics: int
    daemons: int
    containers: int  # of each pod


SIZES = (Size(4, 1, 16, 2, 8, 1), Size(12, 4, 96, 6, 12, 2), Size(24, 8, 224, 18, 16, 1))
# The pages that can be scraped, each with its part of the model and the chart's key for its drop rules.
PAGES = {
    "node-exporter": (base_stack.NODE_EXPORTER, "prometheus-node-exporter.prometheus.monitor.metricRelabelings"),
    "kube-state-metrics": (base_stack.KUBE_STATE_METRICS, "kube-state-metrics.prometheus.monitor.metricRelabelings"),
    "cadvisor": (base_stack.CADVISOR, "kubelet.serviceMonitor.cAdvisorMetricRelabelings"),
    "apiserver": (base_stack.API_SERVER, "kubeApiServer.serviceMonitor.metricRelabelings"),
    "kube-etcd": (base_stack.CONTROL_PLANE, "kubeEtcd.serviceMonitor.metricRelabelings"),
    "kube-scheduler": (base_stack.CONTROL_PLANE, "kubeScheduler.serviceMonitor.metricRelabelings"),
    "kube-controller-manager": (base_stack.CONTROL_PLANE, "kubeControllerManager.serviceMonitor.metricRelabelings"),
}
_COUNTED: dict[Unit, str] = {
    "nodes": "kube_node_info",
    "pods": "kube_pod_info",
    "containers": "kube_pod_container_info",
}
EVERY, TOLERANCE = 10, 0.1


def real_pages(size: Size, *, virtual: bool) -> dict[str, bytes]:
    """What each program serves for a cluster of this size. Every node has the same page."""
    with servers.scratch() as folder:
        with node_exporter(folder, size.cpus, size.nics, size.cards + size.daemons, virtual=virtual) as exporter:
            pages = {"node-exporter": exporter.client.request("metrics")}
        with control_plane(folder) as plane:
            populate(plane, size.nodes, size.cards, size.cpus, size.daemons, size.containers)
            state, pods = plane.jobs["kube-state-metrics"], size.nodes * (size.cards + size.daemons)
            state.until(lambda: state.client.request("metrics").count(b"\nkube_pod_start_time{") == pods, "the pods")
            return pages | {job: server.client.request("metrics") for job, server in plane.jobs.items()}


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass

    def guess_type(self, path: object) -> str:
        return "text/plain; version=0.0.4"


@contextmanager
def scraping(pages: Mapping[str, bytes], nodes: int, values: Data, chart: Sequence[Data]) -> Iterator[servers.Server]:
    """A Prometheus that has scraped the pages and itself, and has evaluated the chart's recording rules."""
    with servers.scratch() as folder:
        servers.unpack({**pages, "rules.json": servers.as_json({"groups": _recording(chart)})}, folder)
        with ThreadingHTTPServer((servers.HOST, 0), partial(_Quiet, directory=str(folder))) as web:
            threading.Thread(target=web.serve_forever, daemon=True).start()
            port, address = servers.free_port(), f"{servers.HOST}:{web.server_port}"
            own = {"job_name": "stack-prometheus", "static_configs": [{"targets": [f"{servers.HOST}:{port}"]}]}
            config = {
                "global": dict.fromkeys(("scrape_interval", "scrape_timeout", "evaluation_interval"), f"{EVERY}s"),
                "rule_files": [str(folder / "rules.json")],
                "scrape_configs": [own, *(_job(page, address, nodes, values) for page in pages)],
            }
            try:
                with servers.prometheus(config, port=port) as server:
                    server.until(lambda: server.client.value("min(sum_over_time(up[1h])) > 2"), "three scrapes")
                    time.sleep(2 * EVERY)  # for a record of a record
                    yield server
            finally:
                web.shutdown()


def _job(page: str, address: str, nodes: int, values: Data) -> Data:
    labels = {"job": "kubelet", "metrics_path": "/metrics/cadvisor"} if page == "cadvisor" else {}
    instances = range(nodes if page == "node-exporter" else 1)
    steps = value_at(values, PAGES[page][1]) or ()
    return {
        "job_name": page,
        "metrics_path": f"/{page}",
        "honor_labels": True,
        "honor_timestamps": False,
        "static_configs": [{"targets": [address], "labels": {"instance": f"node{n}", **labels}} for n in instances],
        "metric_relabel_configs": [{key.replace("eL", "e_l"): v for key, v in step.items()} for step in steps],
    }


def _recording(chart: Sequence[Data]) -> list[Data]:
    groups = (group for each in chart if each["kind"] == "PrometheusRule" for group in each["spec"]["groups"])
    return [{"name": g["name"], "rules": [rule for rule in g["rules"] if "record" in rule]} for g in groups]


def compared(title: str, server: servers.Server, pages: Mapping[str, bytes], of_host: Counts, *, rules: bool) -> bool:
    """Prints the model beside what is stored. Returns whether they agree on the parts that follow the fleet."""

    def count(selector: str) -> int:
        return int(server.client.value(f"count({selector})") or 0)

    counted: Counts = {"clusters": 1, "api_servers": 1, **{u: count(name) for u, name in _COUNTED.items()}, **of_host}
    parts = [*{PAGES[page][0].name: PAGES[page][0] for page in pages}.values(), base_stack.PROMETHEUS]
    if rules and "node-exporter" in pages:
        parts.append(base_stack.RECORDS)
    if rules and "cadvisor" in pages:
        parts.append(base_stack.CADVISOR_RECORDS)
    print(f"\n{title}: {', '.join(f'{number:,} {unit}' for unit, number in counted.items())}")
    totals, good = [0, 0], True
    running: Counts = {  # cAdvisor does not list a pod that has ended
        "pods": count('count by (namespace, pod) (container_last_seen{pod!=""})'),
        "containers": count('container_last_seen{container!=""}'),
    }
    for part in parts:
        seen = {**counted, **running} if part in (base_stack.CADVISOR, base_stack.CADVISOR_RECORDS) else counted
        model, real = times(part.each, seen), count(part.selector)
        totals = [totals[0] + model, totals[1] + real]
        if part in (base_stack.NODE_EXPORTER, base_stack.KUBE_STATE_METRICS, base_stack.CADVISOR):
            good &= abs(model - real) <= TOLERANCE * real
        line = f"  {part.name:28}{_beside(model, real)}"
        if unread := UNREAD.get(part.name):
            names = "|".join(name for group in unread for name in group.names)
            saved = sum(len(group.names) * times(group.each, seen) for group in unread)
            line += f"    unread:{_beside(saved, count(f'{part.selector[:-1]}, __name__=~{json.dumps(names)}}}'))}"
        print(line)
    print(f"  {'all':28}{_beside(*totals)}", flush=True)
    return good


def _beside(model: int, real: int) -> str:
    return f"{model:9,} modelled {real:9,} stored {model / max(1, real) - 1:+7.1%}"


def table_holds(values: Data, chart: Sequence[Data]) -> bool:
    """Whether fleetgen restates the chart's drop rules as they are, and drops no metric that the chart reads."""
    faults = [
        f"the chart's {monitor.key} are not those that fleetgen restates"
        for monitor in MONITORS.values()
        if (value_at(values, monitor.key) or []) != monitor.default_steps
    ]
    readers = [
        each.get("spec") or each.get("data") for each in chart if each["kind"] in ("PrometheusRule", "ConfigMap")
    ]
    read = set(re.findall(r"\w+", re.sub(r"\\+[nt]", " ", json.dumps(readers))))
    listed = [name for groups in UNREAD.values() for group in groups for name in group.names]
    faults += [f"the chart reads {name}" for name in listed if name in read]
    print(*faults, sep="\n") if faults else print(
        f"The drop rules agree{', and so do the unread metrics' * bool(chart)}."
    )
    return not faults


def _size(text: str) -> Size:
    return Size(*map(int, text.split(",")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("values", type=Path, help="the chart's own values.yaml")
    parser.add_argument("--rendered", type=Path, help="what `helm template` prints, for the rules and dashboards")
    parser.add_argument("--size", type=_size, action="append", metavar=",".join(Size._fields).upper())
    parser.add_argument("--virtual", action="store_true", help="hosts without CPU frequencies and temperatures")
    parser.add_argument(
        "--pages", type=Path, help=f"scrape this folder's pages of one node instead: {', '.join(PAGES)}"
    )
    parser.add_argument("--keep", type=Path, help="write the pages of each size below this folder")
    options = parser.parse_args()
    values = yaml.load(options.values.read_bytes(), yaml.CSafeLoader)
    chart = (
        list(filter(None, yaml.load_all(options.rendered.read_bytes(), yaml.CSafeLoader))) if options.rendered else []
    )
    good = table_holds(values, chart)
    if options.pages:
        pages = {page: path.read_bytes() for page in PAGES if (path := options.pages / page).exists()}
        with scraping(pages, 1, values, chart) as server:
            good &= compared(str(options.pages), server, pages, {}, rules=bool(chart))
    for size in options.size or (() if options.pages else SIZES):
        pages = real_pages(size, virtual=options.virtual)
        if options.keep:
            servers.unpack(pages, options.keep / "-".join(map(str, size)))
        with scraping(pages, size.nodes, values, chart) as server:
            of_host: Counts = {"cpus": size.nodes * size.cpus, "nics": size.nodes * size.nics}
            good &= compared("Real programs", server, pages, of_host, rules=bool(chart))
    return 0 if good else 1


if __name__ == "__main__":
    raise SystemExit(main())
