"""The plain Prometheus target: a configuration file with no operator. The simulator runs on it."""
