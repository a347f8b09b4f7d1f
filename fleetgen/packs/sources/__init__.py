"""The optional sources of telemetry that a cluster switches on under `sources`.

Each source is a folder with the name of its key. `keys.py` has its part of the spec, and is all that is imported while
the source is off. `rules.py` has its records and alerts, with the Pack that gathers everything. A large source also has
`metrics.py` for its scrape and simulation, and `panels.py` for its panels on shared dashboards.
"""
