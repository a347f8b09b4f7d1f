"""Alerts on the monitoring itself: Prometheus, remote write and the long-term stores."""
