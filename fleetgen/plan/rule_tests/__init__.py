"""Plans the promtool tests that are emitted with the rules."""
