"""Plans the dashboards: which panels each has, their queries, and their layout."""
