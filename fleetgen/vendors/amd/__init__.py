"""AMD: its Instinct cards, its node labels, and its device-metrics-exporter."""
