"""Reads the labels and resources of nodes with AMD's GPUs."""
