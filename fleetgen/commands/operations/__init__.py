"""The commands that act on a fleet: `remediate`, `diag` and `bench`. No other command writes to a cluster."""
