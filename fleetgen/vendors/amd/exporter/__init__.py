"""AMD's device-metrics-exporter: its settings, its metrics and its scrape."""
