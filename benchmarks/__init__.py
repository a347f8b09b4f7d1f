"""Measurements of speed and size. Each module is a command: `python -m benchmarks.<name>`."""
