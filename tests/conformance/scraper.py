"""A model of Prometheus scraping a cluster's exporters in the way that fleetgen's output tells it to."""

from collections import defaultdict

from tests.conformance import kube_state_metrics
from tests.conformance.output import EXPORTER_APP, EXPORTER_PORT
from tests.conformance.relabeling import relabel


class Scraper:
    """A scraper stores series by their selectors. It remembers its relabelings, so the cases of a spec share one."""

    def __init__(self, output):
        self._output = output
        self._targets = {}

    def play(self, cluster, events, minutes):
        """Applies each event at its minute, scrapes every minute, and returns {selector: {minute: value}}."""
        series = defaultdict(dict)
        responses = {}
        for minute in range(minutes + 1):
            if minute in events:
                events[minute](cluster)
            for selector, value in [*self._scrape_kube_state(cluster), *self._scrape_exporters(cluster, responses)]:
                series[selector].setdefault(minute, value)
            cluster.tick()
        return series

    def _scrape_kube_state(self, cluster):
        response = list(kube_state_metrics.scrape(cluster, self._output.label_allowlist))
        for replica in range(cluster.kube_state_metrics_replicas):
            discovered = _discover("kube-state-metrics", "monitoring", "http", "cpu-0", f"ksm-{replica}")
            yield from self._target(discovered, self._output.kube_state_endpoint).ingest(response)

    def _scrape_exporters(self, cluster, responses):
        """Scrapes each node's exporter. `responses` keeps each node's last response, which a frozen one repeats."""
        output, monitor = self._output, self._output.exporter_monitor
        for node in cluster.nodes.values():
            if not node.cards or node.exporter == "absent":
                continue
            discovered = _discover(EXPORTER_APP, output.exporter_namespace, EXPORTER_PORT, node.name, f"{node.name}-0")
            if (monitor.get("attachMetadata") or {}).get("node"):
                for name, value in node.labels.items():
                    discovered[f"__meta_kubernetes_node_label_{kube_state_metrics.sanitize(name)}"] = value
            response = None
            if node.ready and node.exporter != "down":
                if node.exporter != "frozen":
                    responses[node.name] = list(output.exporter.scrape(node, cluster.minute))
                response = responses[node.name]
            yield from self._target(discovered, monitor["endpoints"][0]).ingest(response, monitor.get("sampleLimit", 0))

    def _target(self, discovered, endpoint):
        key = tuple(discovered.items())
        if key not in self._targets:
            self._targets[key] = _Target(discovered, self._output.scrape_class, endpoint)
        return self._targets[key]


class _Target:
    def __init__(self, discovered, scrape_class, endpoint):
        self._labels = None
        labels = relabel(discovered, [*scrape_class.get("relabelings", []), *endpoint.get("relabelings", [])])
        if labels is not None:
            public = {name: value for name, value in labels.items() if not name.startswith("__")}
            self._labels = {"instance": labels["__address__"], **public}
        self._honor_labels = endpoint.get("honorLabels")
        self._metric_relabelings = [*scrape_class.get("metricRelabelings", []), *endpoint.get("metricRelabelings", [])]
        self._selectors = {}

    def ingest(self, response, sample_limit=0):
        """Yields what Prometheus stores of one scrape. `response` is None if the target did not answer."""
        if self._labels is None:
            return
        scraped = response or []
        kept = [(selector, value) for labels, value in scraped if (selector := self._stored_as(labels))]
        up = response is not None and not 0 < sample_limit < len(kept)
        if up:
            yield from kept
        report = {
            "up": up,
            "scrape_duration_seconds": 0.02,
            "scrape_samples_scraped": len(scraped),
            "scrape_samples_post_metric_relabeling": len(kept),
            "scrape_series_added": 0,
        }
        for name, value in report.items():
            yield _selector({"__name__": name, **self._labels}), float(value)

    def _stored_as(self, labels):
        """Returns the selector under which a scraped series is stored, or an empty string if it is dropped."""
        key = (*labels, *labels.values())
        selector = self._selectors.get(key)
        if selector is None:
            if self._honor_labels:
                merged = self._labels | labels
            else:
                merged = {f"exported_{name}" if name in self._labels else name: labels[name] for name in labels}
                merged |= self._labels
            stored = relabel(merged, self._metric_relabelings)
            selector = self._selectors[key] = _selector(stored) if stored else ""
        return selector


def _discover(service, namespace, port, node, pod):
    """Returns a target's labels as the Prometheus Operator hands them to a ServiceMonitor's own relabelings."""
    return {
        "__address__": f"{pod}.pod:9400",
        "__meta_kubernetes_namespace": namespace,
        "__meta_kubernetes_pod_name": f"{service}-{pod}",
        "__meta_kubernetes_pod_node_name": node,
        "__meta_kubernetes_endpoint_node_name": node,
        "__meta_kubernetes_service_name": service,
        "job": service,
        "service": service,
        "container": service,
        "endpoint": port,
        "namespace": namespace,
        "pod": f"{service}-{pod}",
    }


def _selector(labels):
    return "{" + ",".join(f'{name}="{value}"' for name, value in sorted(labels.items())) + "}"
