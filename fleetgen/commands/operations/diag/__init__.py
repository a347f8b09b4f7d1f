"""`fleetgen diag`: runs the vendor's diagnostic and a communication test on a drained node, as Jobs.

`suites.request_for` says what to run on a pool's nodes, and `verification.verify` runs or resumes it on one of them.
"""
