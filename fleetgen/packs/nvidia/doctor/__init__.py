"""The checks of `fleetgen doctor` that read dcgm-exporter's series and NVIDIA's labels and resources."""
