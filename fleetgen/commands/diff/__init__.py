"""`fleetgen diff`: says what a change to a spec does."""
