"""Why a workload underuses its GPUs, and which kinds of telemetry are collected to tell."""
