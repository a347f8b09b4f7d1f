"""The plan in the terms of Prometheus' own configuration file, for the `plain` stack and the simulator."""
