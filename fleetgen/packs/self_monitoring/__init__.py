"""Records and alerts on the monitoring itself: Prometheus, remote write, the hub and the long-term stores."""
