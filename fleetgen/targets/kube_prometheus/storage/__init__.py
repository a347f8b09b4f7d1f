"""The long-term tiers and the hub: their servers, and the remote writes that feed them."""
