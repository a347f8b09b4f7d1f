"""`fleetgen simulate`: runs a simulated fleet on a real Prometheus."""
