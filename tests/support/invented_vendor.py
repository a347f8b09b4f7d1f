"""An invented GPU vendor, Zeta, and an invented allocation provider, with the packs that declare them."""

from fleetgen.compiler import all_packs
from fleetgen.model import Metric, Pack, Record, Source
from fleetgen.model.allocation import AllocationProvider
from fleetgen.model.exporters import EXPORTER, GpuExporter
from fleetgen.model.rules import VendorSteps
from fleetgen.model.scrapes import ScrapeJob, Services
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor
from tests.support import compiled, spec


class Zeta(Vendor):
    def models(self):
        return (Model("Zeta-Z1"),)


ZETA = Zeta(
    title="Zeta",
    brands=("zeta",),
    resource="zeta.example/gpu",
    resource_pattern="zeta_example_gpu",
    product_label="zeta.example/product",
    present_label="zeta.example/present",
)
ZETA_EXPORTER = GpuExporter(
    EXPORTER,
    lambda context: "zeta",
    per_node=True,
    core=True,
    scrape=lambda context: ScrapeJob(Services({"app": ("zeta",)}, "metrics"), name="zeta-exporter"),
    vendor=ZETA,
    title="zeta-exporter",
    metric_prefix="zeta_",
    default_metric="zeta_busy",
)
CLAIMS = Source("claims", lambda context: "claims")


def zeta_cards(context):
    return sum(pool.cards for pool in context.pools if pool.vendor is ZETA)


def zeta_record(name, expr, group):
    return Record(name, "", expr, zeta_cards, group=group)


def claims_metric(name, *labels):
    return Metric(name, CLAIMS, labels, lambda context: 1, lambda target: ())


PACKS = [
    Pack(
        "zeta",
        (
            ZETA_EXPORTER,
            Metric(
                "zeta_busy",
                ZETA_EXPORTER,
                ("gpu", "UUID", "GPU_I_ID", "namespace", "pod", "modelName"),
                zeta_cards,
                lambda target: (),
            ),
            zeta_record("gpu:reporting:info", "group by ($card, modelName) (zeta_busy)", "cards"),
            zeta_record("device:gpu_activity:ratio", "max by ($device) (zeta_busy)", "holders"),
            zeta_record("pod:gpu_share:ratio", 'group by ($device, namespace, pod) (zeta_busy{pod!=""})', "holders"),
            VendorSteps(("GPUMissing",), confirm="Run `zeta list`."),
        ),
        vendor=ZETA,
    ),
    Pack(
        "claims",
        (
            claims_metric("claims_cards", "node"),
            claims_metric("claims_share", "node", "namespace", "pod"),
            AllocationProvider(
                name="claims",
                advertised=lambda context: "max by (node) (claims_cards)",
                installed=lambda context: "max by (node) (claims_cards)",
                offered=lambda context: "max by (node) (claims_cards)",
                held=lambda context: 'sum by ($pod) (claims_share{node!=""})',
                pending=lambda context: 'sum by (namespace, pod) (claims_share{node=""})',
            ),
        ),
    ),
]
POOLS = {
    "claims": {"model": "h100", "nodes": 1, "gpus_per_node": 2, "selector": {"pool": "claims"}, "allocation": "claims"},
    "nvidia": {"model": "h100", "nodes": 1, "gpus_per_node": 2},
    "zeta": {"model": "z1", "nodes": 1, "gpus_per_node": 4, "cost_per_gpu_hour": 2},
}
TEAMS = {"a": {"namespaces": "a"}, "b": {"namespaces": "b"}}


def build(tmp_path, pools):
    return compiled(tmp_path, spec(pools, teams=TEAMS), [*all_packs(), *PACKS])
