"""Alerts and objectives for GPU telemetry that should be there and is not."""
