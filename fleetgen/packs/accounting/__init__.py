"""The GPU ledger, and what follows from it: prices, costs, usage, waste and quotas."""
