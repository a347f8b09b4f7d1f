"""Spec keys that several stages read. Each Section in this folder is part of the spec."""
