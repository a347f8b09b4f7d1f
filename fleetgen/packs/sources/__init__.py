"""The optional sources of telemetry that a cluster switches on under `sources`."""
