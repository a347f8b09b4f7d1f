"""The GPU ledger, and what follows from it: prices, costs, GPU-hours, each pod's usage, waste and quotas."""
