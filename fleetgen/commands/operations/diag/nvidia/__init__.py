"""The checks of NVIDIA's cards: `dcgmi diag`, and nccl-tests."""
