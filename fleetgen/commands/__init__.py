"""The logic of each command. Nothing here prints or exits; `fleetgen.cli` does."""
