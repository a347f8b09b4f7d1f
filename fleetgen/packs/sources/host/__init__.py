"""The host, from node-exporter and cAdvisor: whether a job is starved of CPU, memory or disk."""
