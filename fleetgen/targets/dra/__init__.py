"""Installs fleetgen's own exporter of Dynamic Resource Allocation in each cluster that has a `dra` pool.

`script.py` is the exporter. fleetgen never imports it: it is read as text, and runs in a pod on its own.
"""

from fleetgen.targets.dra.install import artifacts

__all__ = ["artifacts"]
