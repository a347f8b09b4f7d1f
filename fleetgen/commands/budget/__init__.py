"""`fleetgen budget`: the estimate, the ways under a limit that it exceeds, and its comparison with a live server."""
