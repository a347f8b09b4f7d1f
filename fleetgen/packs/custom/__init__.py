"""The metrics, rules and panels that a spec declares under `custom`."""
