"""A client of Prometheus' HTTP API."""
