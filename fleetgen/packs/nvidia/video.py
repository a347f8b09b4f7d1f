"""A card's video encoder and decoder, whose work shows in neither its SM activity nor its utilization."""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.vendor import NVIDIA, nvidia_pools

ENCODER = dcgm_field("DCGM_FI_DEV_ENC_UTIL", "Load of the video encoder (in %).")
DECODER = dcgm_field("DCGM_FI_DEV_DEC_UTIL", "Load of the video decoder (in %).")

PACK = Pack(
    "video",
    (
        *(ENCODER, DECODER),
        Record(
            "gpu:video_busy:info",
            "1 for each card that encodes or decodes video. Such a card is not idle, whatever its SM activity.",
            """
            group by ($card) (DCGM_FI_DEV_ENC_UTIL{$exporter} >= 3 <= 100)
            or
            group by ($card) (DCGM_FI_DEV_DEC_UTIL{$exporter} >= 3 <= 100)
            """,
            lambda context: 0,
            slow=True,
        ),
    ),
    vendor=NVIDIA,
    group="cards",
    # The models with NVLink have no encoder, so a cluster of those alone is spared two series for each card.
    enabled=lambda context: any(not model.nvlink for pool in nvidia_pools(context.cluster) for model in pool.models),
)
