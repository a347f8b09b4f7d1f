"""`fleetgen test`: runs promtool, amtool and Helm over a spec's output."""
