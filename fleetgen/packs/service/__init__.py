"""Nodes that are out of service, and the records of faults, which go on while the alerts are quiet."""
