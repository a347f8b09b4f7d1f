"""Liquid cooling. No exporter is standard, so the spec gives a query for each signal that the data centre has."""
