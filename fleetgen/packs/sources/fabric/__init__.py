"""InfiniBand and RoCE ports, as node-exporter sees them from their hosts."""
