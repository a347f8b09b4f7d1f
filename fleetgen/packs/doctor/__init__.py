"""The checks of `fleetgen doctor` that hold for every vendor."""
