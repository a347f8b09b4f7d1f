"""NVIDIA: its GPU models and XIDs, and dcgm-exporter."""
