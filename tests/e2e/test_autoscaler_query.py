"""An autoscaler that reads the exporter's series gets the same answer once fleetgen's monitor scrapes them."""

import pytest

from fleetgen.commands.simulate.harness import serving
from fleetgen.sim.build import add_node
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER
from fleetgen.vendors.nvidia.vendor import dcgm_settings
from tests.support import operator_model
from tests.support.fleets import empty_example, start_job


@pytest.mark.parametrize("name", ["eks-karpenter", "existing-exporter"])
def test_an_autoscalers_query_keeps_its_answer(program, name):
    """One Prometheus scrapes as the exporter's own monitor does, under the job `before`, and as ours does."""
    program("prometheus")
    result, sim, pools = empty_example(name)
    cluster = result.plan.clusters[0]
    node = add_node(sim, "a", *pools.values())
    for pod, activity in (("shop/web-1", 0.1), ("shop/web-2", 0.5), ("lab/job", 0.7)):
        start_job(sim, node, pod, 1, activity)
    theirs = operator_model.with_default_labels(operator_model.scrape_config(result, cluster, DCGM_EXPORTER))
    theirs["relabel_configs"].append({"target_label": "job", "replacement": "before"})
    exporter = dcgm_settings(cluster.context.cluster)
    theirs |= {
        "job_name": "before",
        "metric_relabel_configs": [],
        "file_sd_configs": [{"files": [f"{exporter.job}.json"]}],
    }
    theirs |= {"scrape_interval": "1s", "scrape_timeout": "1s"}
    after = ".+" if exporter.scraped_elsewhere else exporter.job
    with serving(result, sim, every=1, config={"scrape_configs": [theirs]}) as harness:
        value = harness.prometheus.client.value
        harness.prometheus.until(lambda: value("count(DCGM_FI_DEV_GPU_UTIL)") == 16, "both scrapes")
        query = 'sum(DCGM_FI_DEV_GPU_UTIL{exported_namespace="shop", exported_pod=~"web-.*", job=~"%s"})'
        assert (value(query % "before"), value(query % after)) == (30 + 70, 30 + 70)
        harness.prometheus.until(
            lambda: value("cluster:gpus_unmeasured:sum") == 0 and value("cluster:gpus_allocated:sum") == 3, "the ledger"
        )
        assert value("sum(pod:gpus_measured:sum)") == 3
