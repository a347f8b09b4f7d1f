"""The only readers of `DCGM_*` metrics: the per-card records of NVIDIA's GPUs, and their hardware alerts."""
