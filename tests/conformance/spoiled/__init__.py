"""Spoils one source of the ledger at a time, and looks for a figure that is wrong with no alert beside it.

`docs/guides/trust.md` describes the method. `python -m tests.conformance.spoiled` runs every trial, and compares the
results with the two tables in this folder. The test suite runs a seeded sample.
"""
