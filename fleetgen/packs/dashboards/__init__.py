"""The Grafana dashboards, one module for each."""
