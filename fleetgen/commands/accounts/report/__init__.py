"""`fleetgen report`: who pays for a period's GPUs, how they were used, and what was wasted."""
