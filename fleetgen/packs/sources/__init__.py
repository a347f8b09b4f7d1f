"""The optional sources of telemetry that a cluster switches on under `sources`.

A large source is a folder: `keys.py` has its part of the spec, `metrics.py` its scrape and simulation, `panels.py` its
panels on shared dashboards, and `rules.py` its records and alerts, with the Pack that gathers them all.
"""
