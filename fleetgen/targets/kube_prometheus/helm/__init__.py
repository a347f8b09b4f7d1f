"""The Helm releases of a cluster, and their values."""
