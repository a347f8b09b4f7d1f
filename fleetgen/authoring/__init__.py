"""Helps to write and review a spec: a first one from a cluster's nodes, and what a change to one does."""
