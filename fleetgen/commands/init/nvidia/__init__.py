"""Reads the labels and resources of nodes with NVIDIA's GPUs."""
