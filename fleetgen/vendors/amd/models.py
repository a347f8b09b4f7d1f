"""The catalogue of AMD's Instinct models."""

from __future__ import annotations

from fleetgen.spec.hardware import Model

BRANDS = ("amd", "instinct", "radeon")

# The two generations report different metrics. Each lacks the other's.
MI2XX, MI3XX = "mi2xx", "mi3xx"
GENERATIONS = frozenset({MI2XX, MI3XX})

MI250 = "AMD_INSTINCT_MI250_MCM_OAM_AC_MBA"

# The labeller takes the product label from the board's own name or, where a virtual machine hides that, from libdrm's
# list. So one model has several, and a pool that is selected by model takes them all.
PRODUCT_VALUES = {
    values[0]: values
    for values in (
        ("AMD_Instinct_MI210", "Instinct_MI210"),
        (MI250, "AMD_Instinct_MI250", "AMD_Instinct_MI250X", "AMD_Instinct_MI250X_MI250"),
        ("AMD_Instinct_MI300X_OAM", "AMD_Instinct_MI300X", "Instinct_MI300X", "AMD_Instinct_MI300X_VF"),
        ("AMD_Instinct_MI325_OAM", "AMD_Instinct_MI325X", "AMD_Instinct_MI325X_OAM", "AMD_Instinct_MI325X_VF"),
        ("AMD_Instinct_MI355_OAM", "AMD_Instinct_MI355X", "AMD_Instinct_MI355X_OAM", "AMD_Instinct_MI355X_VF"),
    )
}


def _model(alias: str, product: str, memory_gb: int, power_watts: int, generation: str) -> Model:
    return Model(
        product,
        aliases=(alias, *PRODUCT_VALUES[product][1:]),
        memory_gb=memory_gb,
        power_watts=power_watts,
        profiling=False,
        row_remap=False,
        lacks=(GENERATIONS - {generation}) | {"power_limit"},
        partitions=(1, 2, 4, 8) if generation == MI3XX else (1,),
        recent=True,
    )


CATALOGUE = (
    _model("mi210", "AMD_Instinct_MI210", 64, 300, MI2XX),
    # The driver, Kubernetes and the exporter all see each of an MI250's two dies as a GPU, so a card here is one die.
    _model("mi250", MI250, 64, 280, MI2XX),
    _model("mi300x", "AMD_Instinct_MI300X_OAM", 192, 750, MI3XX),
    _model("mi325x", "AMD_Instinct_MI325_OAM", 256, 1000, MI3XX),
    _model("mi355x", "AMD_Instinct_MI355_OAM", 288, 1400, MI3XX),
)
