"""The only readers of the metrics of AMD's exporter: its per-card records, and its health alert."""
