"""vLLM servers: latency, throughput, the share of requests that meet the targets, and what a token costs."""
