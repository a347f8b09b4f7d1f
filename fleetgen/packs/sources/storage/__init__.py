"""Shared storage as a source of telemetry: NFS, Lustre and VAST."""
