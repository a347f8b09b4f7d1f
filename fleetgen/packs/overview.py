"""The overview dashboard."""

from fleetgen.kit import Board, Pack, Panel

PACK = Pack(
    "overview",
    (
        Board("overview", "GPU overview", "Are my GPUs all right?"),
        Panel(
            "Where the GPUs are",
            "overview",
            "timeseries",
            "short",
            {
                name: f"sum(cluster:gpus_{name}:sum)"
                for name in ("busy", "stranded", "unmeasured", "free", "unavailable")
            },
            shows="Physical GPUs. Busy is SM activity, or GPU_UTIL on cards without profiling.",
            good="Mostly busy, and nothing unmeasured.",
            when_bad="Unmeasured GPUs have no telemetry: follow GPUExporterAbsent.",
        ),
    ),
)
