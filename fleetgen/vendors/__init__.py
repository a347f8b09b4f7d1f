"""GPU vendors: each one's hardware, node labels and exporter."""
